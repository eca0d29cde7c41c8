"""The command line: arguments go in, and text, files and an exit status come out.

`main.py` lists the commands and runs the one that is asked for. Each has a thin file here, which parses its flags and
calls the packages below. `options.py` holds the flags that commands share, `help.py` lays out `--help`, and
`messages.py` prints errors and warnings.
"""
