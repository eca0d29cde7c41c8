import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import torch

import archspec
from archspec.api.loading import open_model
from archspec.training.runs import open_run
from tests.training.toys import ARRAY_TASKS, PLAIN, SPEC, same, toy_task, train_toy, weights, write_folders

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

# A head that adds nothing to the loss, and batches that two processes cannot halve.
IDLE_HEAD = PLAIN.replace("flatten", "flatten, head: {loss_weight: 0, layers: [linear: 2]}")
UNEVEN = f"{IDLE_HEAD}train: {{epochs: 2, batch_size: 9, optimizer: sgd}}\n"


def torchrun(folder, *arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    finished = subprocess.run(
        [sys.executable, *launch, *map(str, arguments)],
        cwd=folder, env=environment, capture_output=True, text=True, timeout=600, check=False,
    )  # fmt: skip
    assert finished.returncode == 0, finished.stderr
    return finished


def test_two_processes(tmp_path):
    train_toy(tmp_path, "alone", spec=UNEVEN)
    (tmp_path / "normed.yaml").write_text(SPEC)
    normed = ["train", "normed.yaml", "--data", "data.npz", "--schedule", "constant", "--out"]
    for task in ARRAY_TASKS[1:]:
        spec, x, y = toy_task(task, (6, 4), count=23)
        (tmp_path / f"{task}.yaml").write_text(spec)
        numpy.savez(tmp_path / f"{task}.npz", x=x, y=y)
        archspec.loads(spec).train(tmp_path / f"{task}.npz", tmp_path / f"{task}-alone", epochs=1, device="cpu")
    commands = [
        [*normed, "whole"],
        ["train", "toy.yaml", "--data", "data.npz", "--out", "shared"],
        [*normed, "broken", "--epochs", "1"],
        [*normed, "broken", "--epochs", "3", "--resume"],
        [*normed, "whole"],
        [*normed, "diverged", "--lr", "1e30"],
        [*normed, "unequal", "--seed", "RANK"],
        *(["train", f"{task}.yaml", "--data", f"{task}.npz", "--epochs", "1", "-o", task] for task in ARRAY_TASKS[1:]),
        ["evaluate", "whole", "--json"],
    ]
    finished = torchrun(tmp_path, Path(__file__).with_name("under_torchrun.py"), json.dumps(commands))
    first, second = (torch.load(tmp_path / f"rank{rank}.pt", weights_only=True) for rank in (0, 1))

    assert first["statuses"] == second["statuses"] == [0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0]
    assert "the processes differ" in finished.stderr and not (tmp_path / "unequal").exists()
    assert len(first["models"]) == 8 and all(map(same, first["models"], second["models"]))
    assert first["writes"] and not second["writes"]
    assert not [name for name in first["threads"] if "gloo" in name]
    assert same(first["models"][0], weights(tmp_path / "whole"))
    assert same(weights(tmp_path / "broken"), weights(tmp_path / "whole"))
    torch.testing.assert_close(weights(tmp_path / "shared"), weights(tmp_path / "alone"))
    for task in ARRAY_TASKS[1:]:
        shared, alone = (
            open_run(tmp_path / name).result().model_dump(exclude_none=True) for name in (task, f"{task}-alone")
        )
        assert shared == pytest.approx(alone, rel=1e-3)
    assert len(finished.stdout.splitlines()) == 9
    report = json.loads(finished.stdout.splitlines()[-1])
    assert report["samples"] == 21
    assert report["confusion"] == open_model(tmp_path / "whole").evaluate()["confusion"]


@pytest.mark.slow
def test_the_command_of_the_manual(tmp_path):
    result = train_toy(tmp_path, "alone", spec=UNEVEN)
    torchrun(tmp_path, "-m", "archspec", "train", "toy.yaml", "--data", "data.npz", "--out", "run", "--device", "cpu")
    assert open_run(tmp_path / "run").result() == result


@pytest.mark.slow
def test_dense_blocks_with_workers_in_two_processes(tmp_path):
    block = "dense_block: {count: 2, layers: [batch_norm, relu, conv: {out: 2, kernel: 1}]}"
    (tmp_path / "dense.yaml").write_text(PLAIN.replace("flatten", f"{block}, flatten"))
    write_folders(tmp_path / "data")
    train = ["train", "dense.yaml", "--data", "data", "--epochs", "2", "--crop-area", "0.5", "--optimizer", "sgd"]
    torchrun(tmp_path, "-m", "archspec", *train, "--out", "plain")
    torchrun(tmp_path, "-m", "archspec", *train, "--out", "lean", "--workers", "1", "--memory-efficient")
    torch.testing.assert_close(weights(tmp_path / "plain"), weights(tmp_path / "lean"))


@pytest.mark.slow
def test_a_study_in_two_processes(tmp_path):
    result = train_toy(tmp_path, "alone", spec=UNEVEN)
    options = ["--sweep", "momentum=0.9,0", "--seeds", "2", "--device", "cpu"]
    table = torchrun(tmp_path, "-m", "archspec", "train", "toy.yaml", "--data", "data.npz", "--out", "runs", *options)
    assert table.stdout.count("95% interval") == 1
    assert open_run(tmp_path / "runs" / "momentum=0.9" / "seed=0").result() == result
