"""Exact receptive fields: per axis (patterns), per channel (dependence), per tensor (channels), per graph (measure)."""
