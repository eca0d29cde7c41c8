import os
import sys

# `python -m` puts the current folder on the path, and opening a spec in an editor must not run the Python beside it.
# This comes before any other import, since a `typer.py` there would stand in for the library.
if sys.argv[1:2] == ["lsp"]:
    sys.path[:] = [folder for folder in sys.path if os.path.realpath(folder) != os.path.realpath(".")]

from archspec.cli.main import main

main()
