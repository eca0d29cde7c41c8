"""From the graph to torch: modules, weights, export and import."""
