"""A float32 network as the PyTorch calls that a port by hand would make, in NCHW on a GPU.

Sizes and weights are settled beforehand, so a run costs less Python than an nn.Module would.
"""

from functools import partial

import numpy as np
import torch
from torch.nn import functional

from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.joining import Concat
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.passes.layout.convert import convert_layout


class TorchPort:
    def __init__(self, network, device="cuda"):
        network = convert_layout(network, Layout.NCHW)
        self.device = device
        slots = {layer.id: slot for slot, layer in enumerate(network.order)}
        (self._input,) = (slots[layer.id] for layer in network.input_layers)
        (self._output,) = (slots[layer.inputs[0].layer] for layer in network.output_layers)
        self._size, self._calls = len(slots), []
        for layer in network.order:
            if not isinstance(layer.op, Input | Output | Constant):
                data = [
                    slots[port.layer]
                    for slot, port in enumerate(layer.inputs)
                    if layer.op.slot(slot).role is Role.DATA
                ]
                call = self._call(network.analysis.resolved[layer.id])
                self._calls.append((slots[layer.id], call, data))

    def __call__(self, x):
        values = [None] * self._size
        values[self._input] = x
        for slot, call, data in self._calls:
            values[slot] = call(*[values[each] for each in data])
        return values[self._output]

    def _tensor(self, info, order=None):
        if info is None:
            return None
        array = info.value.transpose(order) if order else info.value
        return torch.from_numpy(np.array(array, order="C")).to(self.device)

    def _call(self, resolved):
        op, (x, *others), (y,) = resolved.op, resolved.inputs, resolved.outputs
        match op:
            case Convolution2d() | DepthwiseConvolution2d():
                return self._convolution(op, x, *others)
            case FullyConnected():
                weights, bias = map(self._tensor, others)
                return lambda x: functional.linear(x.flatten(1), weights, bias)
            case Activation() if op.clamp:
                return partial(torch.clamp_, min=op.clamp[0], max=op.clamp[1])
            case ElementwiseBinary(operation=Binary.ADD):
                return torch.add
            case Pooling2d(kind=PoolKind.AVERAGE) if op.size == x.shape[2:]:
                return partial(torch.mean, dim=(2, 3), keepdim=True)
            case Pooling2d(kind=PoolKind.MAX):
                padding = op.padding[::2]
                return lambda x: functional.max_pool2d(x, op.size, op.stride, padding)
            case Mean():
                return partial(torch.mean, dim=op.axes, keepdim=op.keep_dims)
            case Resize(method=Interpolation.BILINEAR, coordinates=Coordinates.ALIGN_CORNERS):
                return partial(
                    functional.interpolate, size=op.size, mode="bilinear", align_corners=True
                )
            case Concat():
                return lambda *parts: torch.cat(parts, op.axis)
            case Softmax(beta=1.0):
                return partial(torch.softmax, dim=op.axis)
            case Reshaping():
                return partial(torch.reshape, shape=tuple(map(int, y.shape)))
            case Reordering():
                return lambda x: x.permute(op.order).contiguous()
        raise NotImplementedError(op)

    def _convolution(self, op, x, weights, bias):
        depthwise = isinstance(op, DepthwiseConvolution2d)
        top, bottom, left, right = op.padding
        even = (top, left) == (bottom, right)
        convolve = partial(
            torch.conv2d,
            weight=self._tensor(weights, (3, 0, 1, 2) if depthwise else (0, 3, 1, 2)),
            bias=self._tensor(bias),
            stride=op.stride,
            padding=(top, left) if even else 0,
            dilation=op.dilation,
            groups=x.shape[1] if depthwise else op.groups,
        )
        if even:
            return convolve
        return lambda x: convolve(functional.pad(x, (left, right, top, bottom)))
