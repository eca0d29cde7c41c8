"""A training step from the native engine: the inference kernels, planned for the forward and the backward pass.

BatchNorm makes each layer wait for the whole batch, so a step is not one plan but a chain of small ones.

1. `groups` cuts the graph into groups that treat each sample alone: a convolution or a pool, with the norms,
   activations and adds before it. `storage` gives their results a place, with concatenations and slices as views.
2. `forward` and `backward` lower a group to steps. The backward pass computes the norms and activations again while
   they are in the cache, so only the groups' results are kept.
3. `passes` plans those steps for a few samples, and runs that plan over a batch on torch's threads.
4. `segment` makes a run of groups one function of autograd, and `module` runs torch's layers between the segments.
"""

from archspec.inference.native.training.module import NativeTraining, repays

__all__ = ["NativeTraining", "repays"]
