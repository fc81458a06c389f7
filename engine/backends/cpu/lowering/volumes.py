"""3-D convolutions of floats, as 2-D ones whose kernel has the rows of all its planes."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from atrous.engine.backends.cpu.lowering import dense, depthwise, elementwise
from atrous.engine.backends.cpu.lowering.codes import is_float
from atrous.engine.backends.cpu.lowering.images import OUTSIDE, Geometry, Image
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node, Value
from atrous.engine.planner.nodes import constant
from atrous.engine.planner.weight_cache import derived
from atrous.schema.layers.convolution import Convolution2d, Convolution3d, DepthwiseConvolution2d
from atrous.schema.layers.geometry import Layout3d, Window
from atrous.schema.tensors import Array

OPERATIONS = (Convolution3d,)


@dataclass(frozen=True)
class _Volume(Geometry):
    """A geometry whose batch is the planes of the output."""

    planes: Array  # numbers [output plane, kernel plane]; negative in the padding
    input_planes: int

    def input_rows(self) -> Array:
        height, planes = self.window.image[0], self.planes[:, None, :, None]
        rows = self.window.positions(0)[:, None]
        is_inside = (planes >= 0) & (rows >= 0) & (rows < height)
        return np.where(is_inside, planes * height + rows, OUTSIDE).reshape(self.rows, -1)

    def source(self, schedule: Schedule, x: Value) -> Image:
        return Geometry.source(replace(self, batch=self.input_planes), schedule, x)


def supports(node: Node) -> bool:
    op = node.op
    assert isinstance(op, Convolution3d)
    return (
        op.layout is Layout3d.NDHWC
        and is_float(node.x)
        and is_float(node.y)
        and all(value.is_constant for value in node.inputs[1:] if value)
        and not (node.residual and op.groups > 1)
        and not (node.activation and elementwise.formula_of(node.activation) is None)
    )


def lower(schedule: Schedule, node: Node) -> None:
    op, weights = node.op, node.operand(1).real()
    assert isinstance(op, Convolution3d)
    geometry = _geometry(op, node)
    stacked = (-1, *weights.shape[2:])  # rows, columns, inputs, outputs
    is_depthwise = op.groups == geometry.inputs > 1
    order = (2, 0, 1, 3) if is_depthwise else (3, 0, 1, 2)
    kernel = derived(
        ("planar", order), [weights], lambda: weights.reshape(stacked).transpose(order).copy()
    )
    inputs = node.x, constant(kernel), node.inputs[2]
    if is_depthwise:
        depthwise.lower(
            schedule, replace(node, op=DepthwiseConvolution2d(), inputs=inputs), geometry
        )
    else:
        dense.lower(
            schedule, replace(node, op=Convolution2d(groups=op.groups), inputs=inputs), geometry
        )


def _geometry(op: Convolution3d, node: Node) -> _Volume:
    batch, depth, *_, channels = node.x.shape
    window = op.window(node.x.shape, node.operand(1).shape)
    planar = Window(*(sizes[1:] for sizes in astuple(window)))
    one_plane = Geometry(batch, planar, channels, node.y.shape[-1], op.groups)
    planes = one_plane.row_numbers(window.positions(0), depth).clip(-1)
    return _Volume(
        len(planes), planar, channels, one_plane.outputs, op.groups, planes, batch * depth
    )
