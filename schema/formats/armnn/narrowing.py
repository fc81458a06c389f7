"""Narrowing: int64 and float64 tensors become int32 and float32, in which Arm NN computes."""

from dataclasses import replace

import numpy as np

from atrous.schema.formats.armnn.records import NEW
from atrous.schema.formats.armnn.tensors import MAX_RANK
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Opaque, Output
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.passes.legalization import Legalization
from atrous.schema.tensors import FLOAT32, INT32, INT64, DType

_NARROWER = {INT64: INT32, np.dtype(np.float64): FLOAT32}


def narrow(legal: Legalization, release: str) -> list[LayerId]:
    """Narrow every tensor, note the inputs and outputs, and return the constants that it clips."""
    network, builder, clipped = legal.network, Builder(legal.network), []
    for port, info in network.analysis.tensors.items():
        layer = builder[port.layer]
        if info.dtype not in _NARROWER or isinstance(layer.op, Opaque):
            continue
        readers = builder.readers(port)
        outputs = [use for use in readers if isinstance(builder[use.layer].op, Output)]
        if outputs and release == NEW and _can_give_int64(network, layer):
            if outputs == readers:
                continue
            wide = builder.add(layer.op, *layer.inputs, name=layer.name, tensor=layer.outputs[0])
            for use in outputs:
                builder.connect(use, wide)
        dtype = _NARROWER[info.dtype]
        if isinstance(layer.op, Constant):
            wanted, bounds = layer.op.value, np.iinfo(dtype) if dtype == INT32 else np.finfo(dtype)
            value = wanted.clip(bounds.min, bounds.max)
            clipped += [layer.id] if (np.isfinite(wanted) & (value != wanted)).any() else []
            layer = replace(layer, op=replace(layer.op, value=np.asarray(value, dtype)))
        builder.put(_with_type(layer, port.output, dtype))
    legal.network = builder.finish()
    legal.refuse_errors("in 32 bits")
    _note_bindings(legal, network)
    return clipped


def _can_give_int64(network: Network, layer: Layer) -> bool:
    """Whether the layer is an ArgMinMax that needs no Reshape after it, which has no int64."""
    x = network.info(layer.input(0))
    return bool(isinstance(layer.op, ArgMinMax) and x and x.rank + layer.op.keep_dims <= MAX_RANK)


def _with_type(layer: Layer, output: int, dtype: DType) -> Layer:
    outputs = list(layer.outputs)
    outputs[output] = replace(outputs[output], dtype=dtype)
    return replace(layer, outputs=tuple(outputs))


def _note_bindings(legal: Legalization, wide: Network) -> None:
    narrowed = legal.network
    for was, now in zip(
        wide.inputs + wide.outputs, narrowed.inputs + narrowed.outputs, strict=True
    ):
        if now.dtype is not None and now.dtype != was.dtype:
            legal.notes.append(
                f"Arm NN computes in 32 bits, so {legal.label(now.layer)} is {now.dtype}, "
                f"not {was.dtype}."
            )
