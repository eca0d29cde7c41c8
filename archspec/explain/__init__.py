"""Pictures of what a trained network has learned, one file for each."""
