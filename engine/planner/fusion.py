"""Merging a node into the one that feeds it, where nothing else reads the tensor between them."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from atrous.engine.planner.nodes import Node, Plan, PostOp, Value, constant, same_type
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.convolution import (
    Convolution,
)
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.traits import Affine
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.fold.affine import scale_filters
from atrous.schema.passes.fold.geometry import adds_zeros, padding_after
from atrous.schema.tensors import FLOAT32, Array


def fuse(plan: Plan, has_kernel: Callable[[Node], bool]) -> Plan:
    """A merged node takes the later one's place, where all that it reads is ready."""
    nodes: dict[Node, None] = {}
    producers: dict[Value, Node] = {}

    def sole_feeders(node: Node) -> Iterator[Node]:
        for value in node.operands:
            if value in producers and plan.readers[value] == 1:
                yield producers[value]

    for node in plan.nodes:
        while found := _merge(node, sole_feeders(node), has_kernel):
            feeder, node = found
            del nodes[feeder]
        nodes[node] = None
        if len(node.outputs) == 1:
            producers[node.y] = node
    return replace(plan, nodes=list(nodes))


def _merge(
    node: Node, feeders: Iterator[Node], has_kernel: Callable[[Node], bool]
) -> tuple[Node, Node] | None:
    rules = _padding, _channel_padding, _scale_and_shift, _residual, _activation, _post_op
    for feeder in feeders:
        for rule in rules:
            merged = rule(feeder, node)
            if merged and has_kernel(merged):
                return feeder, merged
    return None


def _padding(pad: Node, node: Node) -> Node | None:
    if not isinstance(pad.op, Pad) or not isinstance(node.op, Convolution) or node.x is not pad.y:
        return None
    padding = padding_after(pad.op, node.op)
    if not padding or not same_type(pad.x, pad.y) or not pad.x.info.size:
        return None
    op = replace(node.op, padding=padding)
    return replace(node, op=op, inputs=(pad.x, *node.inputs[1:]), layers=node.layers + pad.layers)


def _channel_padding(pad: Node, node: Node) -> Node | None:
    op = pad.op
    if not isinstance(op, Pad) or not adds_zeros(op) or any(op.pads[:-1]):
        return None
    if node.residual is not pad.y or not same_type(pad.x, pad.y):
        return None
    return replace(node, residual=pad.x, layers=node.layers + pad.layers)


def _extended(feeder: Node, node: Node) -> Node:
    return replace(feeder, outputs=node.outputs, layers=feeder.layers + node.layers)


def _is_open(feeder: Node, node: Node) -> bool:
    """Whether more can be appended to the feeder, with no change of shape or type."""
    finished = feeder.activation or feeder.post_op or feeder.slope is not None
    return not finished and feeder.y.shape == node.y.shape and same_type(feeder.y, node.y)


def _is_bare_float_product(feeder: Node, node: Node) -> bool:
    return (
        isinstance(feeder.op, Weighted)
        and feeder.op.channel_axis == -1
        and _is_open(feeder, node)
        and not feeder.residual
        and node.y.info.dtype == FLOAT32
    )


def per_channel(value: Value, channels: int) -> Array | None:
    """A constant that varies along the last axis at most, as one number for each channel."""
    if value.is_constant and value.info.size in (1, *value.shape[-1:]):
        return np.broadcast_to(value.real().ravel(), channels)
    return None


def as_scale_and_shift(node: Node, x: Value) -> Affine | None:
    """The two factors per channel, if the node computes ``x * scale + shift``."""
    others = [value for value in node.operands if value is not x]
    if len(others) != len(node.inputs) - 1 or not all(value.is_constant for value in others):
        return None
    constants = [None if value is x else value.real() for value in node.operands]
    affine = node.op.as_affine(constants, x.info.rank)
    return affine and affine.per_channel(node.y.shape, -1)


def _scale_and_shift(feeder: Node, node: Node) -> Node | None:
    if not _is_bare_float_product(feeder, node) or node.activation:
        return None
    factors = as_scale_and_shift(node, feeder.y)
    if not factors or not all(value.is_constant for value in feeder.inputs[1:] if value):
        return None
    scale, shift = factors
    op = feeder.op
    if not np.isfinite(scale).all() or not isinstance(op, Weighted):
        return None
    weights, bias = feeder.operand(1), feeder.inputs[2]
    if (scale != 1).any():
        real = weights.real()
        key = ("scaled", op.filter_axis, scale.tobytes())
        weights = constant(derived(key, [real], lambda: scale_filters(op, real, scale)))
    bias = constant(shift + bias.real().ravel() * scale if bias else shift)
    return replace(_extended(feeder, node), inputs=(feeder.x, weights, bias))


def _residual(feeder: Node, node: Node) -> Node | None:
    if node.op != ElementwiseBinary(Binary.ADD) or not _is_bare_float_product(feeder, node):
        return None
    other = node.operand(1) if node.x is feeder.y else node.x
    if other.shape != node.y.shape or not same_type(other, node.y) or node.activation:
        return None
    return replace(_extended(feeder, node), residual=other)


def _activation(feeder: Node, node: Node) -> Node | None:
    takes_one = isinstance(
        feeder.op, Weighted | BatchMatMul | ElementwiseBinary | BatchNormalization
    )
    if not takes_one or node.inputs[0] is not feeder.y or not _is_open(feeder, node):
        return None
    if isinstance(node.op, Activation):
        # On quantized values, anything but a clamp must see the rounded result.
        exact = node.op.clamp or node.y.info.dtype == FLOAT32
        return replace(_extended(feeder, node), activation=node.op) if exact else None
    if isinstance(node.op, Prelu) and node.y.info.dtype == FLOAT32 and node.y.shape:
        slope = per_channel(node.operand(1), node.y.shape[-1])
        return None if slope is None else replace(_extended(feeder, node), slope=slope)
    return None


def _post_op(feeder: Node, node: Node) -> Node | None:
    op, y = node.op, node.y
    if not isinstance(op, ElementwiseBinary) or op.operation not in (Binary.ADD, Binary.MUL):
        return None
    if not isinstance(feeder.op, Weighted | Activation) or feeder.residual or feeder.post_op:
        return None
    alike = all(value.shape == y.shape and same_type(value, y) for value in node.operands)
    if not alike or y.info.dtype != FLOAT32 or node.has_epilogue:
        return None
    other = node.operand(1) if node.x is feeder.y else node.x
    return replace(_extended(feeder, node), post_op=PostOp(op.operation, other))
