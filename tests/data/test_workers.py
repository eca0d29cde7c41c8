"""Workers need neither a `__main__` guard nor much shared memory."""

import multiprocessing
import shutil
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
import torch

from archspec.data import workers
from archspec.data.workers import Workers

SCRIPT = """
import multiprocessing, sys, torch, archspec

print("started", flush=True)
multiprocessing.set_start_method(sys.argv[1], force=True)
brighten = lambda image: image + 1

class Noise(torch.utils.data.Dataset):
    def __len__(self):
        return 24

    def __getitem__(self, index):
        if torch.utils.data.get_worker_info():
            open("read in a worker", "w").close()
        return brighten(torch.rand(4) + index), index % 2

archspec.loads("{input: [4], layers: [linear: 2]}").train(Noise(), "run", epochs=2, workers=1, device="cpu")
"""


@pytest.mark.slow
@pytest.mark.parametrize("method", [method for method in multiprocessing.get_all_start_methods() if method != "fork"])
def test_a_script_without_a_guard_runs_once_and_its_own_dataset_reaches_the_workers(tmp_path, method):
    (tmp_path / "script.py").write_text(SCRIPT)
    result = subprocess.run([sys.executable, "script.py", method], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "started\n"), result.stderr
    assert (tmp_path / "read in a worker").exists() and (tmp_path / "run" / "result.json").exists()


@pytest.mark.parametrize(("free", "shared"), [(2**26, False), (2**33, True)])
def test_batches_come_through_a_pipe_where_shared_memory_is_short(tmp_path, monkeypatch, free, shared):
    monkeypatch.setattr(workers, "_context", lambda: multiprocessing.get_context("fork"))
    monkeypatch.setattr(workers, "_SHARED_MEMORY", tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))
    pool = Workers(lambda count: {"values": torch.arange(count)}, 1)
    batches = [batch["values"] for batch in pool.map([2, 3])]
    pool.close()
    assert [batch.tolist() for batch in batches] == [[0, 1], [0, 1, 2]]
    assert [batch.is_shared() for batch in batches] == [shared, shared]


def test_data_that_cannot_be_sent_is_read_without_workers(monkeypatch):
    monkeypatch.setattr(workers, "_context", lambda: multiprocessing.get_context("spawn"))
    lock = threading.Lock()
    with pytest.warns(UserWarning, match="loading without workers.*lock"):
        assert list(Workers(lambda order: (order, lock.locked()), 2).map([1, 2])) == [(1, False), (2, False)]
