"""The HTML page in a real browser."""

import shutil

import pytest

from archspec.diagram import render
from tests.diagram.networks import HOSTILE, graph_of, hostile

sync_api = pytest.importorskip("playwright.sync_api")
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")

# What the browser finds overlapping or outside the picture: texts among themselves, and closed boxes.
CLASHES = """() => {
  const page = document.querySelector("#diagram").getBoundingClientRect();
  const shared = (a, b, low, high) => Math.min(a[high], b[high]) - Math.max(a[low], b[low]);
  const meet = (a, b) => shared(a, b, "left", "right") > 1 && shared(a, b, "top", "bottom") > 1;
  return ["#diagram text", "#diagram [role=button]"].flatMap((selector) => {
    const areas = [...document.querySelectorAll(selector)].map((it) => [it.textContent, it.getBoundingClientRect()]);
    return areas.flatMap(([text, a], index) => [
      ...areas.slice(0, index).filter(([, b]) => meet(a, b)),
      ...(a.left < page.left - 1 || a.right > page.right + 1 || a.bottom > page.bottom + 1 ? [["the border"]] : []),
    ].map(([other]) => `${text} meets ${other}`));
  });
}"""


@pytest.fixture(scope="module")
def tab():
    with sync_api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)


@pytest.fixture
def show(tab, tmp_path):
    """Opens a page, which must then raise no error and ask for no other file."""
    file, events = tmp_path / "net.html", []
    listeners = {
        "pageerror": lambda error: events.append(error),
        "console": lambda message: events.append(message),
        "request": lambda request: request.url == file.as_uri() or events.append(request),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(graph, **options):
        file.write_bytes(render(graph, "html", **options))
        tab.goto(file.as_uri())
        return tab

    yield show
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert events == []


def box(page, path):
    return page.locator(f'#diagram [data-path="{path}"]')


def facts(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


def test_blocks_open_and_close_by_mouse_and_by_keyboard(show):
    page = show(graph_of("resnet18"))
    layer = box(page, "stage.1.block.0.add.main.first.conv")
    box(page, "stage.1").click()
    assert (facts(page)["Parameters"], layer.count()) == ("525,568", 0)  # torchvision's layer2.
    box(page, "stage.1.block.0").press("Enter")
    assert layer.count() == 1
    box(page, "stage.1").click()
    assert (box(page, "stage.1.block.0").count(), layer.count()) == (0, 0)


def test_a_layer_shows_its_figures_and_its_line(show):
    graph = graph_of("lenet5")
    page = show(graph)
    page.get_by_text("conv 5×5, 16").click()
    expected = {"Output": "16×10×10", "Parameters": "2,416", "MACs": "240,000", "Receptive field": "14×14"}
    assert facts(page).items() >= expected.items()
    line = int(page.locator("#details p").first.inner_text().removeprefix("lenet5.yaml:"))
    written = graph.root.position.source.text.splitlines()[line - 1].strip()
    assert "16" in written and page.locator("#details pre").first.inner_text() == written
    page.get_by_text("tanh").first.click()
    assert facts(page)["Op"] == "tanh"


def test_search_opens_the_way_to_a_path(show):
    page, path = show(graph_of("skip2net18")), graph_of("skip2net18").nodes[-12].path
    page.keyboard.type(f"/{path.upper()}\n")
    assert page.locator("#details h2").inner_text() == path
    sync_api.expect(page.locator("#diagram .selected")).to_be_in_viewport()
    page.fill("#search", "nothing")
    assert page.locator("#results").inner_text() == "Nothing matches."


@pytest.mark.parametrize(
    ("name", "direction"), [("skip2net18", "down"), ("inception_v1", "right"), ("hourglass", "down"), ("unet", "right")]
)
def test_opening_everything_shows_every_conv_without_a_clash(show, name, direction):
    graph = graph_of(name)
    page = show(graph, direction=direction)
    page.click("#open-all")
    paths = page.locator("#diagram [data-path]").evaluate_all("(all) => all.map((each) => each.dataset.path)")
    assert {node.path for node in graph.nodes if node.op.kind == "convolution"} <= set(paths)
    assert page.evaluate(CLASHES) == []
    page.click("#close-all")
    assert page.locator("[aria-expanded=true]").count() == 0


def test_users_text_stays_text(show):
    page = show(hostile())
    page.get_by_text("linear 2").click()
    assert page.title() == page.inner_text("h1") == HOSTILE.replace("\n", " ")
    assert "<!--</script><b id=x>" in page.inner_text("#details pre")
    assert page.locator("#x").count() == 0
