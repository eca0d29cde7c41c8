import os

# The suite runs one worker per core, and more threads than cores make torch crawl.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
