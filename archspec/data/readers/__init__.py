"""A reader for each layout of data. Each finds the samples and their targets, and decodes none of them.

`choice.py` gives a path and what the network `Wanted` to the reader that fits, which gives back a `Layout`.

- Folders: `folders.py` for a folder per class, `pairs.py` for inputs beside masks or targets, `downscaled.py` for
  super-resolution, and `boxes/` for detection.
- Files: `tables/` for CSV, `npz.py`, `idx.py` for MNIST's format, and `cifar.py`.
- Others: `downloads.py` for torchvision's data sets by name, and `torch_dataset.py` for a torch Dataset.
"""
