"""Batch norm and activation as one step, for training in bf16 on a CPU.

As separate layers they take about 40% of a step, most of it in moving feature maps to and from memory.
"""

from typing import Any

import torch
from torch import Tensor, nn

from edgedet.models.layers import norm_kernels as kernels
from edgedet.models.norms import gain_and_shift


def can_fuse(x: Tensor, norm: nn.Module, activation: nn.Module) -> bool:
    """A norm in inference mode has no gradient here, which suits a teacher."""
    if not (x.dtype == torch.bfloat16 and x.is_cpu and isinstance(norm, nn.BatchNorm2d)):
        return False
    has_kernel = type(activation) in kernels.ACTIVATIONS and kernels.is_supported()
    return has_kernel and (norm.training or not torch.is_grad_enabled())


def normalise_and_activate(x: Tensor, norm: Any, activation: nn.Module) -> Tensor:
    """`activation(norm(x))`, where `can_fuse` allows. In training it updates the norm's statistics."""
    function = kernels.ACTIVATIONS[type(activation)]
    if norm.training:
        return _FusedNorm.apply(x, norm.weight, norm.bias, norm, function)
    return _activated(x, function, *gain_and_shift(norm))


class _FusedNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any, activation: Any) -> Tensor:
        pixels = _as_matrix(x)
        sums = kernels.run(kernels.moments, activation, [pixels], [norm.running_mean])
        offset, mean_square = sums.sum(0) / len(pixels)
        mean = norm.running_mean + offset
        variance = (mean_square - offset.square()).clamp_(min=0)

        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * (len(pixels) / max(1, len(pixels) - 1)), norm.momentum)
        norm.num_batches_tracked += 1

        scale = (variance + norm.eps).rsqrt_()
        gain = weight * scale
        shift = bias - gain * mean
        context.save_for_backward(x, mean, scale, gain, shift)
        context.activation = activation
        return _activated(x, activation, gain, shift)

    @staticmethod
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, mean, scale, gain, shift = context.saved_tensors
        x_gradient = torch.empty_like(x, memory_format=torch.channels_last)
        pixels, gradients = _as_matrix(x), _as_matrix(x_gradient)
        maps = [pixels, _as_matrix(output_gradient)]
        sums = kernels.run(kernels.norm_gradient, context.activation, maps, [gain, shift, mean], out=gradients)
        bias_gradient, covariance = sums.sum(0)
        weight_gradient = covariance * scale

        # Each value also moves its channel's mean and variance, which adds a line in x to its gradient.
        share = gain / -len(pixels)
        slope = share * scale * weight_gradient
        offset = share * bias_gradient - slope * mean
        maps = [pixels, gradients]
        kernels.run(kernels.input_gradient, context.activation, maps, [gain, slope, offset], out=gradients)
        return x_gradient, weight_gradient, bias_gradient, None, None


def _activated(x: Tensor, activation: kernels.Activation, gain: Tensor, shift: Tensor) -> Tensor:
    output = torch.empty_like(x, memory_format=torch.channels_last)
    kernels.run(kernels.activated, activation, [_as_matrix(x)], [gain, shift], out=_as_matrix(output))
    return output


def _as_matrix(maps: Tensor) -> Tensor:
    """(pixels, channels), with a pixel's channels next to each other. For channels-last maps it is a view."""
    matrix = maps.permute(0, 2, 3, 1).reshape(-1, maps.shape[1])
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()
