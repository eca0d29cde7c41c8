"""A `Program` goes in, and the calls of each task come out, with a place for every buffer.

1. `lowering/` turns each op into steps and terms, and `fusion.py` moves the terms into the steps' epilogues.
   `concatenations.py` says which results are written side by side.
2. `stages.py` groups the steps into stages, and cuts each stage into tasks for the threads.
3. `schedule.py` lists each task's calls, and `memory.py` lets their buffers take turns in an arena.
"""
