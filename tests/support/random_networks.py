"""Seeded random networks of one or two layers, in every geometry, layout and number type.

`random_case(kind, seed, numbers)` gives a valid network and inputs for it.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Activation, Function, Prelu
from atrous.schema.layers.blocks import BatchToSpaceNd, DepthToSpace, SpaceToBatchNd, SpaceToDepth
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.convolution import (
    Convolution2d,
    Convolution3d,
    DepthwiseConvolution2d,
    TransposeConvolution2d,
)
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.geometry import Layout, Layout3d, NamedPadding
from atrous.schema.layers.indexing import StridedSlice
from atrous.schema.layers.joining import Concat, Pad, Splitter, Stack
from atrous.schema.layers.normalization import BatchNormalization, LayerNormalization, Softmax
from atrous.schema.layers.pooling import Pooling2d, PoolKind, Rounding
from atrous.schema.layers.reduction import Mean, Reduce, Reduction
from atrous.schema.layers.reshaping import ChannelShuffle, ExpandDims, Reshape, Transpose
from atrous.schema.layers.resize import Coordinates, Interpolation, Nearest, Resize
from atrous.schema.tensors import FLOAT16, INT8, INT32, Quantization
from support.networks import SeededBuilder

NUMBERS = ("float32", "uint8", "int8")
WEIGHTED = (Convolution2d, DepthwiseConvolution2d, TransposeConvolution2d, FullyConnected)


class Dice(SeededBuilder):
    def __init__(self, seed, exact):
        super().__init__(seed)
        self.exact = exact  # floats: several layers in a row add no rounding to speak of
        self.layout = self.pick(*Layout)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def number(self, lowest, highest):
        return int(self.random.integers(lowest, highest + 1))

    def numbers(self, lowest, highest, count=2):
        return tuple(self.number(lowest, highest) for _ in range(count))

    def channels(self):
        return self.pick(
            1, 2, 3, 8, 16, 32, self.number(4, 40), self.number(4, 40), self.number(41, 150)
        )

    def image(self, channels, size=None):
        size = size or self.numbers(1, self.pick(6, 14, 36))
        return self.input(self.layout.shape(self.pick(1, 1, 1, 2, 3), size, channels))

    def tensor(self):
        """An input of any rank, half of the time behind a transpose."""
        shape = (*self.numbers(1, 7, self.number(0, 3)), self.channels())
        order = tuple(map(int, self.random.permutation(len(shape))))
        x = self.input(shape)
        return self.pick(lambda: x, lambda: self.add(Transpose(order), x))()

    def shape(self, port):
        info = self.finish().info(port)
        return info.shape if info else (1, 1, 1, 1)

    def sliding(self):
        return {
            "stride": self.pick((1, 1), (1, 1), (2, 2), self.numbers(1, 4)),
            "dilation": self.pick((1, 1), (1, 1), (2, 2), self.numbers(1, 7)),
            "padding": self.pick(*NamedPadding, self.numbers(0, 3, 4), self.numbers(0, 9, 4)),
            "layout": self.layout,
        }

    def kernel(self):
        return self.pick((1, 1), (3, 3), (3, 3), (5, 5), self.numbers(1, 7))

    def bias(self, count):
        return self.weights(count) if self.number(0, 3) else None

    def per_channel(self, shape):
        axis = self.layout.channel_axis if len(shape) == 4 else -1
        return self.weights(shape[axis], *[1] * 2 * (axis == 1))

    def tail(self, x):
        """What backends fuse into the layer before."""
        shape = self.shape(x)
        if self.exact and not self.number(0, 3):
            x = self.add(
                ElementwiseBinary(self.pick(Binary.MUL, Binary.ADD)), x, self.per_channel(shape)
            )
        if self.exact and not self.number(0, 2):
            x = self.add(ElementwiseBinary(), self.skip(shape), x)
        function = self.pick(
            Function.HARD_SWISH, Function.LEAKY_RELU, Function.GELU, Function.SIGMOID
        )
        tails = [lambda: x, lambda: self.add(Activation(Function.BOUNDED_RELU, 1.0, -0.5), x)]
        if self.exact:
            tails.append(lambda: self.add(Activation(function, 0.2), x))
            tails.append(lambda: self.add(Prelu(), x, self.per_channel(shape)))
        return self.pick(*tails)()

    def skip(self, shape):
        missing = self.pick(0, self.number(0, shape[-1] - 1))
        x = self.input((*shape[:-1], shape[-1] - missing))
        return self.add(Pad((0,) * (2 * len(shape) - 1) + (missing,)), x) if missing else x


def convolution(net, kind=Convolution2d):
    groups = net.pick(1, 1, 1, 1, 2, 3)
    depth, filters, kernel = net.channels(), net.channels() * groups, net.kernel()
    op = kind(groups=groups, **net.sliding())
    x = net.image(depth * groups, net.numbers(1, 9) if kind is TransposeConvolution2d else None)
    if kind is TransposeConvolution2d:
        op = replace(op, output_padding=net.numbers(0, 1))
    elif not net.number(0, 5):
        pairs = net.layout.shape((0, 0), (net.numbers(0, 2), net.numbers(0, 2)), (0, 0))
        x = net.add(Pad(tuple(itertools.chain(*pairs))), x)
    weights = net.weights(filters, *kernel, depth, fan_in=depth * kernel[0] * kernel[1])
    return [net.tail(net.add(op, x, weights, net.bias(filters), name="subject"))]


def three_by_three(net):
    depth, filters = net.channels(), net.channels()
    op = Convolution2d(**{**net.sliding(), "stride": (1, 1)})
    weights = net.weights(filters, 3, 3, depth, fan_in=9 * depth)
    return [net.tail(net.add(op, net.image(depth), weights, net.bias(filters), name="subject"))]


def transposed_depthwise(net):
    channels, kernel = net.channels() + 1, net.kernel()
    op = TransposeConvolution2d(groups=channels, output_padding=net.numbers(0, 1), **net.sliding())
    x, filters = net.image(channels, net.numbers(1, 12)), channels * net.pick(1, 1, 2)
    weights = net.weights(filters, *kernel, 1, fan_in=kernel[0] * kernel[1])
    return [net.tail(net.add(op, x, weights, net.bias(filters), name="subject"))]


def volume(net):
    groups = net.pick(1, 1, 2, net.channels())
    depth, filters = (net.channels() if groups < 3 else net.pick(1, 1, 2) for _ in range(2))
    layout, kernel = net.pick(*Layout3d), net.pick((1, 1, 1), (3, 3, 3), net.numbers(1, 4, 3))
    stride, dilation = (net.pick((1, 1, 1), net.numbers(1, 3, 3)) for _ in range(2))
    padding = net.pick(*NamedPadding, net.numbers(0, 3, 6))
    x = net.input(layout.shape(net.pick(1, 2), net.numbers(1, 9, 3), depth * groups))
    if not net.number(0, 2):
        pairs = layout.shape((0, 0), tuple(net.numbers(0, 2) for _ in range(3)), (0, 0))
        x = net.add(Pad(tuple(itertools.chain(*pairs))), x)
    weights = net.weights(*kernel, depth, filters * groups, fan_in=depth * math.prod(kernel))
    op = Convolution3d(stride, dilation, padding, layout, groups)
    y = net.add(op, x, weights, net.bias(filters * groups), name="subject")
    if net.exact and net.number(0, 1):
        scales = net.weights(*layout.shape(1, (1, 1, 1), filters * groups))
        y = net.add(ElementwiseBinary(Binary.MUL), y, scales)
    if net.exact and net.number(0, 1):
        y = net.add(ElementwiseBinary(), net.input(net.shape(y)), y)
    return [net.add(Activation(net.pick(Function.RELU, Function.SILU)), y)]


def transposed(net):
    return convolution(net, TransposeConvolution2d)


def depthwise(net):
    channels, kernel = net.channels(), net.kernel()
    filters = channels * net.pick(1, 1, 1, 2, 3)
    weights = net.weights(1, *kernel, filters, fan_in=kernel[0] * kernel[1])
    op = DepthwiseConvolution2d(**net.sliding())
    return [net.tail(net.add(op, net.image(channels), weights, net.bias(filters), name="subject"))]


def dense(net):
    x, units, keep_dims = net.tensor(), net.channels(), net.pick(False, True)
    shape = net.shape(x)
    depth = shape[-1] if keep_dims else int(np.prod(shape[1:]))
    weights = net.weights(units, depth, fan_in=depth)
    return [net.tail(net.add(FullyConnected(keep_dims), x, weights, net.bias(units)))]


def matmul(net):
    rows, depth, columns = net.channels(), net.channels(), net.channels()
    op = BatchMatMul(net.pick(False, True), net.pick(False, True))
    left = (depth, rows) if op.transpose_x else (rows, depth)
    right = (columns, depth) if op.transpose_y else (depth, columns)
    batches = (net.pick((), (3,), (2, 1), (2, 3)) for _ in range(2))
    return [
        net.add(op, *(net.input((*b, *m)) for b, m in zip(batches, (left, right), strict=True)))
    ]


def pool(net):
    op = Pooling2d(
        kind=net.pick(*PoolKind),
        size=net.kernel(),
        rounding=net.pick(*Rounding),
        count_padding=net.pick(False, True),
        whole_map=not net.number(0, 5),
        **net.sliding(),
    )
    return [net.add(op, net.image(net.channels()))]


def resize(net):
    op = Resize(
        size=net.numbers(1, 50),
        method=net.pick(*Interpolation),
        coordinates=net.pick(*Coordinates),
        nearest=net.pick(*Nearest),
        layout=net.layout,
        antialias=not net.number(0, 5),
    )
    return [net.add(op, net.image(net.channels()))]


def reduction(net):
    x = net.tensor()
    axes = tuple({net.number(0, len(net.shape(x)) - 1) for _ in range(net.number(1, 3))})
    keep_dims, operation = net.pick(False, True), net.pick(Reduction.SUM, Reduction.MAX)
    return [net.add(net.pick(Mean(axes, keep_dims), Reduce(axes, keep_dims, operation)), x)]


def function(net):
    smooth = ElementwiseUnary(net.pick(Unary.ABS, Unary.NEG, Unary.EXP, Unary.ERF, Unary.SQRT))
    activation = Activation(net.pick(*Function), net.pick(0.3, 2.0), net.pick(-0.4, 0.1))
    return [net.add(net.pick(smooth, activation, activation), net.tensor())]


def arithmetic(net):
    x = net.tensor()
    shape = net.shape(x)
    partial = tuple(net.pick(1, size) for size in shape[net.number(0, len(shape)) :])
    other = net.pick(shape, partial)
    y = net.pick(lambda: net.input(other), lambda: net.weights(*other or (1,)))()
    steep = {Binary.DIV, Binary.POWER, Binary.FLOOR_DIV, Binary.FLOOR_MOD}
    op = net.pick(
        Prelu(), ElementwiseBinary(), ElementwiseBinary(net.pick(*sorted(set(Binary) - steep)))
    )
    return [net.tail(net.add(op, *net.pick((x, y), (y, x))))]


def normalization(net):
    x = net.tensor()
    shape = net.shape(x)
    axis = net.number(-len(shape), -1)

    def batch_norm():
        mean, beta, gamma = (net.weights(shape[-1]) for _ in range(3))
        variance = net.constant(net.random.uniform(0.5, 2, shape[-1]).astype(np.float32))
        return net.add(BatchNormalization(), x, mean, variance, beta, gamma)

    def layer_norm():
        return net.add(LayerNormalization(axis, 0.1), x, net.weights(*shape[axis:]), net.bias(1))

    return [
        net.pick(batch_norm, layer_norm, lambda: net.add(Softmax(net.pick(1, 9, -2), axis), x))()
    ]


def movement(net):
    x = net.tensor()
    shape = net.shape(x)
    rank, axis = len(shape), net.number(0, len(shape) - 1)
    if not net.number(0, 7):
        split = net.put(Layer("", Splitter(axis, parts=2), (x,), (Tensor(), Tensor())))
        return split.ports
    step = net.pick(1, 2, -1, -3)
    ops = [
        Transpose(tuple(map(int, net.random.permutation(rank)))),
        Pad(net.numbers(0, 3, 2 * rank), net.pick(0.0, 0.5)),
        StridedSlice((net.number(0, shape[axis] - 1),), (0,), (step,), (axis,), end_mask=1),
        StridedSlice((-1,), (0,), axes=(axis,), shrink_axis_mask=1),
        ChannelShuffle(net.number(1, 4), axis),
        Reshape((-1, shape[0])),
        ExpandDims((axis,)),
    ]
    return [net.add(net.pick(*ops), x)]


def blocks(net):
    block, size = net.numbers(1, 3), net.number(2, 3)
    ops = [
        SpaceToBatchNd(net.layout, block, net.numbers(0, 2, 4)),
        BatchToSpaceNd(net.layout, block, net.numbers(0, 2, 4)),
        SpaceToDepth(net.layout, size),
        DepthToSpace(net.layout, size, net.pick(False, True)),
    ]
    op = net.pick(*ops)
    batch = block[0] * block[1] * net.number(1, 2)
    image = tuple(size * each for each in net.numbers(1, 5))
    return [net.add(op, net.input(net.layout.shape(batch, image, size * size * net.number(1, 5))))]


def joining(net):
    """Parts straight from kernels, as in an inception block, which may be written in place."""
    depth, axis = net.channels(), net.pick(net.layout.channel_axis, net.number(0, 3))
    x, same = net.image(depth), {"padding": NamedPadding.SAME, "layout": net.layout}
    branches = [lambda: x]
    if net.exact:
        branches += [
            lambda: net.tail(net.conv(x, depth, depth, net.pick(1, 3), **same)),
            lambda: net.tail(net.depthwise(x, depth, **same)),
            lambda: net.add(Pooling2d(size=(3, 3), stride=(1, 1), **same), x),
            lambda: net.add(Activation(Function.TANH), x),
        ]
    parts = [net.pick(*branches)() for _ in range(net.number(1, 4))]
    whole = net.add(net.pick(Concat(axis), Concat(axis), Stack(axis)), *parts)
    return net.pick([whole], [whole], [whole, parts[0]], [net.add(Concat(0), whole, whole)])


def conversion(net):
    quantization = Quantization.per_tensor(net.pick(2**-7, 0.013), net.number(-20, 20))
    op = Quantize(net.pick(False, True))
    codes = net.add(op, net.tensor(), tensor=Tensor("", INT8, quantization))
    return [codes, net.add(Dequantize(), codes, tensor=Tensor("", np.dtype(np.float32)))]


def detection(net):
    boxes, classes = net.number(1, 300), net.number(1, 20)
    op = DetectionPostProcess(
        max_detections=net.number(1, 30),
        score_threshold=net.pick(-2.0, 0.0, 0.9),
        iou_threshold=net.pick(0.1, 0.6),
        classes=classes,
    )
    anchors = net.constant(net.random.uniform(0.2, 0.8, (boxes, 4)).astype(np.float32))
    inputs = net.input((1, boxes, 4)), net.input((1, boxes, classes + net.number(0, 1))), anchors
    return net.put(Layer("", op, inputs, (Tensor(),) * 4)).ports


KINDS = {
    each.__name__: each
    for each in (
        *(convolution, three_by_three, transposed, depthwise, dense, matmul, pool, resize),
        *(reduction, function, arithmetic, normalization, movement, blocks, joining, conversion),
    )
}


# For kernels only: KINDS also feed exporters, which must take them and match element by element.
SPECIAL_KINDS = {each.__name__: each for each in (detection, transposed_depthwise, volume)}


def random_case(kind, seed, numbers="float32"):
    for attempt in itertools.count():
        net = Dice([seed, attempt], exact=numbers == "float32")
        network = net.returning(*(KINDS | SPECIAL_KINDS)[kind](net))
        tensors = network.analysis.tensors.values()
        work = sum(each.macs for each in network.analysis.resolved.values())
        if not network.analysis.problems and all(info.size for info in tensors) and work < 3e7:
            if numbers == "float16":
                network = in_float16(network)
            elif numbers != "float32":
                network = quantized(network, np.dtype(numbers))
            return network, sample_inputs(network, seed)
    raise AssertionError


def in_float16(network):
    def narrowed(layer):
        op = (
            Constant(layer.op.value.astype(FLOAT16)) if isinstance(layer.op, Constant) else layer.op
        )
        return replace(layer, op=op, outputs=(Tensor("", FLOAT16),) * len(layer.outputs))

    return network.with_layers(*map(narrowed, network.order))


def quantized(network, dtype):
    """The network in 8 or 16 bits, calibrated on one random input; int8 weights are per channel."""
    ports = [port for layer in network.order for port in layer.ports]
    session = Session(network, "reference", keep=ports)
    session.run(sample_inputs(network))
    limits, changed = np.iinfo(dtype), {}

    def spanning(values):
        finite = values[np.isfinite(values)]
        low, high = float(finite.min(initial=-1e-3)), float(finite.max(initial=1e-3))
        scale = float(np.float32((high - low) / (limits.max - limits.min)))
        return Quantization.per_tensor(scale, limits.min - round(low / scale))

    def store(port, quantization, kind):
        value = quantization.quantize(session.tensor(port), kind)
        outputs = (Tensor("", kind, quantization),)
        changed[port.layer] = replace(network[port.layer], op=Constant(value), outputs=outputs)

    def quantization_of(port):
        return network.with_layers(*changed.values()).info(port).quantization

    for layer in network.order:
        op = layer.op
        keeps_scale = isinstance(
            op, Transpose | Pad | Reshape | ExpandDims | DetectionPostProcess
        ) or (
            isinstance(op, Activation)
            and op.clamp
            and not isinstance(network[layer.inputs[0].layer].op, Input)
        )
        if isinstance(op, Constant):
            store(layer.port(), spanning(op.value), dtype)
        elif not keeps_scale and all(each.dtype in (None, np.float32) for each in layer.outputs):
            outputs = (Tensor("", dtype, spanning(session.tensor(port))) for port in layer.ports)
            changed[layer.id] = replace(layer, outputs=tuple(outputs))
        if isinstance(op, WEIGHTED):
            x, weights, bias = map(layer.input, range(3))
            axis = 3 if isinstance(op, DepthwiseConvolution2d) else 0
            if dtype == INT8:
                filters = np.moveaxis(session.tensor(weights), axis, 0)
                scales = np.abs(filters).reshape(len(filters), -1).max(1) / np.float32(127)
                store(
                    weights, Quantization(tuple(scales.tolist()), (0,) * len(scales), axis), dtype
                )
            if bias:
                steps = np.float32(quantization_of(weights).scales) * np.float32(
                    quantization_of(x).scale
                )
                axis = 0 if dtype == INT8 else None
                store(bias, Quantization(tuple(steps.tolist()), (0,) * len(steps), axis), INT32)
    return network.with_layers(*changed.values())
