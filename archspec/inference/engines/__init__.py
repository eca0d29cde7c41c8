"""The engines. Each turns a rewritten `Program` and an example into something that runs it."""
