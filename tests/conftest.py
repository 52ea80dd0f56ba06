import os
import signal
from pathlib import Path

import hypothesis
import pytest

# Set before any test imports Numba, so that a bad index in compiled code raises.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
# A shell's background jobs ignore Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's sample files, kept beside the repository. Skips the test without it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the sample files in ../shared/data")
    return folder
