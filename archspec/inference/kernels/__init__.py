"""Ways to compute a convolution together with the residual add and the activation that follow it."""
