"""Normalizations, softmax among them."""

import math

import numpy as np

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.ir.graph import Port
from atrous.schema.layers.elementwise import Binary, Unary
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.normalization import (
    BatchNormalization,
    InstanceNormalization,
    L2Normalization,
    LayerNormalization,
    LogSoftmax,
    Normalization,
    Softmax,
)
from atrous.schema.layers.reduction import Mean, Reduce
from atrous.schema.layers.reshaping import Flatten, Reshape
from atrous.schema.layers.shapes import Shape
from atrous.schema.tensors import INT64, Dimensions

_TINY = 1e-37  # keeps a vector of zeros at zero, and changes no other


@imports("BatchNormalization")
def _batch_normalization(node: ImportContext) -> Port:
    if node.flag("training_mode") or not node.flag("spatial", True):
        raise UnsupportedError("it is in training mode, or not spatial")
    op = BatchNormalization(Layout.NCHW, node.number("epsilon", 1e-5))
    return node.add(op, *map(node.input, (0, 3, 4, 2, 1)))


def _uniform(node: ImportContext, index: int) -> float | None:
    values = np.unique(static.values).tolist() if (static := node.static(index)) else []
    return float(values[0]) if len(values) == 1 else None


def _per_channel(node: ImportContext, index: int) -> Port:
    shape = (-1, *[1] * (node.rank() - 2))
    return node.reordered(index, shape) or node.add(Reshape(shape), node.input(index))


def _scale_channels(node: ImportContext, x: Port) -> Port:
    scaled = node.binary(Binary.MUL, x, _per_channel(node, 1))
    return node.binary(Binary.ADD, scaled, _per_channel(node, 2))


@imports("InstanceNormalization")
def _instance_normalization(node: ImportContext) -> Port:
    gamma, beta, eps = _uniform(node, 1), _uniform(node, 2), node.number("epsilon", 1e-5)
    if gamma is not None and beta is not None:
        node.holds_sizes()  # the number of channels
        return node.add(InstanceNormalization(Layout.NCHW, gamma, beta, eps), node.input())
    return _scale_channels(
        node, node.add(InstanceNormalization(Layout.NCHW, eps=eps), node.input())
    )


@imports("GroupNormalization")
def _group_normalization(node: ImportContext) -> Port:
    x, groups = node.input(), node.integer("num_groups")
    op = InstanceNormalization(Layout.NCHW, eps=node.number("epsilon", 1e-5))
    grouped = node.add(op, node.add(Reshape((0, groups, 1, -1), zero_copies=True), x))
    if node.opset < 21:  # a scale for each group, not for each channel
        for index, operation in enumerate((Binary.MUL, Binary.ADD), 1):
            factors = node.add(Reshape((-1, 1, 1)), node.input(index))
            grouped = node.binary(operation, grouped, factors)
    restored = node.add(Reshape(), grouped, node.add(Shape(), x, dtype=INT64))
    return restored if node.opset < 21 else _scale_channels(node, restored)


@imports("LayerNormalization")
def _layer_normalization(node: ImportContext) -> list[Port]:
    x, op = node.input(), LayerNormalization(node.integer("axis", -1), node.number("epsilon", 1e-5))
    results = [node.add(op, x, node.input(1), node.optional(2))]
    if any(node.proto.output[1:]):
        mean = node.add(Mean(_trailing_axes(node), keep_dims=True), x)
        results += mean, _inverse_root_mean_square(node, node.binary(Binary.SUB, x, mean))
    return results


def _trailing_axes(node: ImportContext) -> Dimensions:
    axis = node.integer("axis", -1)
    rank = node.rank(usual=1 if axis == -1 else None)
    return tuple(range(node.axis(axis, rank) - rank, 0))


def _inverse_root_mean_square(node: ImportContext, x: Port) -> Port:
    power = node.add(Mean(_trailing_axes(node), keep_dims=True), node.binary(Binary.MUL, x, x))
    return node.unary(Unary.RSQRT, node.binary(Binary.ADD, power, node.number("epsilon", 1e-5)))


@imports("RMSNormalization")
def _rms_normalization(node: ImportContext) -> Port:
    x = node.input()
    factor = _inverse_root_mean_square(node, x)
    return node.binary(Binary.MUL, node.binary(Binary.MUL, x, factor), node.input(1))


@imports("LpNormalization")
def _norm_normalization(node: ImportContext) -> Port:
    x, rank, exponent = node.input(), node.rank(), node.integer("p", 2)
    axis = node.axis(node.integer("axis", -1), rank)
    if exponent == 2 and axis in (1, rank - 1):
        return node.add(L2Normalization(Layout.NCHW if axis == 1 else Layout.NHWC, _TINY), x)
    terms = node.binary(Binary.MUL, x, x) if exponent == 2 else node.unary(Unary.ABS, x)
    total = node.binary(Binary.MAXIMUM, node.add(Reduce((axis,), keep_dims=True), terms), _TINY)
    return node.binary(Binary.DIV, x, node.unary(Unary.SQRT, total) if exponent == 2 else total)


@imports("LRN")
def _local_response(node: ImportContext) -> Port:
    size = node.integer("size")
    if size % 2 == 0 or node.rank(usual=4) != 4:
        raise UnsupportedError("its size is even, or its input is no image")
    op = Normalization(
        Layout.NCHW,
        size=size,
        alpha=node.number("alpha", 1e-4) / size,
        beta=node.number("beta", 0.75),
        k=node.number("bias", 1.0),
    )
    return node.add(op, node.input())


@imports("Softmax", "LogSoftmax")
def _softmax(node: ImportContext) -> Port:
    kind, x = Softmax if node.operator == "Softmax" else LogSoftmax, node.input()
    axis, opset = node.integer("axis", -1 if node.opset >= 13 else 1), node.opset
    # QLinearSoftmax states whose meaning it has. They agree if all later axes have size 1.
    if node.states("opset"):
        info = node.info()
        if info and not node.scope.dynamic_image and math.prod(info.shape[axis:][1:]) == 1:
            node.holds_sizes()
        else:
            opset = node.integer("opset")
    if opset >= 13 or axis in (-1, node.rank(usual=0) - 1):
        return node.add(kind(axis=axis), x)
    # Before opset 13 it spans the axis and all later ones.
    rows = node.add(kind(), node.add(Flatten(axis), x))
    return node.add(Reshape(), rows, node.add(Shape(), x, dtype=INT64))
