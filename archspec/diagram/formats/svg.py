"""SVG, with text left as text so that it can be searched and edited."""

from html import escape

from archspec.diagram.graphics.shapes import Group, Path, Picture, Rect, Shape
from archspec.diagram.style import DASHES, FONTS, MATH_FONTS

FONT_FAMILY, _MATH_FAMILY = (
    ", ".join(f"'{name}'" if " " in name else name for name in each) for each in (FONTS, MATH_FONTS)
)
_FONTS = {
    "text": "",
    "math": f' font-family="{_MATH_FAMILY}"',
    "variable": f' font-family="{_MATH_FAMILY}" font-style="italic"',
}
_DASHES = {"solid": ""} | {name: f' stroke-dasharray="{dash:g} {gap:g}"' for name, (dash, gap) in DASHES.items()}


def svg(picture: Picture, title: str) -> str:
    width, height = number(picture.width), number(picture.height)
    size = f'width="{number(picture.width * picture.scale)}pt" height="{number(picture.height * picture.scale)}pt"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}"'
        f' font-family="{FONT_FAMILY}" text-rendering="geometricPrecision" role="img">\n'
        f"<title>{escape(title)}</title>\n{markup(picture.shapes)}\n</svg>\n"
    )


def markup(shapes: list[Shape]) -> str:
    return "\n".join(map(_element, shapes))


def number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _element(shape: Shape) -> str:
    if isinstance(shape, Group):
        place = f' transform="translate({number(shape.x)} {number(shape.y)})"' if shape.x or shape.y else ""
        data = "".join(f' data-{name}="{escape(value)}"' for name, value in shape.data.items())
        tooltip = f"<title>{escape(shape.data['path'])}</title>" if shape.data.get("path") else ""
        return f"<g{place}{data}>{tooltip}{markup(shape.shapes)}</g>"
    if isinstance(shape, Rect):
        x, y, width, height, radius = map(number, (shape.x, shape.y, shape.width, shape.height, shape.radius))
        return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" rx="{radius}"{_paint(shape)}/>'
    if isinstance(shape, Path):
        letters = ["M", *("L" if len(step) == 1 else "C" for step in shape.steps[1:])]
        steps = (" ".join(number(value) for point in step for value in point) for step in shape.steps)
        return f'<path d="{"".join(map(str.__add__, letters, steps))}"{_paint(shape)}/>'
    style = (
        ' font-weight="bold"' * shape.bold + ' text-anchor="middle"' * (shape.anchor == "middle") + _FONTS[shape.font]
    )
    place = f'x="{number(shape.x)}" y="{number(shape.baseline)}"'
    return f'<text {place} font-size="{number(shape.size)}" fill="{shape.color}"{style}>{escape(shape.text)}</text>'


def _paint(shape: Rect | Path) -> str:
    stroke = f' stroke="{shape.stroke}" stroke-width="{shape.thickness:g}"{_DASHES[shape.dash]}' if shape.stroke else ""
    return f' fill="{shape.fill or "none"}"{stroke}'
