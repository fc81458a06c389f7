"""The operators that move, join, cut or make up data."""

from dataclasses import replace

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.import_context import ImportContext, imports, require
from atrous.schema.formats.tflite.operators import (
    RANDOM,
)
from atrous.schema.formats.tflite.records import UnsupportedError
from atrous.schema.ir.graph import Tensor
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.elementwise import Comparison, Select
from atrous.schema.layers.indexing import (
    BatchGather,
    Gather,
    Scatter,
    ScatterNd,
    Slice,
    StridedSlice,
)
from atrous.schema.layers.joining import Concat, Pad, PadMode, Splitter, Stack
from atrous.schema.layers.random import Multinomial, Random
from atrous.schema.layers.reshaping import ExpandDims, Reshape, ReverseV2, Squeeze, Transpose
from atrous.schema.layers.scans import ReverseSequence
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape, Tile
from atrous.schema.tensors import INT32

_MAX_ONE_HOT_DEPTH = 2**22


@imports("RESHAPE")
def _reshape(context: ImportContext) -> None:
    if context.has(1) and len(context.shape(1)) == 1 and context.declared(1).dtype == INT32:
        context.result(*context.parameters(Reshape(), shape=1))
    elif context.has(1) and context.options.newShape is None and context.value(1) is None:
        context.result(Reshape(), context.port(0), context.port(1))
    else:
        shape = records.numbers(context.options.newShape)
        context.result(
            Reshape(() if shape == (0,) else shape), context.port(0)
        )  # [0] once meant a scalar


@imports("SQUEEZE")
def _squeeze(context: ImportContext) -> None:
    context.result(Squeeze(records.numbers(context.options.squeezeDims)), context.port(0))


_WITH_PARAMETERS = {
    "BROADCAST_TO": (BroadcastTo(), {"shape": 1}),
    "EXPAND_DIMS": (ExpandDims(), {"axes": 1}),
    "PAD": (Pad(), {"pads": 1}),
    "RANGE": (Range(), {"start": 0, "limit": 1, "delta": 2}),
    "REVERSE_V2": (ReverseV2(), {"axes": 1}),
    "SLICE": (Slice(), {"begin": 1, "size": 2}),
    "TILE": (Tile(), {"multiples": 1}),
}


@imports(*_WITH_PARAMETERS)
def _with_parameters(context: ImportContext) -> None:
    op, positions = _WITH_PARAMETERS[context.kind]
    context.result(*context.parameters(op, **positions))


@imports("TRANSPOSE")
def _transpose(context: ImportContext) -> None:
    axes = context.integers(1)
    context.result(
        Transpose(tuple(axis + len(axes) if axis < 0 else axis for axis in axes)), context.port(0)
    )


@imports("PADV2")
def _pad_with_value(context: ImportContext) -> None:
    context.result(
        *context.parameters(Pad(value=context.real(2) if context.has(2) else 0.0), pads=1)
    )


@imports("MIRROR_PAD")
def _mirror_pad(context: ImportContext) -> None:
    reflects = context.options.mode == schema.MirrorPadMode.REFLECT
    context.result(
        *context.parameters(Pad(mode=PadMode.REFLECT if reflects else PadMode.SYMMETRIC), pads=1)
    )


@imports("STRIDED_SLICE")
def _strided_slice(context: ImportContext) -> None:
    options = context.options
    require(not options.offset, "its ends are offsets")
    op = StridedSlice(
        begin_mask=options.beginMask,
        end_mask=options.endMask,
        shrink_axis_mask=options.shrinkAxisMask,
        ellipsis_mask=options.ellipsisMask,
        new_axis_mask=options.newAxisMask,
    )
    context.result(*context.parameters(op, begin=1, end=2, stride=3))


@imports("CONCATENATION")
def _concatenation(context: ImportContext) -> None:
    context.result(Concat(context.options.axis), *context.ports())


@imports("PACK")
def _pack(context: ImportContext) -> None:
    context.result(Stack(context.options.axis), *context.ports())


@imports("SPLIT")
def _split(context: ImportContext) -> None:
    count = len(context.outputs)
    context.result(Splitter(context.integers(0, 1)[0], parts=count), context.port(1), count=count)


@imports("SPLIT_V")
def _split_by_sizes(context: ImportContext) -> None:
    op = Splitter(context.integers(2, 1)[0], parts=len(context.outputs))
    context.result(*context.parameters(op, sizes=1), count=len(context.outputs))


@imports("UNPACK")
def _unpack(context: ImportContext) -> None:
    axis, count = context.options.axis, len(context.outputs)
    pieces = context.add_several(
        Splitter(axis, parts=count), context.port(0), outputs=(Tensor(),) * count
    )
    for piece in pieces.ports:
        context.result(Squeeze((axis,)), piece)


@imports("GATHER")
def _gather(context: ImportContext) -> None:
    axis, batch_dims = context.options.axis, context.options.batchDims
    op = BatchGather(axis, batch_dims) if batch_dims else Gather(axis)
    context.result(op, context.port(0), context.port(1))


@imports("EMBEDDING_LOOKUP")
def _embedding_lookup(context: ImportContext) -> None:
    context.result(Gather(0), context.port(1), context.port(0))


@imports("SCATTER_ND")
def _scatter(context: ImportContext) -> None:
    zeros = context.add(
        *context.parameters(Fill(), shape=2), tensor=replace(context.declared(1), name="")
    )
    context.result(ScatterNd(Scatter.ADD), zeros, context.port(0), context.port(1))


@imports("FILL")
def _fill(context: ImportContext) -> None:
    if context.value(1) is not None:
        context.result(*context.parameters(Fill(value=context.real(1)), shape=0))
    else:
        context.result(BroadcastTo(), context.port(1), context.port(0))


@imports("ZEROS_LIKE")
def _zeros_like(context: ImportContext) -> None:
    context.result(Fill(), context.add(Shape(), context.port(0)))


@imports("ONE_HOT")
def _one_hot(context: ImportContext) -> None:
    (depth,), rank, axis = context.integers(1, 1), len(context.shape(0)), context.options.axis
    require(0 <= depth <= _MAX_ONE_HOT_DEPTH and -1 <= axis <= rank, "its depth or axis is odd")
    axis %= rank + 1
    classes = np.arange(depth, dtype=context.declared(0).dtype).reshape(depth, *[1] * (rank - axis))
    hot = context.add(
        Comparison(), context.add(ExpandDims((axis,)), context.port(0)), context.constant(classes)
    )
    context.result(Select(), hot, context.port(2), context.port(3))


@imports("REVERSE_SEQUENCE")
def _reverse_sequence(context: ImportContext) -> None:
    op = ReverseSequence(context.options.seqDim, context.options.batchDim)
    context.result(op, context.port(0), context.port(1))


@imports(*RANDOM, "MULTINOMIAL")
def _random(context: ImportContext) -> None:
    seed = float(context.options.seed or context.options.seed2)
    if context.kind in RANDOM:
        context.result(Random(seed, RANDOM[context.kind]), None, context.port(0))
    else:
        context.result(Multinomial(seed), context.port(0), context.port(1))


@imports("DENSIFY")
def _densify(context: ImportContext) -> None:
    value = context.value(0)
    if value is None:
        raise UnsupportedError("its input is not a constant")
    context.result(Constant(value))
