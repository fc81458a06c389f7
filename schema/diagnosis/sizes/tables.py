"""The rule for constants that have an entry for each position: they are made anew."""

from collections.abc import Sequence

import numpy as np

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import (
    Factor,
    became_dynamic,
    changed,
    fixed,
    is_dynamic,
    new_value,
    old_value,
    terms_of,
)
from atrous.schema.diagnosis.sizes.constants import (
    computed,
    constant_slots,
    old_constant,
    real,
    replaced,
    stored_like,
    tolerance_of,
)
from atrous.schema.diagnosis.sizes.dynamic_tables import computed_table
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle
from atrous.schema.diagnosis.sizes.indices import constant_indices, uniform_lookup
from atrous.schema.diagnosis.sizes.run_time import Helpers, NotComputableError
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.diagnosis.sizes.table_pieces import by_rule, restored, summed_axis
from atrous.schema.diagnosis.sizes.table_rules import Level, Table, interpolated
from atrous.schema.ir.queries import stored_constant
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.boundary import Output
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.operation import Elementwise, shapes_of
from atrous.schema.layers.shapes import BroadcastTo
from atrous.schema.tensors import TensorInfo, format_shape


def table(site: Site, slot: int) -> tuple[Finding | None, Table | None]:
    """What is wrong with a constant input, and the table that replaces it."""
    was, now = site.old.inputs[slot], site.graph.info(site.layer.input(slot))
    if was is None or now is None or not was.size:
        return None, None
    if isinstance(site.old.op, Gather) and slot == 1:
        return constant_indices(site, site.given[site.old.op.axis]), None
    if isinstance(site.old.op, Gather) and (found := uniform_lookup(site)):
        return found, None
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
    pieces, made = by_rule(real(old), sizes, tolerance_of(old), y_first=y_first)
    levels = [each.level for each in pieces if each.level.grid]
    if (
        made is None
        and (old.quantization or old.dtype.kind == "f")
        and np.isfinite(real(old)).all()
    ):
        made = _shortened(site, levels) or interpolated(levels)
    if made is None:
        stated = f"its constant of {format_shape(was.shape)} was made for another size"
        return obstacle(f"{stated}, and no rule gives one of {format_shape(shape)}"), None
    values = np.concatenate(restored(pieces, made.values), summed_axis(sizes) or 0)
    return replaced(site, slot, old, values, made.kind, made.caveat), made


def _follows(site: Site, slot: int, now: TensorInfo, sizes: Sizes) -> bool:
    """Whether the layers that compute a constant have been repaired already."""
    port = site.layer.input(slot)
    own = site.trace.sizes.get(port, ()) if port else ()
    is_open = list(map(is_dynamic, own)) == list(map(is_dynamic, sizes))
    return now.shape == tuple(map(new_value, sizes)) and (
        is_open or not any(map(became_dynamic, sizes))
    )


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


def _is_text(site: Site, factor: Factor) -> bool:
    x = site.trace.earlier.info(factor.origin.axis.port) if factor.origin else None
    return bool(x and x.dtype.kind == "i" and not x.quantization)


def _shortened(site: Site, levels: Sequence[Level]) -> Table | None:
    """The first rows of a table of positions in a text, whose tokens do not scale as pixels do."""
    (factor, *others), *more = (each.grid for each in levels)
    if others or more or factor.new > factor.old or not _is_text(site, factor):
        return None
    return Table([levels[0].values[..., : factor.new]], "table of positions")


def _dynamic_table(site: Site, slot: int, old: TensorInfo, sizes: Sizes) -> Finding | None:
    """A table for dynamic sizes is broadcast if it is uniform, and else computed at run time."""
    values, read = real(old), site.old.inputs[slot] or old
    row = values[tuple(slice(1 if changed(size) else None) for size in sizes)]
    is_uniform = (values == row).all()
    if is_uniform and isinstance(site.layer.op, Elementwise):
        return replaced(site, slot, old, row, "uniform table")
    stated = f"its constant of {format_shape(old.shape)} has an entry for each position"
    helpers, caveat = Helpers(site.layer), ""
    try:
        if is_uniform:
            stored = helpers.stored(stored_like(read, row))
            port = helpers.add(BroadcastTo(), stored, helpers.vector(sizes))
        else:
            is_text = all(_is_text(site, each) for size in sizes for each in size if each.changed)
            port, caveat = computed_table(
                helpers,
                values,
                sizes,
                tolerance_of(old),
                is_text=is_text,
                is_quantized=bool(read.quantization),
            )
            port = helpers.converted(port, read)
    except NotComputableError as error:
        return obstacle(f"{stated}, so that size cannot be dynamic: {error}; give it as a number")
    found = Finding(stated, "Compute the table at run time", (), caveat)
    return computed(site, slot, helpers, port, found)
