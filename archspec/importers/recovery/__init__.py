"""From a PyTorch model to a spec that reads as if written by hand."""
