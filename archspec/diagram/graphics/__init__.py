"""From charts to shapes and text at fixed places."""
