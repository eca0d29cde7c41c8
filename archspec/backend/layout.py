"""What must not run channels-last."""

from torch import nn


def may_see_only_padding(layer: nn.Module) -> bool:
    """Whether this is a 2-D convolution whose first window misses the first row or column.

    On a narrow map every window can then miss it, and torch 2.14's channels-last CPU kernels end the process.
    """
    if not isinstance(layer, nn.Conv2d) or isinstance(layer.padding, str):
        return False
    axes = zip(layer.padding, layer.dilation, layer.kernel_size, strict=True)
    return any(padding % dilation or padding // dilation >= kernel for padding, dilation, kernel in axes)
