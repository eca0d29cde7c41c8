"""From the graph to a torch.fx module."""
