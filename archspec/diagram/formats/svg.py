"""SVG, with text left as text so that it can be searched and edited."""

from html import escape

from archspec.diagram.graphics.shapes import Curve, Graphic, GraphicGroup, Picture, Rect, TextShape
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


def markup(shapes: list[Graphic]) -> str:
    return "\n".join(map(_element, shapes))


def number(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _element(graphic: Graphic) -> str:
    match graphic:
        case GraphicGroup():
            return _group(graphic)
        case Rect():
            x, y, width, height = map(number, (graphic.x, graphic.y, graphic.width, graphic.height))
            geometry = f'x="{x}" y="{y}" width="{width}" height="{height}" rx="{number(graphic.radius)}"'
            return f"<rect {geometry}{_paint(graphic)}/>"
        case Curve():
            return f'<path d="{_path_data(graphic)}"{_paint(graphic)}/>'
        case TextShape():
            return _text(graphic)


def _group(group: GraphicGroup) -> str:
    place = f' transform="translate({number(group.x)} {number(group.y)})"' if group.x or group.y else ""
    data = "".join(f' data-{name}="{escape(value)}"' for name, value in group.data.items())
    tooltip = f"<title>{escape(group.data['path'])}</title>" if group.data.get("path") else ""
    return f"<g{place}{data}>{tooltip}{markup(group.shapes)}</g>"


def _path_data(curve: Curve) -> str:
    letters = ["M", *("L" if len(step) == 1 else "C" for step in curve.steps[1:])]
    commands = []
    for letter, step in zip(letters, curve.steps, strict=True):
        commands.append(letter + " ".join(f"{number(x)} {number(y)}" for x, y in step))
    return "".join(commands)


def _text(text: TextShape) -> str:
    attributes = f'x="{number(text.x)}" y="{number(text.baseline)}" font-size="{number(text.size)}" fill="{text.color}"'
    if text.bold:
        attributes += ' font-weight="bold"'
    if text.anchor == "middle":
        attributes += ' text-anchor="middle"'
    return f"<text {attributes}{_FONTS[text.font]}>{escape(text.text)}</text>"


def _paint(graphic: Rect | Curve) -> str:
    fill = f' fill="{graphic.fill or "none"}"'
    if not graphic.stroke:
        return fill
    return f'{fill} stroke="{graphic.stroke}" stroke-width="{graphic.thickness:g}"{_DASHES[graphic.dash]}'
