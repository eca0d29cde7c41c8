"""From a PyTorch model to a graph of our ops, and from there to a proof that a spec computes the same."""
