"""Exact receptive fields: which pixels of the inputs each unit of each tensor depends on.

`measure` walks the graph, and `reach` takes one step through an op. What they carry is built up in layers:

- `patterns`: the stretch of the input that each unit along one axis sees; `moves` is what a window or a resize does.
- `layouts`: where a map's axes are after a `rearrange`, as in tokens and windows.
- `dependence`: the patterns of one channel, for each input and axis.
- `channels`: runs of channels that see the same; `tensors` is what ops do to all of them.
"""
