"""Finds images with boxes: `yolo.py`, `coco.py` and `voc.py` each read one format, and `datasets.py` torch Datasets.

`formats.py` tells which format a path holds. Each reader gives an `Annotation` for each image, as its file states it,
and `data/targets/boxes.py` checks those against the images.
"""
