"""The pictures of the manual."""

from pathlib import Path

from archspec.analysis.differences import Difference
from archspec.diagram import render
from archspec.views.differences import difference_caption
from tests.diagram.networks import graph_of
from tests.zoo.catalog import NAMES, bundled_graph

FOLDER = Path(__file__).parents[2] / "docs" / "images"
WHOLE = ("unet", "detector", "hrnet")


def pictures():
    """The bytes of each, by its path."""
    difference = Difference(graph_of("res2net50"), graph_of("skip2net50"))
    marks = difference.marks(difference_caption(difference, "res2net50"))
    drawn = {name: render(graph_of(name)) for name in WHOLE}
    drawn |= {f"gallery/{name}": render(bundled_graph(name)) for name in NAMES}
    drawn["se_bottleneck"] = render(graph_of("seresnet50"), block="bottleneck", direction="right", bare=True)
    drawn["cbam"] = render(graph_of("cbam_resnet50"), block="cbam", bare=True, symbolic=True, width="8.5cm")
    drawn["se_highlighted"] = render(graph_of("seresnet50"), bare=True, highlight="se", width="17cm")
    drawn["yolov8n"] = render(graph_of("yolov8n"), bare=True, width="17cm")
    drawn["resnet18_macs"] = render(graph_of("resnet18"), direction="right", color="macs")
    drawn["skip2net50_diff"] = render(graph_of("skip2net50"), marks=marks)
    return {FOLDER / f"{name}.svg": picture for name, picture in drawn.items()}
