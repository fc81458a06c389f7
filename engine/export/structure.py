"""Reading a written file back, and checking it without running it."""

from collections import Counter
from pathlib import Path

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats import format_of, load, signature_in
from atrous.schema.ir.dynamic_dims import dynamic_dims
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.boundary import Opaque, Output
from atrous.schema.tensors import FLOAT32, INT32, INT64, DType, format_shape

# Arm NN has no 64-bit inputs or outputs, and its writer says that it narrows them.
_ARMNN_NARROWS: set[tuple[DType | None, DType | None]] = {
    (INT64, INT32),
    (np.dtype(np.float64), FLOAT32),
}


def read_back(network: Network, staged: Path) -> Network:
    """The written file's network; ModelError unless it has the same interface and opaque layers."""
    try:
        written = load(staged, signature_in(staged, network))
        written.require_valid()
    except ModelError as error:
        raise ModelError(f"the written file is faulty: {error.fault}") from error
    is_armnn = format_of(staged) == "armnn"
    if is_armnn:
        written = _with_outputs_by_binding(written, network)
    if _opaque_kinds(written) != _opaque_kinds(network):
        raise ModelError("the written file does not have the network's opaque layers")
    is_dynamic = bool(dynamic_dims(network))
    for kind, ours, theirs in (
        ("input", network.inputs, written.inputs),
        ("output", network.outputs, written.outputs),
    ):
        if len(ours) != len(theirs):
            raise ModelError(f"the written file has {len(theirs)} {kind}s, not {len(ours)}")
        for our, their in zip(ours, theirs, strict=True):
            if not _is_alike(our, their, is_dynamic, is_armnn):
                raise ModelError(
                    f"in the written file, {kind} '{our.name}' is {_type(their)}, not {_type(our)}"
                )
    return written


def _with_outputs_by_binding(written: Network, network: Network) -> Network:
    """Arm NN knows outputs by binding id, and 20.08 needs some of them listed first."""
    places = {binding.binding_id: place for place, binding in enumerate(network.outputs)}
    outputs = sorted(written.outputs, key=lambda binding: places.get(binding.binding_id, -1))
    others = (layer for layer in written.layers.values() if not isinstance(layer.op, Output))
    return Network.of((*others, *(written[each.layer] for each in outputs)), written.source)


def _opaque_kinds(network: Network) -> Counter[str]:
    return Counter(layer.op.kind for layer in network.order if isinstance(layer.op, Opaque))


def _is_alike(ours: Binding, theirs: Binding, is_dynamic: bool, is_armnn: bool) -> bool:
    if ours.shape is None or theirs.shape is None:
        return True
    # A file does not hold the values that stand in for dynamic sizes, and may lack scalars.
    shapes = ours.shape or (1,), theirs.shape or (1,)
    fits = len(shapes[0]) == len(shapes[1]) if is_dynamic else shapes[0] == shapes[1]
    narrowed = is_armnn and (ours.dtype, theirs.dtype) in _ARMNN_NARROWS
    return fits and (ours.dtype == theirs.dtype or narrowed)


def _type(binding: Binding) -> str:
    return f"{format_shape(binding.shape or ())} {binding.dtype}"
