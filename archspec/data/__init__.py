"""From what `--data` names to batches on the device.

1. `readers/` finds the samples of each layout, as a `Source` for each input and for the targets.
2. `catalogue.py` and `targets/` look at every sample once, through the cache in `index.py`. `reader.py` runs these
   two steps, and gives a `Dataset`.
3. `splits.py` decides which samples train, validate and are scored.
4. `description.py` decides how the data is encoded and fitted to the network. The result is a `Preprocessing`, which
   the weights store and every later file is held to.
5. `pipeline.py` makes a `Sample` of each row, transforms it and collates a batch, and `loader.py` runs that from memory
   or in workers.

`listing.py` says by their suffixes which files are samples, `decoding.py` opens them, and `augmentation.py` changes
them at random. `inputs.py` and `outputs.py` are the two ends of `predict`. `summary.py` and `sheet.py` show how data is
read.
"""
