"""Run, check, time and break collective-communication executors without an accelerator."""

import lazy_loader

# The names are in __init__.pyi. Each is imported on first use, so that `--help` and pytest load no Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
