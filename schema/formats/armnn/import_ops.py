"""Import of one record: the operation that it stands for, and the types of its outputs."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace

from atrous.schema.errors import ModelError
from atrous.schema.formats.armnn.container import Contents
from atrous.schema.formats.armnn.operators import BY_KIND, UnsupportedOperatorError
from atrous.schema.formats.armnn.records import NO_ARITHMETIC, Record
from atrous.schema.formats.armnn.tensors import (
    SOFTMAX_QUANTIZATION,
    UNKNOWN,
    StoredType,
    read_type,
    stored_shape,
)
from atrous.schema.formats.flatbuffer.schema import Values
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.joining import Concat, Pad, Splitter
from atrous.schema.layers.operation import Operation, with_size
from atrous.schema.layers.shapes import Fill
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.passes.decompose.movement import part_origins
from atrous.schema.tensors import INT32, UINT8, Dimensions, Quantization, Symbol, TensorInfo


def import_op(record: Record, contents: Contents) -> Operation:
    """The operation of a record. It is Opaque if no layer type expresses it."""
    if not record.known:
        reason = "it is newer than Atrous's schema"
        return Opaque(record.kind, _results(record), writable=False, reason=reason)
    if record.kind in NO_ARITHMETIC:
        return Opaque(record.kind, _results(record), reason="it has no arithmetic of its own")
    try:
        return _known_op(record, contents)
    except UnsupportedOperatorError as error:
        return Opaque(record.kind, _results(record), reason=str(error))


def output_type(record: Record, info: Values, contents: Contents) -> StoredType:
    """The type that Arm NN gives an output, which is not always the one that the file states."""
    stored = read_type(info, is_bias=record.index in contents.biases)
    if record.kind == "Reshape" and (given := contents.input_info(record, 0)):
        return read_type(given)._replace(info=info)
    if record.kind == "Softmax" and stored.dtype == UINT8:
        return stored._replace(quantization=SOFTMAX_QUANTIZATION)
    if stored.dtype == INT32 and record.kind != "Input":  # it computes only plain integers
        return stored._replace(quantization=None)
    return stored


def only_output(record: Record) -> Values:
    """The TensorInfo table of a record that must have one output."""
    if len(record.outputs) != 1:
        raise ModelError(f"it has {len(record.outputs)} outputs, but should have 1")
    return record.outputs[0]


def _known_op(record: Record, contents: Contents) -> Operation:
    descriptor = record.descriptor
    match record.kind:
        case "Input":
            return Input(_input_shape(record), descriptor["id"])
        case "Output":
            return Output(descriptor["id"])
        case "Constant":
            if "input" not in record.tensors:
                raise ModelError("its values are missing")
            return Constant(record.tensors["input"].value)
        case "Concat" | "Merger":
            return _concat(descriptor)
        case "Splitter":
            whole = contents.input_info(record, 0)
            return _splitter(descriptor, stored_shape(whole) if whole else None)
        case "Cast" if _has_scales(record, contents):
            return StoredCast()
        case "ReverseV2" if contents.source_kind(record, 1) == "Input":
            raise UnsupportedOperatorError("its axes are only known at run time")
    op = _from_descriptor(record.kind, tuple(descriptor.items()))
    if isinstance(op, Fill):
        return replace(op, shape=stored_shape(only_output(record)) or ())
    if isinstance(op, Pad) and (grid := read_type(only_output(record)).quantization):
        return replace(op, value=(op.value - grid.zero_point) * grid.scale)
    return op


@functools.lru_cache(256)  # a network repeats a few descriptors many times
def _from_descriptor(kind: str, descriptor: tuple[tuple[str, object], ...]) -> Operation:
    return BY_KIND[kind].read(dict(descriptor))


def _has_scales(record: Record, contents: Contents) -> bool:
    given = contents.input_info(record, 0)
    scaled = given and read_type(given).quantization not in (None, Quantization.per_tensor(1))
    return bool(scaled or output_type(record, only_output(record), contents).quantization)


def _input_shape(record: Record) -> Dimensions:
    info = only_output(record)
    if (shape := stored_shape(info)) is not None:
        return shape
    sizes, known = info["dimensions"] or (), info["dimensionSpecificity"] or ()
    if info["dimensionality"] == UNKNOWN or len(sizes) != len(known):
        raise ModelError("the file does not give its shape")
    return tuple(
        size if is_known else Symbol(f"input{record.descriptor['id']}_{axis}" if axis else "batch")
        for axis, (size, is_known) in enumerate(zip(sizes, known, strict=True))
    )


def _results(record: Record) -> tuple[TensorInfo | None, ...]:
    return tuple(
        None if (shape := stored_shape(info)) is None else TensorInfo(shape, *read_type(info)[1:])
        for info in record.outputs
    )


def _concat(descriptor: Values) -> Operation:
    """A Concat or ViewConcat. The stored axis may be wrong, so the origins decide."""
    origins = _vectors(descriptor["viewOrigins"])
    axis = _common_axis(origins, descriptor["concatAxis"])
    return ViewConcat(_flat(origins)) if axis is None else Concat(axis)


def _splitter(descriptor: Values, whole: Dimensions | None) -> Operation:
    origins = _vectors(descriptor["origins"] and descriptor["origins"]["viewOrigins"])
    sizes = _vectors(descriptor["viewSizes"])
    axis = _common_axis(origins, 0)
    if axis is not None and whole and all(len(each) == len(whole) for each in (*sizes, *origins)):
        lengths = tuple(size[axis] for size in sizes)
        pieces = [with_size(whole, axis, length) for length in lengths]
        in_a_row = origins == part_origins(Splitter(axis), pieces)
        if sizes == pieces and in_a_row and sum(lengths) == whole[axis]:
            # Equal parts follow a change of the input's size.
            return Splitter(axis, () if len(set(lengths)) == 1 else lengths, len(lengths))
    return ViewSplitter(_flat(origins), _flat(sizes))


def _vectors(tables: Sequence[Values] | None) -> list[Dimensions]:
    if not tables or not all(each["data"] for each in tables):
        raise ModelError("its views are missing")
    return [each["data"] for each in tables]


def _flat(vectors: Sequence[Dimensions]) -> Dimensions:
    return tuple(itertools.chain(*vectors))


def _common_axis(origins: Sequence[Dimensions], stated: int) -> int | None:
    """The one axis along which the origins rise from 0, if there is one."""
    if any(origins[0]) or len(set(map(len, origins))) > 1:
        return None
    if len(origins) == 1:
        return stated if stated < len(origins[0]) else 0
    columns = list(zip(*origins, strict=True))
    axis, *others = [axis for axis, column in enumerate(columns) if any(column)] or [0]
    rising = all(low < high for low, high in itertools.pairwise(columns[axis]))
    return axis if rising and not others else None
