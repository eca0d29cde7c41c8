"""One file per rewrite of a `Program`. Each states its algebra and when it refuses."""
