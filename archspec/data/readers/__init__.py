"""A reader for each layout of data. Each finds samples and their targets, and leaves them as they are."""
