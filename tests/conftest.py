import gc
import os
import signal
import tempfile

# The suite runs one worker per core, and more threads than cores make torch crawl.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

# As in the commands: at Python's own threshold, the collector goes through all of torch's objects again and again.
gc.set_threshold(50_000)

# Indexes of the tests' data stay out of the user's cache.
_CACHE = tempfile.TemporaryDirectory(prefix="archspec-tests-")
os.environ["ARCHSPEC_CACHE"] = _CACHE.name

# A background job ignores Ctrl-C, and so would the commands that the tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(config, items):
    if needy := [item for item in items if item.get_closest_marker("gpu")]:
        import torch

        if not torch.cuda.is_available():
            config.hook.pytest_deselected(items=needy)
            items[:] = [item for item in items if not item.get_closest_marker("gpu")]
