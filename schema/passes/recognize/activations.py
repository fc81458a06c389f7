"""Recognition of SiLU, GELU and hard swish."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reshaping import Reshaping
from atrous.schema.passes.recognize.composite import Composite, Kind
from atrous.schema.passes.recognize.regions import Regions
from atrous.schema.tensors import Array

# Of an error, as a share of the larger of 1 and |x|.
_EXACT = 1e-6
_ALIKE = 5e-3  # constants in 8 or 16 bits, or with few digits

_IN_PLACE = Elementwise, Reshaping
_FAR = np.geomspace(8, 1e9, 28)  # finds a clamp on either side
_PROBE = np.concatenate([np.linspace(-8, 8, 161), _FAR, -_FAR])
_SCALE = np.maximum(np.abs(_PROBE), 1)


class _Function(NamedTuple):
    kind: Kind
    op: Activation
    values: Array


def _as_layer(kind: Kind, function: Function) -> _Function:
    return _Function(kind, Activation(function), Activation(function).evaluate(_PROBE))


with np.errstate(over="ignore"):
    _FUNCTIONS = (
        _as_layer(Kind.SILU, Function.SILU),
        _as_layer(Kind.GELU, Function.GELU),
        _as_layer(Kind.GELU, Function.GELU_TANH),
        _as_layer(Kind.HARD_SWISH, Function.HARD_SWISH),
    )
_VALUES = np.stack([function.values for function in _FUNCTIONS])


def find_activations(regions: Regions) -> Iterator[Composite]:
    """The regions of element-wise layers that compute one of these functions."""
    for x in regions.forks_into(_IN_PLACE):
        region = regions.grow(x, _keeps_places)
        if len(region) > 1:
            yield from _in_region(regions, x, region)


def _keeps_places(resolved: Resolved) -> bool:
    if not isinstance(resolved.op, _IN_PLACE):
        return False
    return resolved.outputs[0].size == max((x.size for x in resolved.inputs if x), default=0)


def _in_region(regions: Regions, x: Port, region: Sequence[Layer]) -> Iterator[Composite]:
    scalars = {
        port: value.ravel()[:1]
        for port, value in regions.constants_of(region).items()
        if value.size and (value == value.flat[0]).all()
    }
    for end, values in regions.run(region, {x: _PROBE, **scalars}, flat=True):
        if values.dtype.kind == "b" or regions.info(end.port()).shape != regions.info(x).shape:
            continue
        with np.errstate(all="ignore"):
            errors = np.nan_to_num(np.abs(values - _VALUES) / _SCALE, nan=np.inf).max(axis=1)
        if errors.min() <= _ALIKE and (part := regions.closed_part(region, end)):
            kind, op, _ = _FUNCTIONS[errors.argmin()]
            exact = errors.min() <= _EXACT and regions.is_float32(x, part)
            exact = exact and all(map(_is_continuous, part))
            yield Composite(kind, tuple(layer.id for layer in part), (x,), op if exact else None)


def _is_continuous(layer: Layer) -> bool:
    """A comparison could single out values that lie between the probe's."""
    return not layer.op.index_outputs
