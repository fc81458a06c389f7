"""Dynamic quantization: the 8-bit kernels, with zero points and scales that the run computes."""

import itertools
from dataclasses import replace

import numpy as np

from atrous.engine.backends.cpu.kernels import address, bytewise, dense
from atrous.engine.backends.cpu.kernels.bytewise import Rounding
from atrous.engine.backends.cpu.kernels.scalars import Rule
from atrous.engine.backends.cpu.lowering import elementwise, scalars, weights
from atrous.engine.backends.cpu.lowering.codes import bounds, codec, is_float
from atrous.engine.backends.cpu.lowering.dense import Convolution, taps_of
from atrous.engine.backends.cpu.lowering.images import Geometry
from atrous.engine.backends.cpu.lowering.views import View, copy_tasks
from atrous.engine.backends.cpu.schedule import Schedule, Task
from atrous.engine.planner import Node, Value
from atrous.engine.planner.integers import ComputedQuantize, IntegerProduct
from atrous.engine.planner.nodes import constant
from atrous.schema.layers.convolution import Convolution2d, DepthwiseConvolution2d
from atrous.schema.tensors import INT32, Quantization, TensorInfo


def supports(node: Node) -> bool:
    if not isinstance(node, IntegerProduct):
        return isinstance(node, ComputedQuantize)
    if isinstance(node.op, DepthwiseConvolution2d):
        return False
    known = not node.activation or elementwise.formula_of(node.activation) is not None
    return known and weights.has_usable_types(_as_static(node))


def lower(schedule: Schedule, node: Node) -> None:
    if isinstance(node, ComputedQuantize):
        _quantize(schedule, node)
        return
    geometry = Geometry.of(node)
    node = replace(node, inputs=(_as_codes(node.x), *node.inputs[1:]))
    taps = taps_of(geometry, geometry.source(schedule, node.x))
    target = geometry.target(schedule, node.y)
    schedule.stage(_Product(schedule, node, taps, target, geometry.pixels).tasks())


def _as_codes(x: Value) -> Value:
    """Plain bytes as quantized ones, whose zero point is 0."""
    return Value(TensorInfo(x.shape, x.info.dtype, Quantization.per_tensor(1)), view_of=x)


def _as_static(node: Node) -> Node:
    """The same sums from an ordinary 8-bit layer, if the zero point were 0."""
    x = _as_codes(node.x)
    return Node(node.op, (x, node.operand(1), None), (Value(x.info.with_shape(node.y.shape)),), ())


class _Product(Convolution):
    """A first stage turns the zero point and the scale into the tables that the kernel reads."""

    def numbers(self, selection: weights.Selection) -> dict[str, int]:
        schedule, node, width = self.schedule, self.node, self.tile.width
        packed = weights.integer_panels(_as_static(node), self.groups, width, selection)
        zero = node.inputs[3] or constant(np.zeros((), node.x.info.dtype))
        zero = zero.reshaped(())
        starts, shift = (Value(TensorInfo(packed.start.shape, INT32)) for _ in range(2))
        padding = Value(zero.info.with_shape((max(node.x.shape[-1], self.steps * 4),)))
        tasks = [
            *scalars.tasks(schedule, Rule.MUL, shift, constant(packed.totals), zero),
            *scalars.tasks(schedule, Rule.SUB, starts, constant(packed.start), shift),
        ]
        if padded := isinstance(node.op, Convolution2d):
            tasks += scalars.tasks(schedule, Rule.IDENTITY, padding, zero)
        scales = Value(TensorInfo(packed.start.shape))
        schedule.stage([list(itertools.chain(*tasks, *self._spreading(scales)))])
        bias = weights.per_filter(weights.real_bias(node), self.groups, width)
        return {
            "multiply": address(dense.multiply, *self.tile, True, True),
            "weights": schedule.share(packed.panels),
            "bias": schedule.address(starts),
            "scale": schedule.address(scales),
            "shift": schedule.hold(bias),
            "weight_offset": packed.offset,
            "quantized": 1,
            "source_flip": codec(node.x.info).flip,
            "keeps_sums": not is_float(node.y),
        } | ({"padding": schedule.address(padding)} if padded else {})

    def _spreading(self, scales: Value) -> list[Task]:
        given = self.node.inputs[4] or constant(np.ones((), np.float32))
        shape = (self.groups, self.channels) if given.info.size > 1 else ()
        target = View.of(self.schedule, scales).cut(1, slice(self.channels))
        source = View.dense(self.schedule.address(given), shape, 4)
        return copy_tasks(self.schedule, target, source.broadcast(target.shape))


def _quantize(schedule: Schedule, node: Node) -> None:
    source, scale, zero, target = map(schedule.address, (*node.operands, node.y))
    limits = bounds(node.y.info, node.activation)

    def part(first: int, last: int) -> Rounding:
        return Rounding(last - first, target + first, source + first * 4, scale, zero, *limits)

    schedule.spread(address(bytewise.quantize), part, node.y.info.size, node.y.info.size, 64)
