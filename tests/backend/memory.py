"""Counts the memory of the tensors that are alive, by watching what torch's operators return."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class LiveTensors(TorchDispatchMode):
    """`bytes` is what was made inside the block and is still alive, and `peak` the most that it has been."""

    def __init__(self, model):
        super().__init__()
        self.bytes = self.peak = 0
        self.seen = weakref.WeakSet(tensor.untyped_storage() for tensor in model.state_dict().values())

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and (storage := tensor.untyped_storage()) not in self.seen:
                self.seen.add(storage)
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self.release, storage.nbytes())
        self.peak = max(self.peak, self.bytes)
        return result

    def release(self, size):
        self.bytes -= size
