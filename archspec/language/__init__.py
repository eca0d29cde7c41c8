"""From a spec's text to its graph."""
