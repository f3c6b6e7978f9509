"""The convolutional vocabulary that the YOLO families share."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from edgedet.models.layers.fused_norm import can_fuse, normalise_and_activate
from edgedet.models.layers.mish import MishFromSigmoid
from edgedet.models.layers.norm_kernels import LEAKY_SLOPE


@dataclass(frozen=True)
class Style:
    """A family's activation and batch-norm constants."""

    activation: Callable[[], nn.Module]
    eps: float


SILU = Style(nn.SiLU, 1e-3)  # not in place: its gradient needs its input, which PyTorch would then copy
LEAKY = Style(partial(nn.LeakyReLU, LEAKY_SLOPE, inplace=True), 1e-5)
MISH = Style(nn.Mish, 1e-5)
LINEAR = Style(nn.Identity, SILU.eps)


def scaled_width(channels: int, multiplier: float) -> int:
    return math.ceil(channels * multiplier / 8) * 8


def scaled_depth(repeats: int, multiplier: float) -> int:
    return max(1, round(repeats * multiplier))


def named(**parts: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(parts))


class Conv(nn.Module):
    """Convolution, batch norm and activation, padded to keep the size at stride 1."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int | tuple[int, int] = 1,
        stride: int = 1,
        dilation: int = 1,
        style: Style = SILU,
        depthwise: bool = False,
    ) -> None:
        super().__init__()
        rows, columns = (kernel, kernel) if isinstance(kernel, int) else kernel
        padding = (rows - 1) // 2 * dilation, (columns - 1) // 2 * dilation
        groups = inputs if depthwise else 1
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups=groups, bias=False)
        self.bn = nn.BatchNorm2d(outputs, eps=style.eps, momentum=0.03)
        self.act = style.activation()

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        if can_fuse(x, self.bn, self.act):
            return normalise_and_activate(x, self.bn, self.act)
        x = self.bn(x)
        if isinstance(self.act, nn.Mish) and self.training and x.requires_grad and x.is_cpu:
            return MishFromSigmoid.apply(x)
        return self.act(x)


class Residual(nn.Module):
    """A block that adds its input to its result if it has a `shortcut`. Pruning may then remove it whole.

    The last batch norm among its layers must be the one that ends its branch.
    """

    shortcut = True


class Bottleneck(Residual):
    """Two convolutions, by default a 1×1 and a 3×3, with an optional shortcut."""

    def __init__(
        self, channels: int, hidden: int, shortcut: bool = True, style: Style = SILU, kernels: tuple[int, int] = (1, 3)
    ) -> None:
        super().__init__()
        self.reduce = Conv(channels, hidden, kernels[0], style=style)
        self.expand = Conv(hidden, channels, kernels[1], style=style)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y = self.expand(self.reduce(x))
        return x + y if self.shortcut else y


class C3(nn.Module):
    """A cross-stage partial block (Wang et al., 2020) with three convolutions around its bottlenecks."""

    def __init__(
        self, inputs: int, outputs: int, repeats: int, shortcut: bool, kernels: tuple[int, int] = (1, 3)
    ) -> None:
        super().__init__()
        half = outputs // 2
        self.main = Conv(inputs, half)
        self.bypass = Conv(inputs, half)
        self.blocks = nn.Sequential(*(Bottleneck(half, half, shortcut, kernels=kernels) for _ in range(repeats)))
        self.fuse = Conv(2 * half, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.fuse(torch.cat([self.blocks(self.main(x)), self.bypass(x)], 1))


class C2f(nn.Module):
    """A cross-stage partial block that fuses the output of every block in its chain, not only the last.

    It is usually drawn as one convolution whose output is split in half. Here each half has a convolution of its
    own. That computes the same, copies nothing to split, and lets pruning narrow one half without the other.
    """

    def __init__(self, inputs: int, outputs: int, hidden: int, blocks: Sequence[nn.Module]) -> None:
        """Each of the `blocks` takes and gives `hidden` channels."""
        super().__init__()
        self.bypass = Conv(inputs, hidden)
        self.main = Conv(inputs, hidden)
        self.blocks = nn.ModuleList(blocks)
        self.fuse = Conv((2 + len(blocks)) * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        maps = [self.bypass(x), self.main(x)]
        for block in self.blocks:
            if not isinstance(block, nn.Identity):
                maps.append(block(maps[-1]))
        return self.fuse(torch.cat(maps, 1))

    def remove_block(self, index: int) -> None:
        """Without the block, `fuse` would read the map before it twice, so its weights for the two are added up."""
        hidden = self.main.conv.out_channels
        blocks_before = sum(not isinstance(block, nn.Identity) for block in self.blocks[:index])
        start = self.bypass.conv.out_channels + (1 + blocks_before) * hidden
        weight = self.fuse.conv.weight.detach().clone()
        weight[:, start - hidden : start] += weight[:, start : start + hidden]
        self.fuse.conv.weight = nn.Parameter(torch.cat([weight[:, :start], weight[:, start + hidden :]], 1))
        self.fuse.conv.in_channels -= hidden
        self.blocks[index] = nn.Identity()


class PoolPyramid(nn.Module):
    """Spatial pyramid pooling: the input beside its 5×5, 9×9 and 13×13 maxima, from three 5×5 pools."""

    def __init__(self, widest_first: bool) -> None:
        super().__init__()
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.widest_first = widest_first

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for _ in range(3):
            maps.append(self.pool(maps[-1]))
        return torch.cat(maps[::-1] if self.widest_first else maps, 1)


class Sppf(nn.Module):
    """A `PoolPyramid` between two 1×1 convolutions. YOLO26's has a `shortcut`, and no activation before the pools."""

    def __init__(self, channels: int, shortcut: bool = False) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2, style=LINEAR if shortcut else SILU)
        self.pools = PoolPyramid(widest_first=False)
        self.fuse = Conv(2 * channels, channels)
        self.shortcut = shortcut

    def forward(self, x: Tensor) -> Tensor:
        y = self.fuse(self.pools(self.reduce(x)))
        return x + y if self.shortcut else y
