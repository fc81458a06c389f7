"""The bytes of a model: its protobuf, and the weights inside or beside it."""

import filecmp
import math
import mmap
import os
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto, helper, numpy_helper

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.files import destination_of
from atrous.schema.formats.onnx.protos import FOREIGN, dtype_of, subgraphs
from atrous.schema.tensors import Array, format_shape

MAX_PROTOBUF_BYTES = 2**31 - 1
SMALLEST_EXTERNAL = 1024  # shape inference only reads the constants inside the model
_PAGE = 4096  # runtimes map external data into memory if it is aligned


@dataclass(frozen=True)
class Payload:
    """An initializer's raw data, which lives apart from its message so that layers can share it."""

    data: bytes | memoryview
    external: bool = False


def load_model(path: Path) -> tuple[ModelProto, dict[str, Payload]]:
    """The model without its initializers' raw data, and that data by name."""
    if path.stat().st_size > MAX_PROTOBUF_BYTES:
        raise ModelError("it is over 2 GiB, which only a model with external data can be")
    model = ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise ModelError("it is not an ONNX model, or is damaged or cut short") from error
    if not model.HasField("graph"):
        raise ModelError("it is not an ONNX model: it has no graph")
    beside = _ExternalData(path)
    payloads = {}
    for tensor in model.graph.initializer:
        if tensor.data_location == TensorProto.EXTERNAL:
            payloads[tensor.name] = Payload(beside.take(tensor), external=True)
        elif tensor.HasField("raw_data"):
            payloads[tensor.name] = Payload(tensor.raw_data)
            tensor.ClearField("raw_data")
    for tensor in _nested_tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = bytes(beside.take(tensor))
    skeleton = ModelProto()  # a message frees nothing until all of it goes
    skeleton.CopyFrom(model)
    return skeleton, payloads


def save_model(model: ModelProto, payloads: Mapping[str, Payload], path: Path) -> list[str]:
    """Fill in the initializers and write the model. Returns notes for the user."""
    inside = sum(len(each.data) + 16 for each in payloads.values() if not each.external)
    too_large = model.ByteSize() + inside > MAX_PROTOBUF_BYTES
    outside = []
    for tensor in model.graph.initializer:
        if payload := payloads.get(tensor.name):
            if payload.external or (too_large and len(payload.data) >= SMALLEST_EXTERNAL):
                outside.append((tensor, payload.data))
            else:
                tensor.raw_data = bytes(payload.data)
    destination = destination_of(path)
    old = _data_files_of(destination)
    used = _write_external(outside, path, old) if outside else None
    path.write_bytes(model.SerializeToString())
    notes = [f"The weights are in {used}: keep it beside the model."] if used else []
    passed_over = {_usual_data_file(path)} if used else set()
    left = sorted(
        each for each in (old | passed_over) - {used} if os.path.lexists(destination.parent / each)
    )
    if left:
        notes.append(
            f"Left in place, since another model may read it: {', '.join(left)}. "
            f"{path.name} does not need it."
        )
    return notes


def decode(tensor: TensorProto, payload: Payload | None = None) -> Array:
    """A tensor's values. Those of a type that no layer could use are left out."""
    shape, dtype = tuple(tensor.dims), dtype_of(tensor.data_type)
    if (
        len(shape) > limits.MAX_RANK
        or min(shape, default=0) < 0
        or math.prod(filter(None, shape)) > limits.MAX_TENSOR_ELEMENTS
    ):
        raise ModelError(f"tensor '{tensor.name}' has the impossible shape {format_shape(shape)}")
    try:
        if payload and dtype != FOREIGN:
            return np.frombuffer(payload.data, dtype).reshape(shape)
        if dtype != FOREIGN:
            return numpy_helper.to_array(tensor)
        if tensor.data_type in (TensorProto.INT4, TensorProto.UINT4):
            if payload:
                tensor = helper.make_tensor("", tensor.data_type, shape, bytes(payload.data), True)
            return numpy_helper.to_array(tensor)
    except (ValueError, TypeError) as error:
        raise ModelError(
            f"the data of tensor '{tensor.name}' does not fit its shape {format_shape(shape)}"
        ) from error
    return np.broadcast_to(np.empty((), FOREIGN), shape)


def _nested_tensors(model: ModelProto) -> Iterator[TensorProto]:
    outer = [*model.graph.node, *(node for each in model.functions for node in each.node)]
    graphs = [graph for node in outer for graph in subgraphs(node)]
    for graph in graphs:
        yield from graph.initializer
    for graph in (model.graph, *graphs):
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in (*outer, *(inner for graph in graphs for inner in graph.node)):
        for attribute in node.attribute:
            yield from (attribute.t,) if attribute.HasField("t") else attribute.tensors


class _ExternalData:
    """Files in the model's own folder. Each is read once, however many tensors point into it."""

    def __init__(self, model: Path) -> None:
        self._folder = model.parent.resolve()
        # In a download cache, the model and its data are both links into one other folder.
        self._real_folder = model.resolve().parent
        self._files: dict[Path, memoryview] = {}

    def take(self, tensor: TensorProto) -> memoryview:
        """The tensor's bytes. It no longer points at them afterwards."""
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        data = self._read(location, f"the data of tensor '{tensor.name}' is in '{location}', which")
        try:
            start = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or _expected_bytes(tensor, len(data) - start)
        except ValueError:
            raise ModelError(f"tensor '{tensor.name}' has a damaged offset or length") from None
        if not 0 <= start <= start + length <= len(data):
            raise ModelError(
                f"its external data file '{location}' is cut short: it has {len(data):,} bytes, "
                f"and tensor '{tensor.name}' ends at {start + length:,}"
            )
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        return data[start : start + length]

    def _read(self, location: str, workload: str) -> memoryview:
        try:
            path = (self._folder / location).resolve()
        except (ValueError, RuntimeError):
            raise ModelError(f"{workload} is no file name") from None
        if not path.is_relative_to(self._folder) and path.parent != self._real_folder:
            raise ModelError(f"{workload} is outside the model's own folder")
        if path not in self._files:
            if not path.is_file():
                raise ModelError(f"{workload} is missing: external data must be beside the model")
            self._files[path] = memoryview(path.read_bytes())
        if bytes(self._files[path][:23]) == b"version https://git-lfs":
            raise ModelError(f"{workload} is a Git LFS pointer: run `git lfs pull`")
        return self._files[path]


def _expected_bytes(tensor: TensorProto, remaining: int) -> int:
    dtype = dtype_of(tensor.data_type)
    return remaining if dtype == FOREIGN else math.prod(tensor.dims) * dtype.itemsize


def _data_files_of(path: Path) -> set[str]:
    """The locations of a model's external data; none if there is no readable model."""
    if not path.is_file():
        return set()
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data.find(b"\x08location") < 0:  # spares parsing a model that holds its weights
                return set()
            model = ModelProto.FromString(data[:])
    except (OSError, ValueError, DecodeError):
        return set()
    tensors = (*model.graph.initializer, *_nested_tensors(model))
    entries = (entry for tensor in tensors for entry in tensor.external_data)
    return {str(entry.value) for entry in entries if entry.key == "location"}


def _usual_data_file(model: Path) -> str:
    return f"{model.name}.data"


def _write_external(
    tensors: list[tuple[TensorProto, bytes | memoryview]], model: Path, old: set[str]
) -> str:
    """Write the data beside the model, point the tensors at it, and return its file's name."""
    written, offsets = model.with_name(f"{model.name}.{secrets.token_hex(4)}.data"), []
    with written.open("wb") as file:
        for _, data in tensors:
            file.write(bytes(-file.tell() % (_PAGE if len(data) >= 16 * _PAGE else 64)))
            offsets.append(file.tell())
            file.write(data)
    name = _name_for(written, destination_of(model), old)
    written.replace(model.with_name(name))
    for (tensor, data), offset in zip(tensors, offsets, strict=True):
        tensor.data_location = TensorProto.EXTERNAL
        for key, value in {"location": name, "offset": offset, "length": len(data)}.items():
            tensor.external_data.add(key=key, value=str(value))
    return name


def _name_for(written: Path, destination: Path, old: set[str]) -> str:
    """A name under which the data changes nothing that any model reads.

    The replaced model's file serves if it has the same bytes. Else the usual name does, unless it
    is taken or may have been: a backup would then find other weights under it.
    """
    for name in sorted(old):
        path = destination.parent / name
        is_beside = path.name == name and os.access(path, os.R_OK) and not path.is_symlink()
        if is_beside and name != destination.name and filecmp.cmp(written, path, shallow=False):
            return name
    usual = _usual_data_file(destination)
    return written.name if old or os.path.lexists(destination.with_name(usual)) else usual
