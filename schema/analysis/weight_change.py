"""How far a constant tensor moved between two networks, in real values."""

import math

import numpy as np

from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.tensors import Array, TensorInfo

# A constant, and then the types that it is converted to before it is read.
Weights = tuple[TensorInfo, ...]
_ROUNDING = 1e-6  # of a scale in float32


def weights_at(network: Network, port: Port | None) -> Weights:
    """The constant that a port gives, through any conversions; empty if it is computed."""
    chain: list[TensorInfo] = []
    while port and (info := network.info(port)):
        chain.insert(0, info)
        source = network[port.layer]
        if not isinstance(source.op, Dequantize | Quantize):
            return tuple(chain) if info.value is not None else ()
        port = source.input(0)
    return ()


def relative_change(old: Weights, new: Weights) -> float:
    """The RMS of the change over the RMS of the old values, of which there must be as many.

    A side that is empty counts as zeros. It is infinite if the old values were all zero, or if
    an infinity or a NaN came or went.
    """
    if len(old) == len(new) and all(map(TensorInfo.matches, old, new)):
        return 0.0
    first, second = np.broadcast_arrays(_real(old), _real(new))
    finite = np.isfinite(first) & np.isfinite(second)
    if not finite.all():
        if not np.array_equal(first[~finite], second[~finite], equal_nan=True):
            return math.inf
        first, second = first[finite], second[finite]
    with np.errstate(over="ignore"):
        moved, size = _norm(second - first), _norm(first)
    if not size:
        return math.inf if moved else 0.0
    is_quantized = any(info.quantization for info in (*old, *new))
    return 0.0 if is_quantized and moved < _ROUNDING * size else moved / size


def _real(weights: Weights) -> Array:
    if not weights:
        return np.zeros(1, np.float32)
    stored, *conversions = weights
    assert stored.value is not None
    values = stored.to_real(stored.value)
    for info in conversions:
        values = info.to_real(info.from_real(values))
    return values.ravel().astype(np.result_type(values, np.float32), copy=False)


def _norm(values: Array) -> float:
    return math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
