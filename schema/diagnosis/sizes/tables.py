"""The rule for constants that have an entry for each position: they are made anew."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.regrouping import Regrouping
from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import (
    Size,
    became_dynamic,
    changed,
    fixed,
    is_dynamic,
    new_value,
    old_value,
    terms_of,
)
from atrous.schema.diagnosis.sizes.borders import moved_index
from atrous.schema.diagnosis.sizes.dynamic_tables import computed_table
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.diagnosis.sizes.table_pieces import is_position, pieces_of, summed_axis
from atrous.schema.diagnosis.sizes.table_rules import Level, Table, interpolated, regenerated
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.ir.queries import constant_info, stored_constant
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.boundary import Constant, Output
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.operation import Elementwise, shapes_of
from atrous.schema.layers.shapes import BroadcastTo
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.tensors import FLOAT16, FLOAT32, Array, Quantization, TensorInfo, format_shape

_FEW_INDICES = 4


def constant_slots(site: Site) -> list[int]:
    """The inputs of a layer that were constants, apart from filters and parameters."""
    constants, ports = site.trace.constraints.constants, site.original.inputs
    if isinstance(site.layer.op, Weighted) or site.layer.id in constants:
        return []
    slots = enumerate(ports[: min(len(site.old.inputs), len(site.layer.inputs))])
    return [slot for slot, port in slots if port and port.layer in constants]


def old_constant(site: Site, slot: int) -> TensorInfo | None:
    """The constant that a layer read, with its values as they are stored."""
    earlier, port = site.trace.earlier, site.original.input(slot)
    if stored := stored_constant(earlier, port):
        return constant_info(stored)
    info, value = earlier.info(port), ConstantEvaluator(earlier).value(port)
    return replace(info, value=value) if info and value is not None else None


def real(info: TensorInfo) -> Array:
    """The numbers that a constant stands for, in double precision."""
    assert info.value is not None
    return info.to_real(info.value).astype(np.float64)


def tolerance_of(info: TensorInfo) -> float:
    """How far the storage of a constant may have moved its values."""
    if info.quantization:
        return max(info.quantization.scales) * 1.001
    values = np.abs(real(info))
    largest = values[np.isfinite(values)].max(initial=0)
    return float(largest * (1e-3 if info.dtype == FLOAT16 else 1e-6 * (info.dtype.kind == "f")))


def table(site: Site, slot: int) -> tuple[Finding | None, Table | None]:
    """What is wrong with a constant input, and the table that replaces it."""
    was, now = site.old.inputs[slot], site.graph.info(site.layer.input(slot))
    if was is None or now is None or not was.size:
        return None, None
    if isinstance(site.old.op, Gather) and slot == 1:
        return _indices(site, site.given[site.old.op.axis]), None
    sizes = _sizes(site, slot, was)
    is_original = site.layer.input(slot) == site.original.input(slot)
    shape = tuple(map(new_value, sizes))
    if not any(map(changed, sizes)):
        is_table = now.shape != was.shape or any(each.origin for size in sizes for each in size)
        old = old_constant(site, slot) if is_table and not is_original else None
        return (replaced(site, slot, old, real(old), "table") if old else None), None
    if is_original and not stored_constant(site.graph, site.layer.input(slot)):
        has_followed = now.shape != was.shape or any(map(became_dynamic, sizes))
        if has_followed and _follows(site, slot, now, sizes):
            return None, None
    old = old_constant(site, slot)
    if old is None:
        return None, None
    if any(map(became_dynamic, sizes)):
        return _dynamic_table(site, slot, old, sizes), None
    y_first = isinstance(site.layer.op, DetectionPostProcess)
    # An axis that has not changed helps to tell the rule, unless it holds channels.
    for in_grid in (is_position, attrgetter("changed")):
        pieces = list(pieces_of(real(old), sizes, in_grid))
        levels = [each.level for each in pieces if each.level.grid]
        with np.errstate(all="ignore"):
            if made := regenerated(levels, tolerance_of(old), y_first=y_first):
                break
    if (
        made is None
        and (old.quantization or old.dtype.kind == "f")
        and np.isfinite(real(old)).all()
    ):
        made = _shortened(site, levels) or interpolated(levels)
    if made is None:
        stated = f"its constant of {format_shape(was.shape)} was made for another size"
        return obstacle(f"{stated}, and no rule gives one of {format_shape(shape)}"), None
    results = iter(made.levels)
    arrays = [each.restored(next(results) if each.level.grid else None) for each in pieces]
    values = np.concatenate(arrays, summed_axis(sizes) or 0)
    return replaced(site, slot, old, values, made.kind, made.caveat), made


def replaced(
    site: Site, slot: int, old: TensorInfo, values: Array, kind: str, caveat: str = ""
) -> Finding | None:
    """The finding that gives a layer a constant of these real values, stored as the old one was."""
    new = _stored_like(old, values)
    port = site.layer.input(slot)
    assert port
    assert new.value is not None
    current = stored_constant(site.graph, port)
    if current and (info := constant_info(current)).quantization == new.quantization:
        assert info.value is not None
        if np.array_equal(info.value, new.value):
            return warning(caveat)
    source = current or site.graph[port.layer]
    name = _name_for(source, site.layer)
    layers = [Layer(name, Constant(new.value), (), (Tensor(name, new.dtype, new.quantization),))]
    if current and current.id != port.layer:  # compressed, and read through a Dequantize
        widening = site.graph[port.layer]
        name = _name_for(widening, site.layer)
        tensor = replace(widening.outputs[0], name=name, stale_shape=None)
        layers.insert(0, Layer(name, widening.op, (layers[0].port(),), (tensor,)))
    reader, *_ = Helpers(site.layer).feeding(site.layer, slot, layers[0].port())
    message = f"its {kind} of {format_shape(old.shape)} was made for another size"
    label = f"Make the {kind} anew, as {format_shape(new.shape)}"
    return Finding(message, label, (reader, *layers), caveat, harmful=True)


def _name_for(source: Layer, reader: Layer) -> str:
    """A name that tells the copies apart, if a constant had several readers."""
    stem, suffix = source.name, f"@{reader.name}"
    return stem if not stem or stem.endswith(suffix) else stem + suffix


def _follows(site: Site, slot: int, now: TensorInfo, sizes: Sizes) -> bool:
    """Whether the layers that compute a constant have been repaired already."""
    port = site.layer.input(slot)
    own = site.trace.sizes.get(port, ()) if port else ()
    is_open = list(map(is_dynamic, own)) == list(map(is_dynamic, sizes))
    return now.shape == tuple(map(new_value, sizes)) and (
        is_open or not any(map(became_dynamic, sizes))
    )


def _stored_like(old: TensorInfo, values: Array) -> TensorInfo:
    """The values in the old type. A scale that is too fine for their range grows."""
    quantization = old.quantization
    if quantization and quantization.axis is not None:
        quantization = Quantization.per_tensor(max(quantization.scales), quantization.zero_point)
    if quantization:
        limits, scale, zero = np.iinfo(old.dtype), quantization.scale, quantization.zero_point
        ends = (limits.min - zero, values.min()), (limits.max - zero, values.max())
        needed = max((value / steps for steps, value in ends if steps), default=scale)
        if needed > scale * 1.004:
            quantization = Quantization.per_tensor(float(np.float32(needed)), zero)
    elif old.dtype.kind in "iu":
        values = np.rint(values)
    info = TensorInfo(values.shape, old.dtype, quantization)
    return replace(info, value=np.array(info.from_real(values), order="C"))


def _sizes(site: Site, slot: int, was: TensorInfo) -> Sizes:
    """For each axis of a constant, the size of the computed axis that it runs along."""
    op, trace = site.old.op, site.trace
    sizes = list(map(fixed, was.shape))
    if isinstance(op, DetectionPostProcess):
        return (site.given[1], *sizes[1:]) if was.rank == 2 and slot == 2 else tuple(sizes)
    if isinstance(op, Output):  # priors for the caller to decode with
        like = (trace.latest.get(length, ()) for length in was.shape)
        return tuple(a if len(terms_of(a)) > 1 else b for a, b in zip(like, sizes, strict=True))
    maps = op.axis_maps(shapes_of(site.old.inputs), shapes_of(site.old.outputs))
    kept = [each for each in maps if each.effect is Effect.KEPT and each.target is not None]
    constants = constant_slots(site)
    for own in (each for each in kept if each.slot == slot):
        assert own.target is not None
        others = (each for each in kept if (each.output, each.target) == (own.output, own.target))
        found = [
            given[each.source]
            for each in others
            if each.slot not in constants and (given := trace.given(site.layer, each.slot))
        ]
        size = found[0] if found else site.partner(own.target) or ()
        broadcasts = was.shape[own.source] == 1 and isinstance(op, Elementwise)
        need = trace.constraints.needs[Axis(site.layer.port(own.output), own.target)]
        follows = any(each.origin for each in size) and old_value(size) == was.shape[own.source]
        if follows and not broadcasts and Need.WEIGHTS not in need:
            sizes[own.source] = size
    return tuple(sizes)


def _shortened(site: Site, levels: Sequence[Level]) -> Table | None:
    """The first rows of a table of positions in a text, whose tokens do not scale as pixels do."""
    (factor, *others), *more = (each.grid for each in levels)
    x = site.trace.earlier.info(factor.origin.axis.port) if factor.origin else None
    if others or more or factor.new > factor.old or not x or x.dtype.kind != "i" or x.quantization:
        return None
    return Table([levels[0].values[..., : factor.new]], "table of positions")


def _indices(site: Site, size: Size) -> Finding | None:
    """A Gather of a few fixed positions takes the same ones: the last is still the last."""
    is_original = site.layer.input(1) == site.original.input(1)
    old = old_constant(site, 1) if changed(size) or not is_original else None
    if old is None or old.value is None:
        return None
    if np.array_equal(old.value.ravel(), np.arange(old_value(size))) and not is_dynamic(size):
        # All of them in their order, as PyTorch exports a view: a reshape.
        view = Regrouping([size], old.shape, [Need.NONE] * old.rank, (), {})
        if not (view.doubt or view.obstacle):
            values = np.arange(new_value(size)).reshape([new_value(each) for each in view.sizes])
            return replaced(site, 1, old, values, "table of indices")
    moved = [moved_index(size, int(each)) for each in old.value.flat[:_FEW_INDICES]]
    stated = f"its indices were made for an axis of {old_value(size)}, which has changed"
    if old.size > _FEW_INDICES:
        return warning(f"{stated}, and stay as they are")
    values = np.reshape([index for index, _ in moved], old.shape)
    caveat = "" if all(is_sure for _, is_sure in moved) else f"two readings fit: {stated}"
    return replaced(site, 1, old, values, "index", caveat)


def _dynamic_table(site: Site, slot: int, old: TensorInfo, sizes: Sizes) -> Finding | None:
    """A table for dynamic sizes is broadcast if it is uniform, and else computed at run time."""
    values, port = real(old), site.layer.input(slot)
    row = values[tuple(slice(1 if is_dynamic(size) else None) for size in sizes)]
    is_uniform = (values == row).all()
    if is_uniform and isinstance(site.layer.op, Elementwise):
        return replaced(site, slot, old, row, "uniform table")
    stated = f"its constant of {format_shape(old.shape)} has an entry for each position"
    helpers, made = Helpers(site.layer), None
    if is_computable(sizes) and is_uniform:
        stored = _stored_like(old, row)
        made = helpers.add(BroadcastTo(), helpers.stored(stored), helpers.vector(sizes)), ""
    elif is_computable(sizes) and old.dtype == FLOAT32:
        made = computed_table(helpers, values, sizes, tolerance_of(old))
    if made is None:
        return obstacle(f"{stated}, so that size cannot be dynamic: give it as a number")
    now = site.graph.info(port)
    is_computed = port != site.original.input(slot) and not stored_constant(site.graph, port)
    if is_computed and now and now.shape == tuple(map(new_value, sizes)):
        return warning(made[1])
    layers = helpers.feeding(site.layer, slot, made[0])
    return Finding(stated, "Compute the table at run time", layers, made[1], harmful=True)
