"""Operators that pick elements by their values, or by computed positions."""

import math

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.operators import GRID_MODES, SCATTERS
from atrous.schema.ir.graph import Port, Tensor
from atrous.schema.layers.data_dependent import Compress, NonZero, Unique
from atrous.schema.layers.indexing import ScatterElements
from atrous.schema.layers.reduction import Extreme
from atrous.schema.layers.sampling import GridSample, Outside, RoiAlign
from atrous.schema.layers.scans import ReverseSequence
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.suppression import NonMaxSuppression
from atrous.schema.tensors import INT64

_STAND_IN = 16  # for a size that depends on data, while the nodes behind it are imported


@imports("TopK")
def _top_k(node: ImportContext) -> list[Port]:
    k = int(node.scalar(1, node.integer("k", 1)))
    function = Extreme.MAX if node.flag("largest", True) else Extreme.MIN
    op = TopK(k, node.integer("axis", -1), function)
    return node.add_layer(op, (node.input(), node.optional(1)), (Tensor(), Tensor("", INT64))).ports


@imports("NonMaxSuppression")
def _suppress(node: ImportContext) -> Port:
    limits = int(node.scalar(2, 0)), node.scalar(3, 0.0), node.scalar(4, -math.inf)
    op = NonMaxSuppression(*limits, node.flag("center_point_box"), stand_in=_STAND_IN)
    return node.add(op, *map(node.optional, range(5)))


@imports("NonZero")
def _non_zero(node: ImportContext) -> Port:
    return node.add(NonZero(stand_in=_STAND_IN), node.input())


@imports("Compress")
def _compress(node: ImportContext) -> Port:
    op = Compress(node.integer("axis", 0), not node.states("axis"), stand_in=_STAND_IN)
    return node.add(op, node.input(0), node.input(1))


@imports("Unique")
def _unique(node: ImportContext) -> list[Port]:
    settings = node.integer("axis", 0), not node.states("axis"), node.flag("sorted", True)
    op = Unique(*settings, stand_in=_STAND_IN)
    return node.add_layer(op, [node.input()], (Tensor(),) * op.output_count).ports


@imports("ScatterElements", "Scatter")
def _scatter(node: ImportContext) -> Port:
    op = ScatterElements(node.integer("axis", 0), node.choice("reduction", "none", SCATTERS))
    return node.add(op, *map(node.input, range(3)))


@imports("ReverseSequence")
def _reverse(node: ImportContext) -> Port:
    op = ReverseSequence(node.integer("time_axis", 0), node.integer("batch_axis", 1))
    return node.add(op, node.input(0), node.input(1))


@imports("GridSample", "com.microsoft.GridSample")
def _grid_sample(node: ImportContext) -> Port:
    method = node.choice("mode", "linear", GRID_MODES)
    outside = node.choice("padding_mode", "zeros", {each.value: each for each in Outside})
    op = GridSample(method, outside, node.flag("align_corners"))
    return node.add(op, node.input(0), node.input(1))


@imports("RoiAlign")
def _roi_align(node: ImportContext) -> Port:
    shifts = {"half_pixel": True, "output_half_pixel": False}
    usual = "half_pixel" if node.opset >= 16 else "output_half_pixel"
    op = RoiAlign(
        (node.integer("output_height", 1), node.integer("output_width", 1)),
        node.integer("sampling_ratio", 0),
        node.number("spatial_scale", 1.0),
        half_pixel=node.choice("coordinate_transformation_mode", usual, shifts),
        largest=node.choice("mode", "avg", {"avg": False, "max": True}),
    )
    return node.add(op, *map(node.input, range(3)))
