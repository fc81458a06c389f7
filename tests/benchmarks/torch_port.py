"""A float32 network as the PyTorch calls that a port by hand would make, in NCHW on a GPU.

Sizes and weights are settled beforehand, so a run costs less Python than an nn.Module would.
SiLU and attention are PyTorch's fused calls.
"""

from functools import partial
from operator import itemgetter

import numpy as np
import torch
from torch.nn import functional

from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.indexing import Gather, Slicing
from atrous.schema.layers.joining import Concat, Splitter
from atrous.schema.layers.normalization import LayerNormalization, Softmax
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.layers.resize import Coordinates, Interpolation, Resize
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.passes.recognize import Kind, composites

_BINARY = {
    Binary.ADD: torch.add,
    Binary.SUB: torch.sub,
    Binary.MUL: torch.mul,
    Binary.DIV: torch.div,
}
_FUNCTIONS = {
    Function.SIGMOID: torch.sigmoid,
    Function.GELU: functional.gelu,
    Function.SILU: partial(functional.silu, inplace=True),
}


def constant_values(network):
    """The tensors that do not depend on the input, by port."""
    values = {}
    for layer in network.order:
        known = {port: network.info(port).value for port in layer.ports}
        if all(value is not None for value in known.values()):
            values |= known
        elif layer.inputs and all(port in values for port in layer.inputs if port):
            resolved = network.resolved(layer.id)
            ports = map(layer.input, range(len(resolved.inputs)))
            results = resolved.evaluate([values[port] if port else None for port in ports])
            values.update(zip(layer.ports, results, strict=True))
    return values


class TorchPort:
    def __init__(self, network, device="cuda"):
        self.network = network = convert_layout(network, Layout.NCHW)
        self.device = device
        (self._input,) = (layer.port() for layer in network.input_layers)
        (self._output,) = (layer.inputs[0] for layer in network.output_layers)
        self._constants = constant_values(network)
        fused = {each.result.layer: each for each in composites(network)}
        calls, wanted = [], {self._output}
        for layer in reversed(network.order):
            if not wanted.isdisjoint(layer.ports) and not isinstance(layer.op, Input):
                call, data = self._fused(fused.get(layer.id)) or self._single(layer)
                calls.append((layer.ports, call, data))
                wanted.update(data)
        self._slots = slots = {port: slot for slot, port in enumerate(wanted)}
        self._calls = [
            ([slots[port] for port in ports], call, [slots[port] for port in data])
            for ports, call, data in reversed(calls)
        ]

    def __call__(self, x):
        values = [None] * len(self._slots)
        values[self._slots[self._input]] = x
        for results, call, data in self._calls:
            made = call(*[values[each] for each in data])
            if len(results) == 1:
                values[results[0]] = made
            else:
                for slot, part in zip(results, made, strict=True):
                    values[slot] = part
        return values[self._slots[self._output]]

    def _fused(self, composite):
        """PyTorch's one call for several layers, and the ports that it reads."""
        if composite and composite.kind is Kind.SILU:
            return _FUNCTIONS[Function.SILU], composite.inputs
        if not composite or composite.kind is not Kind.ATTENTION or len(composite.layers) != 3:
            return None
        (query, *others), scale = composite.inputs, 1.0
        scaler = self.network[query.layer]
        if scaler.op == ElementwiseBinary(Binary.MUL):
            query, scale = scaler.inputs[0], self.network.info(scaler.inputs[1]).value.item()
        attend = partial(functional.scaled_dot_product_attention, scale=scale)
        return (lambda q, k, v: attend(q, k.mT, v)), (query, *others)

    def _single(self, layer):
        resolved = self.network.analysis.resolved[layer.id]
        slots = range(len(layer.inputs))
        data = [slot for slot in slots if layer.op.slot(slot).role is Role.DATA]
        if layer.port() in self._constants:
            value = torch.from_numpy(self._constants[layer.port()].copy()).to(self.device)
            return (lambda: value), []
        if isinstance(layer.op, Gather):
            data = data[:1]
        return self._call(layer, resolved), [layer.inputs[slot] for slot in data]

    def _tensor(self, info, order=None):
        if info is None:
            return None
        array = info.value.transpose(order) if order else info.value
        return torch.from_numpy(np.array(array, order="C")).to(self.device)

    def _call(self, layer, resolved):
        op, (x, *others), y = resolved.op, resolved.inputs, resolved.outputs[0]
        match op:
            case Convolution2d() | DepthwiseConvolution2d():
                return self._convolution(op, x, *others)
            case FullyConnected():
                weights, bias = map(self._tensor, others)
                if op.keep_dims:
                    return partial(functional.linear, weight=weights, bias=bias)
                return lambda x: functional.linear(x.flatten(1), weights, bias)
            case BatchMatMul() if op == BatchMatMul():
                return torch.matmul
            case LayerNormalization(axis=-1):
                gamma, beta = map(self._tensor, others)
                return lambda x: functional.layer_norm(x, gamma.shape, gamma, beta, op.eps)
            case Activation() if op.clamp:
                return partial(torch.clamp_, min=op.clamp[0], max=op.clamp[1])
            case Activation():
                return _FUNCTIONS[op.function]
            case ElementwiseBinary():
                return _BINARY[op.operation]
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
            case Resize(method=Interpolation.NEAREST, coordinates=Coordinates.ASYMMETRIC):
                return partial(functional.interpolate, size=op.size, mode="nearest")
            case Splitter():
                return lambda x: x.split(op.sizes, op.axis)
            case Slicing():
                return itemgetter(op.subscript(x.shape))
            case Gather() if not others[0].shape:
                return partial(torch.select, dim=op.axis, index=others[0].value.item())
            case Concat():
                return lambda *parts: torch.cat(parts, op.axis)
            case Softmax(beta=1.0):
                return partial(torch.softmax, dim=op.axis)
            case Reshaping():
                return partial(torch.reshape, shape=tuple(map(int, y.shape)))
            case Reordering():
                # On a view, cuDNN would go on in another layout.
                readers = self.network.uses[layer.port()]
                if any(isinstance(self.network[use.layer].op, Convolution2d) for use in readers):
                    return lambda x: x.permute(op.order).contiguous()
                return partial(torch.permute, dims=op.order)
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
