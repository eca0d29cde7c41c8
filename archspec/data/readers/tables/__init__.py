"""CSV files, from their text to samples.

`text.py` gives rows and numbers, `table.py` finds the header and the columns of files, and `files.py` the file that a
cell means. `columns.py` decides which columns make each input and the targets, `labels.py` reads a column of names, and
`samples.py` puts it all together, for training and for `predict`.
"""
