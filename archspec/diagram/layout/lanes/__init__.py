"""The placer for networks with several resolutions, such as U-Nets and detectors: each resolution gets a lane.

`placer.lay_out_in_lanes` takes these steps. `threads.py` sorts the boxes into those that run along a lane and those
that lead between two. `grid.py` gives each a row and a column, and `maze.py` leads the wires through that grid.
`coordinates.py` turns rows and columns into points, and `bands.py` paints the lanes and their headings.
"""
