"""What executors are written with, and the executors that ship with Rankloom."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
