"""Recognition of layer normalization."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from atrous.schema.ir.graph import Layer, Port, execution_order
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.normalization import LayerNormalization
from atrous.schema.layers.operation import Elementwise
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.passes.recognize.composite import Composite, Kind
from atrous.schema.passes.recognize.regions import Regions
from atrous.schema.tensors import FLOAT32, Array, Dimensions

_MAX_ELEMENTS = 2**22  # of a probe, which has the tensor's own shape
_MAX_EPS = 0.1
_TOLERANCE = 1e-5  # of the largest value; it tells a variance over n from one over n - 1

# By a region's last layer: all else that the answer rests on, and the answer. Probes take time.
_PARTS = Elementwise, Reducing, Reshaping, Reordering
_probed: WeakKeyDictionary[Layer, tuple[object, Composite | None]] = WeakKeyDictionary()


def find_layer_norms(regions: Regions) -> Iterator[Composite]:
    """The regions that standardize a tensor over its last axes, or over its channels."""
    network = regions.network
    if not any(isinstance(layer.op, Reducing) for layer in network.order):
        return
    for x in regions.forks_into(_PARTS):
        region, info = regions.grow(x, _may_be_part), regions.info(x)
        reductions = sum(isinstance(layer.op, Reducing) for layer in region)
        if reductions < 2 or not 1 < info.size <= _MAX_ELEMENTS:
            continue
        last, sources = region[-1], execution_order(network.layers, region, {x.layer})
        readers = [network.readers(layer.port()) for layer in region]
        basis = [each for each in sources if each is not last], readers, info.shape, info.dtype
        if last not in _probed or _probed[last][0] != basis:
            _probed[last] = basis, _in_region(regions, x, region)
        if composite := _probed[last][1]:
            yield composite


def _may_be_part(resolved: Resolved) -> bool:
    return isinstance(resolved.op, _PARTS)


def _in_region(regions: Regions, x: Port, region: Sequence[Layer]) -> Composite | None:
    shape, constants = regions.info(x).shape, regions.constants_of(region)
    probe = np.random.default_rng(0).normal(0.5, 1, shape)
    results = dict(regions.run(region, {x: probe, **constants}))
    # The longest first, so that it takes in gamma and beta.
    for end in reversed(results):
        part = regions.closed_part(region, end) if results[end].shape == shape else []
        if sum(isinstance(layer.op, Reducing) for layer in part) < 2:
            continue
        own = regions.constants_of(part)
        for axes, eps, gamma, beta in _readings(probe, results[end], own):
            # Eps shows only on small values, and a clamp only on others.
            others = probe * (eps or 1e-6) ** 0.5, probe**5 * 100
            runs = (dict(regions.run(part, {x: each, **own}))[end] for each in others)
            wanted = (_standardized(each, axes, eps) * gamma + beta for each in others)
            if not all(map(_close, runs, wanted)):
                continue
            composite = Composite(Kind.LAYER_NORM, tuple(layer.id for layer in part), (x,))
            if axes[-1] != len(shape) - 1 or not regions.is_float32(x, part):
                return composite
            # A tiny number added to the deviation shows only here, where it prevents 0 / 0.
            if not eps and np.isfinite(dict(regions.run(part, {x: probe * 0, **own}))[end]).all():
                return composite
            weights = (np.broadcast_to(each, shape[axes[0] :]) for each in (gamma, beta))
            op = LayerNormalization(axes[0] - len(shape), eps)
            return replace(composite, op=op, weights=tuple(np.array(w, FLOAT32) for w in weights))
    return None


def _readings(
    x: Array, y: Array, constants: Mapping[Port, Array]
) -> Iterator[tuple[Dimensions, float, Array, Array]]:
    """The axes, eps, gamma and beta, taken from among the constants, that make ``y`` of ``x``."""
    scalars = (float(each.flat[0]) for each in constants.values() if each.size)
    epsilons = dict.fromkeys([*(each for each in scalars if 0 < each <= _MAX_EPS), 0.0])
    last_axes = [tuple(range(first, x.ndim)) for first in reversed(range(x.ndim))]
    for axes in last_axes + [(1,)] * (x.ndim > 2):
        shape = tuple(x.shape[axis] if axis in axes else 1 for axis in range(axes[0], x.ndim))
        vectors = [
            each.reshape(shape if each.size > 1 else ())
            for each in constants.values()
            if each.size in (1, np.prod(shape))
        ]
        gammas, betas = [np.ones(()), *vectors], [np.zeros(()), *vectors]
        for eps in epsilons:
            standard = _standardized(x, axes, eps)
            row = (0,) * axes[0]
            for gamma, beta in itertools.product(gammas, betas):
                fits = _close(y[row], standard[row] * gamma + beta)
                if fits and _close(y, standard * gamma + beta):
                    yield axes, eps, gamma, beta


def _standardized(x: Array, axes: Dimensions, eps: float) -> Array:
    with np.errstate(all="ignore"):
        return np.asarray(
            (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)
        )


def _close(actual: Array, expected: Array) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.abs(actual - expected).max() <= _TOLERANCE * np.abs(expected).max())
