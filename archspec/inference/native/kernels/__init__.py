"""One file for each kind of step: how it divides into calls of kernels, and the code of those kernels."""
