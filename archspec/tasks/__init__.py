"""What a network is trained for: the targets, loss and metrics of each task, and how its output is read."""
