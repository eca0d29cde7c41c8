"""Exact receptive fields: per axis (strand), per channel (view), per tensor (channels), over the graph (measure)."""
