"""The HTML page in a real browser."""

import shutil
import signal
import subprocess
import sys

import pytest
from playwright import sync_api

import archspec
from archspec.analysis.differences import Difference
from archspec.diagram import editor_page, render
from archspec.diagram.formats.html import live
from archspec.files import RECEIPTS
from tests.diagram.networks import HOSTILE, graph_of, hostile

# Without one on the PATH, Playwright takes its own.
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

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

# The tensors of wires that end neither at a closed box nor where another wire of the same tensor goes on.
LOOSE_ENDS = """() => {
  const onScreen = (path, length) => path.getPointAtLength(length).matrixTransform(path.getScreenCTM());
  const ends = [...document.querySelectorAll("[data-tensor] .wire")].flatMap((path) => {
    const tensor = path.parentNode.dataset.tensor;
    return [0, path.getTotalLength()].map((length, isHead) => ({ tensor, isHead, at: onScreen(path, length) }));
  });
  const closed = document.querySelectorAll("#diagram [role=button]:not([aria-expanded=true])");
  const boxes = [...closed].map((box) => box.getBoundingClientRect());
  const touches = ({ x, y }, box) => x > box.left - 2 && x < box.right + 2 && y > box.top - 2 && y < box.bottom + 2;
  const isNear = (a, b) => Math.hypot(a.x - b.x, a.y - b.y) < 1;
  const meet = (a, b) => a.tensor === b.tensor && a.isHead !== b.isHead && isNear(a.at, b.at);
  const isLoose = (end) => !boxes.some((box) => touches(end.at, box)) && !ends.some((other) => meet(end, other));
  return ends.filter(isLoose).map((end) => end.tensor);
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
        "request": lambda request: request.url.partition("#")[0] == file.as_uri() or events.append(request),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def show(graph, **options):
        file.write_bytes(render(graph, "html", **options))
        tab.set_viewport_size({"width": 1280, "height": 720})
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


def find(page, words):
    """The path that Enter opens."""
    page.fill("#search", words)
    page.press("#search", "Enter")
    return page.inner_text("#details h2")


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


def test_search_takes_the_words_that_a_reader_sees(show):
    page = show(graph_of("resnet50"))
    wanted = {
        "stage 1 block 1": "stage.1.block.1",
        "stage1 block0": "stage.1.block.0",
        "bottleneck": "stage.0",
        "bottleneck × 6": "stage.2",
        "conv 7x7": "stem.conv_bn.conv",
        "512x28x28": "stage.1",
    }
    assert {words: find(page, words) for words in wanted} == wanted
    assert "stage 1 block 3" in box(page, "stage.1.block.3").text_content()


def test_a_dense_block_is_found_whole_and_its_layers_are_numbered(show):
    page = show(graph_of("densenet121"))
    find(page, "stage.3.dense_block")
    assert facts(page)["Parameters"] == "2,158,080"  # torchvision's denseblock4.
    find(page, "stage.2.dense_block")
    for key in ("Escape", "Enter", "Tab"):
        page.keyboard.press(key)
    assert page.evaluate("document.activeElement.dataset.path") == "stage.2.dense_block.0"
    assert {f"dense layer {number}" for number in range(24)} <= set(page.locator("#diagram text").all_text_contents())


def test_a_narrow_window_shows_the_details(show):
    page = show(graph_of("resnet18"))
    page.set_viewport_size({"width": 400, "height": 700})
    find(page, "conv")
    for part in (page.locator("dt", has_text="Parameters"), page.locator("#diagram .selected")):
        sync_api.expect(part).to_be_in_viewport()


def test_the_address_keeps_what_is_open_and_selected(show):
    page = show(graph_of("resnet18"))
    box(page, "stage.0").click()
    box(page, "stem").click()
    path, address = find(page, "stage 2 block 1 second"), page.url

    def state():
        return opened(page), page.inner_text("#details h2")

    page.reload()
    assert state() == (["stage.0", "stage.2", "stage.2.block.1"], path)
    page.goto("about:blank")
    page.goto(address)
    assert state() == (["stage.0", "stage.2", "stage.2.block.1"], path)
    sync_api.expect(page.locator("#diagram .selected")).to_be_in_viewport()


def test_a_diff_page_says_what_changed(show):
    page = show(graph_of("vgg16_cifar"), marks=Difference(graph_of("vgg16"), graph_of("vgg16_cifar")).marks())
    page.locator("#changes button", has_text="out 1000 → 10").click()
    assert facts(page)["Change"] == "out 1000 → 10"


def test_a_watched_page_follows_each_save_and_shows_errors(tab, tmp_path):
    spec, file = tmp_path / "net.yaml", tmp_path / "my net.html"
    text = "input: [4]\nlayers: [{{name: last, linear: {}}}]"
    wait = 60_000
    spec.write_text(text.format("wide"))
    command = [sys.executable, "-m", "archspec", "draw", spec, "-o", file, "--watch"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("watching" in line for line in process.stderr)
            tab.goto(file.as_uri())
            errors, diagram = (sync_api.expect(tab.locator(name)) for name in ("#errors", "#diagram"))
            errors.to_contain_text("net.yaml:2", timeout=wait)
            spec.write_text(text.format(123))
            diagram.to_contain_text("linear 123", timeout=wait)
            errors.to_be_empty()
            tab.get_by_text("linear 123").click()
            spec.write_text(text.format("<b>"))
            errors.to_contain_text("<b>", timeout=wait)
            diagram.to_contain_text("linear 123")
            spec.write_text(text.format(45))
            diagram.to_contain_text("linear 45", timeout=wait)
            assert facts(tab)["Parameters"] == "225"
            sync_api.expect(tab.locator("#stopped")).to_be_hidden(timeout=wait)
        finally:
            process.send_signal(signal.SIGINT)
    sync_api.expect(tab.locator("#stopped")).to_be_visible(timeout=wait)
    tab.goto("about:blank")
    assert sorted(path.name for path in tmp_path.iterdir()) == [RECEIPTS, "my net.html", "net.yaml"]


@pytest.mark.parametrize(
    ("name", "direction"),
    [("skip2net18", "down"), ("inception_v1", "right"), ("hourglass", "down"), ("hrnet", "right")],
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


def opened(page):
    return page.locator("[aria-expanded=true]").evaluate_all("(all) => all.map((each) => each.dataset.path)")


def test_search_lists_every_match_and_steps_through_them(show):
    graph = graph_of("resnet50")
    norms = [node.path for node in graph.nodes if node.op.key == "batch_norm"]
    activations = [node.path for node in graph.nodes if node.op.key == "relu"]
    page = show(graph)
    page.fill("#search", "n")
    assert page.locator("#results button").count() > len(norms) + len(activations) > 60
    assert find(page, "batchnorm") == norms[0]
    steps = []
    for key in ("Enter", "Shift+Enter", "Shift+Enter"):
        page.keyboard.press(key)
        steps.append((page.inner_text("#count"), page.inner_text("#details h2")))
    assert steps == [("2 of 53", norms[1]), ("1 of 53", norms[0]), ("53 of 53", norms[-1])]
    page.locator("#results button").nth(2).click()
    page.click("#next")
    assert (page.inner_text("#details h2"), page.locator("#results button").count()) == (norms[3], 53)


def test_search_takes_the_words_of_the_legend_the_lanes_and_the_headings(show):
    page = show(graph_of("detector"))
    wanted = {
        "pooling": "sppf.p.0",
        "maxpool": "sppf.p",
        "80x80": "backbone",
        "80×80": "backbone",
        "neck": "sppf",
        "normalisation": "conv_bn.batch_norm",
        "skip": "backbone.0.c2f.m.0",
    }
    assert {words: find(page, words) for words in wanted} == wanted
    find(page, "backbone.0.conv_bn")
    assert facts(page).items() >= {"Holds": "conv_bn", "Receptive field": "7×7", "Stride": "4×4"}.items()


def test_a_link_copied_after_closing_all_opens_nothing(show):
    page = show(graph_of("resnet18"))
    find(page, "stage 2 block 1 second")
    page.click("#close-all")
    address = page.url
    page.goto("about:blank")
    page.goto(address)
    assert opened(page) == []


def test_a_diff_page_lists_each_change_once_and_keeps_the_list(show):
    before, after = graph_of("resnet50"), graph_of("seresnet50")
    page = show(after, marks=Difference(before, after).marks())
    assert page.locator("#changes summary").count() == 1
    assert "+ se" in page.inner_text("#changes summary") and "16 times" in page.inner_text("#changes summary")
    page.click("#changes summary")
    page.locator("#changes button").last.click()
    assert page.inner_text("#details h2").startswith("stage.3.block.2") and facts(page)["Change"] == "added"
    assert page.locator("#changes button:visible").count() == 16


def test_a_removed_layer_is_listed_at_the_one_before_it(show):
    before, after = (
        archspec.loads(f"input: [4]\nlayers: [linear: 3, {relu}linear: 2]").graph for relu in ("relu, ", "")
    )
    page = show(after, marks=Difference(before, after).marks())
    page.locator("#changes button", has_text="- relu").click()
    assert facts(page)["Change"] == "removed after it: relu"


@pytest.mark.parametrize(
    "edits",
    [
        "{after: stage.block, insert: se}",
        pytest.param("{before: stage.block, insert: relu}", marks=pytest.mark.slow),
    ],
)
def test_what_is_open_stays_open_when_an_edit_regroups_it(show, tmp_path, edits):
    page = show(graph_of("resnet18"))
    for path in ("stage.0", "stage.1", "stage.1.block.1"):
        box(page, path).click()
    edited = archspec.loads(f"extends: resnet18\nedits: [{edits}]").graph
    (tmp_path / "net.html").write_bytes(render(edited, "html"))
    page.reload()
    for path in ("stage.0.block.1", "stage.1.block.1.add.main.first.conv"):
        assert box(page, path).count() == 1
    assert box(page, "stage.2.block.1").count() == 0


def test_a_page_notices_a_watcher_that_was_killed(tab, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "_PATIENCE_SECONDS", 0.5)
    live.LivePage(tmp_path / "net.html").draw(graph_of("lenet5"))  # Its heart is never started.
    tab.goto((tmp_path / "net.html").as_uri())
    sync_api.expect(tab.locator("#stopped")).to_be_visible(timeout=60_000)
    tab.goto("about:blank")


@pytest.mark.parametrize("name", ["yolo11n", "attention_unet", "hrnet", "densenet40"])
def test_the_wires_in_opened_blocks_meet_those_outside(show, name):
    page = show(graph_of(name))
    page.click("#open-all")
    assert page.evaluate(LOOSE_ENDS) == []


def test_a_block_that_is_entered_from_below_flows_up(show):
    page = show(graph_of("detector"))
    box(page, "td4.c2f").click()
    paths = ("td4.concat", "td4.c2f.cv1.conv", "td4.c2f.conv_bn.conv", "n3.concat.0.upsample")
    heights = [box(page, path).bounding_box()["y"] for path in paths]
    assert heights == sorted(heights, reverse=True)


def test_lane_titles_stay_in_view_and_a_wire_can_be_followed(show):
    page = show(graph_of("unet"))
    page.click("#open-all")
    page.evaluate("view.scrollTo(view.scrollWidth, 0)")
    sync_api.expect(page.locator(".lane-title").first).to_be_in_viewport()
    skip = page.locator("[data-tensor]:has(.skip)").first
    tensor = skip.get_attribute("data-tensor")
    skip.locator(".grip").dispatch_event("click")
    page.reload()
    assert page.locator(".lit").count() == page.locator(f'[data-tensor="{tensor}"]').count() > 2
    assert page.inner_text("#details h2") == f"Output of {graph_of('unet').nodes[int(tensor)].path}"


def test_the_page_for_an_editor_follows_the_cursor_and_reports_clicks(tab, tmp_path):
    spec, file = tmp_path / "net.yaml", tmp_path / "net.html"
    spec.write_text("input: [4]\nlayers:\n  - name: first\n    add: [linear: 4, tanh]\n  - linear: 2\n")
    graph = archspec.load(spec).graph
    api = "{postMessage: (message) => sent.push(message), getState() {}, setState() {}}"
    editor = f"const sent = []; acquireVsCodeApi = () => ({api});"
    file.write_text(editor_page(graph).replace("<body>", f"<body><script>{editor}</script>"), "utf-8")
    tab.goto(file.as_uri())
    tab.locator("#diagram").get_by_text("linear 2").click()
    assert tab.evaluate("sent") == [{"ready": True}, {"reveal": {"file": str(spec.resolve()), "line": 5, "column": 5}}]
    for line, column, path in [(4, 24, "first.1.tanh"), (3, 1, "first")]:
        cursor = {"file": str(spec.resolve()), "line": line, "column": column, "item": {"first": 3, "last": 4}}
        tab.evaluate("(cursor) => postMessage({cursor}, '*')", cursor)
        sync_api.expect(tab.locator("#details h2")).to_have_text(path)
    assert str(tmp_path) not in render(graph, "html").decode()
