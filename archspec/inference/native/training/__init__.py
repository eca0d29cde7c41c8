"""A training step from the native engine: the inference kernels, planned for the forward and the backward pass.

BatchNorm makes each layer wait for the whole batch, so a step is not one plan but a chain of small ones.

1. `groups` cuts the graph into groups that treat each sample alone: a convolution, a pool or an attention, with the
   norms, activations and adds before it. `storage` gives their results places, with joins and slices as views.
2. `forward` and `backward` lower a group to steps, through a `builder`. The backward pass computes the norms and
   activations again while they are in the cache, so only the groups' results are kept. The gradients of each kind of op
   are in `convolutions`, `pools`, `attention` and `derivatives`.
3. `passes` plans those steps for a few samples, and repeats that plan over a batch.
4. `plan` lines up the passes of a run of groups on a `timeline`, with the `packing` of their weights and what the
   `norms` do between them. Each direction is then one call, on memory that was laid out beforehand.
5. `segment` makes those two calls one function of autograd, and `module` runs torch's layers between the segments.
"""

from archspec.inference.native.training.module import NativeTraining, repays

__all__ = ["NativeTraining", "repays"]
