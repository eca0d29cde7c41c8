"""Runs commands as one of torchrun's processes, and records what this one ended with and what it wrote."""

import gc
import json
import os
import sys
from pathlib import Path

import torch

from archspec.cli.main import main
from archspec.training import processes, trainer, writer

models, written, statuses = [], [], []
test = trainer._Trainer.test
trainer._Trainer.test = lambda self: (
    models.append({k: v.clone() for k, v in self.model.state_dict().items()}) or test(self)
)
writer.plot_curves = lambda *_: None
sys.addaudithook(lambda event, arguments: written.append(str(arguments[1])) if event == "os.rename" else None)

# One meeting serves all the commands, since starting torchrun for each would take most of the suite's time.
for command in json.loads(sys.argv[1]):
    sys.argv = ["archspec", *(word.replace("RANK", os.environ["RANK"]) for word in command), "--device", "cpu"]
    try:
        main()
    except SystemExit as ending:
        statuses.append(ending.code or 0)
writes = [path for path in written if Path(path).is_relative_to(Path.cwd())]
gc.unfreeze()  # Each command has frozen what the one before left.
processes._leave()
threads = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
record = {"models": models, "writes": writes, "statuses": statuses, "threads": threads}
torch.save(record, f"rank{os.environ['RANK']}.pt")
