"""Loading into an edited spec. Each stored layer is filled with its own number, so any mix-up shows."""

import random

import pytest
import torch

import archspec
from archspec.data.preprocessing import Preprocessing
from archspec.diagnostics import ArchspecError

SAME = "conv: {out: 4, kernel: 3, padding: same}"
WIDE = "conv: {out: 4, kernel: 3, padding: same, dilation: 2}"  # Other fields, but weights of the same shape.
NORM = "batch_norm: {init: 0}"  # A fresh weight of 1 would read as the first layer's number.
POOL = "max_pool: 2"


def spec(*layers):
    return f"input: [4, 16, 16]\nlayers: [{', '.join(layers)}, flatten, {{name: classifier, linear: 2}}]\n"


def weighted(model):
    return {path: layer for path, layer in model.named_modules() if hasattr(layer, "weight")}


@pytest.fixture
def transfer(tmp_path, monkeypatch):
    """Gives for each layer before the classifier the number of the stored layer that it got (or 0), and the report."""
    monkeypatch.chdir(tmp_path)

    def run(old, new, base=None):
        (tmp_path / "base.yaml").write_text(base or old)
        net = archspec.loads(old)
        model = net.compile("cpu")
        for number, layer in enumerate(weighted(model).values(), start=1):
            torch.nn.init.constant_(layer.weight, number)
        net.save_weights(model, "w")
        net = archspec.loads(new)
        model = net.compile("cpu")
        report = net.load_weights(model, "w", partial=True)
        return [int(layer.weight.max()) for layer in weighted(model).values()][:-1], report

    return run


@pytest.mark.parametrize(
    ("old", "new", "numbers"),
    [
        ([SAME, SAME], [WIDE, SAME, SAME], [0, 1, 2]),
        ([SAME, SAME], [SAME, WIDE, SAME], [1, 0, 2]),
        ([WIDE, SAME, SAME], [SAME, SAME], [2, 3]),
        ([SAME, SAME], [WIDE, SAME], [1, 2]),  # Changed in place.
        ([SAME, SAME], [SAME, SAME, SAME], [0, 0, 0]),  # Any of the three could be the new one.
        ([SAME, SAME, SAME], [SAME, SAME], [0, 0]),
        ([SAME, WIDE], [WIDE, SAME], [0, 0]),  # Swapped, or both changed.
        ([SAME, SAME, WIDE], [SAME, WIDE, WIDE], [1, 2, 3]),
        ([SAME, "relu", SAME], [SAME, SAME, "relu", SAME], [0, 0, 2]),
        ([SAME, POOL, SAME], [SAME, SAME, POOL], [1, 2]),
        ([SAME, SAME], [f"{{name: extra, {SAME}}}", SAME, SAME], [0, 1, 2]),
        ([SAME, SAME, SAME], [f"{{name: conv, {SAME}}}", f"{{name: conv_3, {SAME}}}"], [1, 3]),
        ([f"{{name: a, {SAME}}}", f"{{name: b, {SAME}}}"], [f"{{name: b, {SAME}}}", f"{{name: a, {SAME}}}"], [2, 1]),
        ([f"{{{SAME}, when: false}}", SAME], [SAME, SAME], [0, 1]),
        ([f"{{{SAME}, when: false}}", SAME], [SAME, f"{{{SAME}, when: false}}"], [1]),  # The same network.
        ([f"{{{SAME}, repeat: 2}}"], [f"{{{SAME}, repeat: 3}}"], [1, 2, 0]),
        ([f"add: [{SAME}, {SAME}]"], [f"add: [{WIDE}, {SAME}, {SAME}]"], [0, 1, 2]),
        ([f"[{SAME}]", f"[{SAME}]"], [f"[{WIDE}]", f"[{SAME}]", f"[{SAME}]"], [0, 1, 2]),
        ([NORM, SAME, NORM], [SAME, NORM], [2, 3]),
        ([SAME, NORM, "relu"] * 2, [SAME, NORM, "relu", WIDE, NORM, "relu", SAME, NORM, "relu"], [1, 2, 0, 0, 3, 4]),
        ([SAME, NORM, WIDE, NORM], [SAME, NORM], [1, 2]),
    ],
)
def test_a_spec_edited_by_hand(transfer, old, new, numbers):
    assert transfer(spec(*old), spec(*new))[0] == numbers


@pytest.mark.parametrize(
    ("edits", "numbers"),
    [
        (f"{{before: conv, insert: {{{SAME}}}}}", [0, 1, 2, 3]),
        (f"{{after: conv_3, insert: {{{SAME}}}}}", [1, 2, 3, 0]),
        ("remove: conv", [2, 3]),
        ("remove: conv_3", [1, 2]),
        (f"{{before: conv, insert: {{{SAME}}}}}, remove: conv_3", [0, 1, 2]),
        (f"remove: conv, {{after: conv_3, insert: {{{SAME}}}}}", [2, 3, 0]),  # It takes the freed name.
        (f"remove: conv_2, {{after: conv_3, insert: {{{SAME}}}}}", [1, 3, 0]),
        (f"{{replace: conv_2, with: {{{WIDE}}}}}", [1, 2, 3]),
    ],
)
def test_edits_keep_every_inherited_layer(transfer, edits, numbers):
    assert transfer(spec(SAME, SAME, SAME), f"extends: base.yaml\nedits: [{edits}]")[0] == numbers


def test_inherited_names_are_not_trusted_once_the_parent_has_changed(transfer):
    variant = "extends: base.yaml\nedits: [{after: conv, insert: relu}]"
    assert transfer(spec(SAME, SAME), variant, base=spec(SAME, SAME, SAME))[0] == [0, 0, 0]
    assert transfer(spec(SAME, SAME), variant, base=spec(WIDE, SAME, SAME))[0] == [0, 1, 2]


def test_an_item_put_into_a_loop(transfer):
    loop = "{for: {gap: GAPS}, conv: {out: 4, kernel: 3, padding: same, dilation: $gap}}"
    assert transfer(spec(loop.replace("GAPS", "[1, 4]")), spec(loop.replace("GAPS", "[1, 2, 4]")))[0] == [1, 0, 2]


def test_one_random_insertion_or_removal_never_gives_a_neighbours_weights(transfer):
    generator, loaded = random.Random(0), 0
    for _ in range(60):
        short = generator.choices([SAME, SAME, WIDE, NORM, "relu"], k=generator.randint(1, 7))
        place = generator.randint(0, len(short))
        long = [*short[:place], generator.choice([SAME, WIDE, NORM]), *short[place:]]
        before, count = (sum(layer != "relu" for layer in layers) for layers in (short[:place], short))
        grown = [*range(1, before + 1), 0, *range(before + 1, count + 1)]
        shrunk = [*range(1, before + 1), *range(before + 2, count + 2)]
        for old, new, truth in [(short, long, grown), (long, short, shrunk)]:
            numbers, _ = transfer(spec(*old), spec(*new))
            assert all(got in (0, right) for got, right in zip(numbers, truth, strict=True)), (old, new)
            loaded += sum(map(bool, numbers))
    assert loaded > 200


def test_the_report_names_each_kind_of_change(transfer):
    old = spec(SAME, "{name: gone, prelu: {}}", "{name: a, conv: {out: 4, kernel: 1, bias: false}}", "batch_norm")
    new = spec(WIDE, SAME, "{name: a, conv: {out: 4, kernel: 1}}", "batch_norm", "batch_norm", POOL)
    assert str(transfer(old, new)[1]).splitlines()[:-1] == [
        "w: kept the weights of 2 of 6 layers",
        "  moved     conv_2 (was conv)",
        "  new       conv",
        "  new       a.bias",
        "  reshaped  classifier (2x1024 -> 2x256)",
        "  dropped   gone",
        "  dropped   batch_norm",
        "  uncertain batch_norm",
        "  uncertain batch_norm_2",
    ]


def test_a_network_with_nothing_in_common_is_refused(transfer):
    with pytest.raises(ArchspecError, match="of which no layer fits this lenet5"):
        transfer(spec(SAME), "name: lenet5\nextends: lenet5")


def test_resnet50_with_se_and_ten_classes(tmp_path):
    narrow = {"widths": [8, 16, 24, 32]}
    net = archspec.load("resnet50", narrow)
    model = net.compile("cpu")
    for tensor in model.state_dict().values():
        tensor.copy_(torch.rand(tensor.shape) * 9)
    preprocessing = Preprocessing(mean=(0.5,) * 3, std=(0.2,) * 3, size=(224, 224))
    net.save_weights(model, tmp_path / "w", preprocessing, [f"class {i}" for i in range(1000)])

    text = "extends: resnet50\nedits: [{in: bottleneck, after: expand, insert: se}]"
    edited = archspec.loads(text, {**narrow, "classes": 10})
    target = edited.compile("cpu")
    report = edited.load_weights(target, tmp_path / "w", partial=True)
    untouched = {key: tensor for key, tensor in model.state_dict().items() if not key.startswith("classifier")}
    assert report.loaded == untouched.keys()
    torch.testing.assert_close({key: target.state_dict()[key] for key in untouched}, untouched, rtol=0, atol=0)
    assert (len(report.new), report.dropped) == (32, ())
    assert report.reshaped == {"classifier": "1000x128 -> 10x128"}
    assert (report.preprocessing, report.classes) == (preprocessing, None)
    assert "  new       stage.[0-3].block.[0-5].add.main.se.multiply.gate.reduce x 16" in str(report).splitlines()

    deeper = archspec.load("resnet101", narrow)
    report = deeper.load_weights(deeper.compile("cpu"), tmp_path / "w", partial=True)
    assert report.loaded == model.state_dict().keys()
    assert (report.moved, len(report.classes)) == ({}, 1000)


def test_res2net_goes_into_skip2net_only_when_asked(tmp_path):
    params = {"depths": [1, 1, 1, 1], "widths": [8, 8, 8, 8]}
    res2net, skip2net = archspec.load("res2net50", params), archspec.load("skip2net50", params)
    res2net.save_weights(res2net.compile("cpu"), tmp_path / "w")
    model = skip2net.compile("cpu")
    with pytest.raises(ArchspecError, match="weights of `res2net50`, which is another network"):
        skip2net.load_weights(model, tmp_path / "w")
    assert skip2net.load_weights(model, tmp_path / "w", partial=True).loaded == model.state_dict().keys()


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_a_stem_is_adapted_to_other_channels_as_timm_does(channels, tmp_path):
    from timm.models import adapt_input_conv

    text = "input: [3, 8, 8]\nlayers: [pad: 1, conv_bn: {out: 3, kernel: 3}, conv: {out: 2, kernel: 1}]"
    rgb = archspec.loads(text)
    stored = rgb.compile("cpu")
    rgb.save_weights(stored, tmp_path / "w", Preprocessing(mean=(0.1, 0.2, 0.6), std=(1, 1, 1)))
    net = archspec.loads(text, input=[channels, 8, 8])
    report = net.load_weights(model := net.compile("cpu"), tmp_path / "w", partial=True)
    torch.testing.assert_close(model.conv_bn.conv.weight, adapt_input_conv(channels, stored.conv_bn.conv.weight))
    assert f"adapted   conv_bn.conv (3 -> {channels} input channels)" in str(report)
    assert report.preprocessing.mean == pytest.approx([0.3] if channels == 1 else ([0.1, 0.2, 0.6] * 3)[:channels])


def test_an_encoders_weights_go_into_a_network_layer(tmp_path):
    encoder = archspec.load("resnet18", input=[3, 64, 64])
    stored = encoder.compile("cpu", outputs=["stage.3"]).eval()
    encoder.save_weights(stored, tmp_path / "w")
    unet = archspec.load("unet_resnet18", input=[3, 64, 64])
    model = unet.compile("cpu", outputs=["encoder"]).eval()
    report = unet.load_weights(model, tmp_path / "w", partial=True)
    assert report.dropped == ("classifier",)
    assert [line for line in str(report).splitlines() if "moved" in line] == ["  moved     encoder.* x 40 (was *)"]
    assert not [path for path in report.new if path.startswith("encoder")]
    batch = torch.randn(1, 3, 64, 64)
    assert torch.equal(model(batch)["encoder"], stored(batch)["stage.3"])
