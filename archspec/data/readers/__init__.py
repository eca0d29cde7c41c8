"""A reader for each layout of data. Each finds the samples and their targets, and decodes none of them.

`choice.py` gives a path and what the network `Wanted` to the reader that fits, which gives back a `Layout`.
"""
