"""From YAML to located syntax: expressions, extends, edits and the standard blocks."""
