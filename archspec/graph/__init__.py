"""The flat graph, its scope tree, and the questions that are asked of them."""
