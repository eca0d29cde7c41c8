"""Where boxes and wires go. It is plain geometry, always flowing down; the painter turns it for other directions.

Graphviz's own layout is not used: it reorders branches, bends the trunk, and cannot continue in a second column.
"""
