"""`archspec.from_module`: its inputs and outputs, the files that it writes, and the model that it borrows."""

import copy
import dataclasses

import pytest
import torch
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import archspec
from archspec.diagnostics import ArchspecError
from tests.importers.models import Model, assert_same, conv, imported
from tests.support import randomize

SHAPE = (4, 8, 8)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.a = conv(4)

    def forward(self, image, mask=None, extra=None):
        return self.a(image) * mask


@pytest.mark.parametrize("given", [{"mask": SHAPE, "image": SHAPE}, [SHAPE, SHAPE], (torch.zeros(1, *SHAPE),) * 2])
def test_inputs_reach_the_arguments_of_their_names(given):
    model, image, mask = Masked(), torch.randn(1, *SHAPE), torch.randn(1, *SHAPE)
    compiled = archspec.from_module(model, given).compile("cpu")
    torch.testing.assert_close(compiled(mask=mask, image=image), model(image, mask))


def test_an_input_cannot_skip_an_argument():
    with pytest.raises(ArchspecError, match="`extra` is argument 3 of forward"):
        archspec.from_module(Masked(), {"image": SHAPE, "extra": SHAPE})


@pytest.mark.parametrize("shape", [[], [1, 3, 8, 8, 8], [3, 0], "3,8,8", [3.0, 8, 8], None, {}])
def test_bad_shapes(shape):
    with pytest.raises(ArchspecError, match="one sample's shape"):
        archspec.from_module(conv(3), shape)


def test_two_inputs_share_a_tower():
    def forward(self, left, right):
        both = torch.cat([self.tower(left), self.tower(right)], 1)
        return both, self.mix(both)

    model = Model(forward, tower=nn.Sequential(conv(4), nn.ReLU(), conv(4)), mix=conv(8, 2))
    assert "from: right" in imported(model, {"left": SHAPE, "right": SHAPE})


@pytest.mark.parametrize(
    ("pack", "keys"),
    [
        (lambda *maps: maps, ["out0", "out1", "out"]),
        (lambda *maps: dict(zip(["out", "mid level", "top"], maps, strict=True)), ["out", "mid_level", "top"]),
    ],
)
def test_outputs_are_named_by_key_or_place(pack, keys):
    def maps(self, x):
        return [x := layer(x) for layer in self.children()]

    model, x = Model(lambda self, x: pack(*maps(self, x)), a=conv(4), b=conv(4), c=conv(4)), torch.randn(1, *SHAPE)
    outputs = archspec.from_module(model, SHAPE).compile("cpu")(x)
    torch.testing.assert_close(outputs, dict(zip(keys, maps(model, x), strict=True)))


def test_a_key_stays_though_a_layer_has_its_name_and_one_that_changes_is_noted():
    def forward(self, x):
        return {"low": self.a(x), "b": self.b(x), "relu_2": self.b(x).relu()}

    network = archspec.from_module(Model(forward, a=conv(4), b=conv(4)), SHAPE)
    assert set(network.compile("cpu")(torch.zeros(1, *SHAPE))) == {"out", "b", "relu_2"}
    assert network.notes == ("the spec gives the model's `low` as `out`",)


def test_a_training_only_output_needs_no_weights_of_its_own():
    model = Model(lambda self, x: (y := self.a(x), y.relu()) if self.training else self.a(x), a=conv(4))
    assert "{name: aux1, head: {training_only: true, layers: [relu]}}" in imported(model)


@pytest.mark.parametrize("wrap", [nn.DataParallel, lambda model: torch.compile(model, backend="eager")])
def test_wrappers_leave_no_mark(wrap):
    model = nn.Sequential(conv(4), nn.ReLU())
    assert archspec.from_module(wrap(model), SHAPE).text() == archspec.from_module(model, SHAPE).text()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_grad_mode_does_not_matter(mode):
    model = nn.Sequential(conv(4), nn.BatchNorm2d(4))
    with mode():
        assert "conv_bn" in archspec.from_module(model, SHAPE).text()


def test_saved_files_give_the_models_outputs(tmp_path):
    model = randomize(nn.Sequential(conv(4), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(256, 3)))
    network = archspec.from_module(model.to(memory_format=torch.channels_last), SHAPE, name='my "net": 1')
    network.save(tmp_path / "net.yaml", tmp_path / "net.safetensors")
    loaded = archspec.load(tmp_path / "net.yaml")
    assert loaded.name == 'my "net": 1'
    assert_same(model, loaded.compile("cpu", weights=tmp_path / "net.safetensors"), SHAPE)


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(conv(4), nn.BatchNorm2d(4), nn.Dropout().eval()).half()
    before, random = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    archspec.from_module(model, torch.zeros(1, *SHAPE))
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(torch.get_rng_state(), random)


def test_frozen_weights_are_noted():
    model = nn.Sequential(conv(4, bias=False).requires_grad_(False), conv(4))
    assert archspec.from_module(model, SHAPE).notes == (
        "the model has frozen `0.weight`, which the spec trains like the rest",
    )


def test_what_a_run_stores_in_the_model_is_undone():
    def forward(self, x):
        self.last = self.a(x)
        self.history.append(self.last)
        self.calls += 1
        return self.last

    model = Model(forward, a=conv(4), history=[], calls=0)
    archspec.from_module(model, SHAPE)
    assert (hasattr(model, "last"), model.history, model.calls) == (False, [], 0)


def test_the_fields_of_a_dataclass_are_outputs():
    result = dataclasses.make_dataclass("Result", ["out", "features"])
    model = Model(lambda self, x: result(self.b(y := self.a(x)), y), a=conv(4), b=conv(4))
    x = torch.randn(2, *SHAPE)
    torch.testing.assert_close(archspec.from_module(model, SHAPE).compile("cpu")(x), vars(model(x)))


def test_one_score_for_each_sample_becomes_one_channel():
    model = Model(lambda self, x: self.a(x.flatten(1)).squeeze(1).sigmoid(), a=nn.Linear(12, 1))
    network, x = archspec.from_module(model, [3, 2, 2]), torch.randn(4, 3, 2, 2)
    torch.testing.assert_close(network.compile("cpu")(x), model(x)[:, None])
    assert "[batch, 1], not [batch]" in network.notes[0]


def test_a_detectors_frozen_norms_become_batch_norms(tmp_path):
    model = nn.Sequential(conv(4, 20), FrozenBatchNorm2d(20, eps=0.01), conv(20), FrozenBatchNorm2d(20, eps=0.01))
    for buffer in model.buffers():
        buffer.uniform_(0.5, 2)
    network, x = archspec.from_module(model, SHAPE), torch.randn(2, *SHAPE)
    network.save(tmp_path / "a.yaml", weights=tmp_path / "a.safetensors")
    torch.testing.assert_close(archspec.open_model(tmp_path / "a.safetensors", device="cpu").module.eval()(x), model(x))
    assert "conv_bn" in network.text()
    assert network.notes == ("the model has frozen `1`, `3`, which the spec trains like the rest",)


@pytest.mark.gpu
def test_a_model_on_the_gpu():
    model = nn.Sequential(conv(4), nn.BatchNorm2d(4)).cuda()
    assert "conv_bn" in archspec.from_module(model, SHAPE).text()
    assert all(tensor.is_cuda for tensor in model.state_dict().values())


def test_what_is_compiled_or_exported_has_the_models_weights(tmp_path):
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), torch.randn(2, 3, 8, 8)
    network = archspec.from_module(model, [3, 8, 8])
    network.export(tmp_path / "a.pt2")
    torch.testing.assert_close(network.compile("cpu")(x), model(x))
    torch.testing.assert_close(torch.export.load(tmp_path / "a.pt2").module()(x), model(x))
