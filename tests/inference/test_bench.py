import json

import pytest

import archspec
from archspec.cli.bench import command
from archspec.diagnostics import ArchspecError
from archspec.inference.native.target import host
from tests.support import invoke, run_cli


def test_json_figures_agree_with_each_other():
    result = run_cli("bench", "lenet5", "--batch", "4", "--seconds", "0", "--device", "cpu", "--json")
    figures = json.loads(result.stdout)
    latency = figures["latency_seconds"]
    assert (figures["engine"], figures["batch"], result.stderr) == ("native", 4, "")
    assert 0 < latency["low"] <= latency["median"] <= latency["high"]
    assert figures["samples_per_second"] == pytest.approx(4 / latency["median"])
    assert figures["speedup"] == pytest.approx(figures["plain_latency_seconds"]["median"] / latency["median"])
    assert figures["relative_error"] < 1e-4
    assert 5e7 < figures["peak_memory_bytes"] < 5e9


def test_text(capsys):
    command("lenet5", dtype="bfloat16", seconds=0, device="cpu")
    name, *lines = capsys.readouterr().out.splitlines()
    rows = {line[:15].strip(): line[15:] for line in lines}
    assert name == "lenet5"
    assert rows["engine"].startswith(f"{'native' if host().multiplies_bfloat16 else 'torch'}, bfloat16, ready in")
    assert rows["latency"].endswith("3 runs) for a batch of 1")
    assert float(rows["error"].split()[0]) > 1e-4


@pytest.mark.parametrize("options", [{"batch": 0}, {"batch": 1.5}, {"seconds": float("inf")}, {"engine": "tensorrt"}])
def test_python_gets_the_commands_checks(options):
    with pytest.raises(ArchspecError, match=next(iter(options))):
        archspec.load("lenet5").bench(**options)


def test_an_unknown_engine_is_wrong_usage():
    result = invoke("bench", "lenet5", "--engine", "tensorrt")
    assert result.returncode == 2
    assert "onnxruntime" in result.stderr
