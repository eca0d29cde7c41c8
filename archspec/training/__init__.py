"""From a spec and data to a trained network: data, the loop, run folders, evaluation and explanations."""
