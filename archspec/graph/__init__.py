"""The flat graph, its scope tree and its text form."""
