"""From a PyTorch model to a graph of our ops, and from there to a check that a spec computes the same."""
