"""A spec and data go in, and a run folder comes out.

1. `request.py` holds what the user asked for, and `overrides.py` puts flags on top of the spec's recipe.
2. `setup.py` reads the data, and decides the classes, the splits and the whole recipe. It writes nothing.
3. `initial_state.py` gives the first weights and the preprocessing, unless a `checkpoint.py` is resumed.
4. `trainer.py` runs the epochs of `loop.py`, scores them by `scoring.py`, and stores them through `writer.py`.

`study.py` does that for the variants and seeds of a `design.py`. `runs.py` reads run folders.
`comparison.py` puts runs side by side, and `evaluation.py` and `prediction.py` use their weights.
"""
