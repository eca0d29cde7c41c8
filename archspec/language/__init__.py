"""The spec language: the text of a spec goes in, and its graph and diagnostics come out.

`spec/` reads and merges the files, resolves the names in them and checks the text. `expand/` then runs the layers on
shapes. `expand.load_file` does both and raises the mistakes; `expand.check_file` returns them, with all that it could
find out in spite of them.
"""
