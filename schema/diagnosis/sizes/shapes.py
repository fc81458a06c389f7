"""Rules for the layers that state a shape: Reshape, BroadcastTo, Tile, Fill and Input."""

from dataclasses import replace

from atrous.schema.analysis.size_tracing import Sizes
from atrous.schema.analysis.symbolic_sizes import (
    Size,
    became_dynamic,
    changed,
    fixed,
    is_dynamic,
    new_value,
    old_value,
)
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.parameters import format_value
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Tile
from atrous.schema.tensors import Dimensions, Symbol, format_shape

_COINCIDENCE = 4  # a count up to this equals the size of a map by chance


def reshape(site: Site) -> Finding | None:
    """Each axis of a Reshape is the product of the factors that it held."""
    op, given = site.written, site.given
    regrouping = site.trace.regrouping(site.layer, set())
    if regrouping is None:
        return None
    if regrouping.obstacle:
        is_its_own = site.now and not site.is_repaired
        return warning(regrouping.obstacle) if is_its_own else obstacle(regrouping.obstacle)
    sizes = regrouping.sizes
    shape = tuple(map(new_value, sizes))
    message = (
        f"its shape [{format_value(op.shape)}] was made for an input of "
        f"{format_shape(site.old_shape)}, not {format_shape(site.new_shape)}"
    )
    free = [axis for axis, size in enumerate(sizes) if is_dynamic(size)]
    opened = any(map(became_dynamic, sizes))
    written = in_form_of(op, shape, site.new_shape)
    follows = written == op.shape and all(written[axis] < 1 for axis in free if opened)
    if follows and not (site.is_repaired or site.is_computed):
        return None
    layers = (site.with_values(shape=written, zero_copies=op.zero_copies),)
    if free and (opened or site.is_computed):
        written, zero_copies = _dynamic_form(sizes, given, free)
        layers = (site.with_values(shape=written, zero_copies=zero_copies or op.zero_copies),)
    caveat = regrouping.doubt and f"two readings fit: {regrouping.doubt}"
    found = Finding(message, f"Reshape to [{format_value(written)}]", layers, caveat, not caveat)
    if written.count(-1) > 1:
        return _computed(site, found, "shape", sizes)
    return site.finding(found, dynamic=opened)


def in_form_of(op: Reshape, shape: Dimensions, given: Dimensions) -> Dimensions:
    """The new shape with the old one's -1 and zeros, which keep it true for other sizes."""
    if len(op.shape) != len(shape):
        return shape
    return tuple(
        old
        if old == -1 or (old == 0 and op.zero_copies and given[axis : axis + 1] == (new,))
        else new
        for axis, (old, new) in enumerate(zip(op.shape, shape, strict=True))
    )


def _dynamic_form(sizes: Sizes, given: Sizes, free: list[int]) -> tuple[Dimensions, bool]:
    """A shape with -1 for each dynamic axis, but 0 for copied ones if there are several."""
    copied = {axis for axis in free if len(free) > 1 and given[axis : axis + 1] == (sizes[axis],)}
    marks = {axis: 0 if axis in copied else -1 for axis in free}
    return tuple(marks.get(axis, new_value(size)) for axis, size in enumerate(sizes)), bool(copied)


def _computed(site: Site, found: Finding, name: str, sizes: Sizes) -> Finding | None:
    if not is_computable(sizes):
        return obstacle(f"{found.message}, and cannot be computed from the dynamic dimensions")
    helpers, slot = Helpers(site.layer), [each.name for each in site.layer.op.slots].index(name)
    layer = site.with_values(**{name: tuple(map(new_value, sizes))})
    layers = helpers.feeding(layer, slot, helpers.vector(sizes))
    return site.finding(found._replace(label=f"Compute its {name} at run time", layers=layers))


def repetition(site: Site) -> Finding | None:
    """BroadcastTo, Tile and Fill make as many copies as the tensor that they join needs."""
    op, shape = site.written, site.old.outputs[0].shape
    given = site.given if site.old_shape else ()
    given = ((),) * (len(shape) - len(given)) + given
    if _computes_its_counts(site, given):
        return None
    sizes: list[Size] = []
    caveat = ""
    for axis, (length, size) in enumerate(zip(shape, given, strict=True)):
        count, partner = length // max(old_value(size), 1), site.partner(axis)
        if count == 1 and (length > 1 or changed(size) or is_dynamic(size)):
            sizes.append(() if isinstance(op, Tile) or is_dynamic(size) else size)
        elif partner is not None and new_value(size) == 1:
            sizes.append(partner)
        else:
            sizes.append(fixed(count))
            like = site.trace.latest.get(count, ()) if count > _COINCIDENCE else ()
            is_table = site.layer.id in site.trace.constraints.constants  # its reader repairs it
            is_index = site.old.outputs[0].dtype.kind == "i"
            if partner is None and changed(like) and not (is_table or is_index):
                caveat = f"two readings fit: its count of {count} stays, but was also a map's size"
    name = "multiples" if isinstance(op, Tile) else "shape"
    values = tuple(map(new_value, sizes))
    message = f"its {name} [{format_value(getattr(op, name))}] was made for tensors of other sizes"
    label = f"Set {name} to {format_value(values)}"
    found = Finding(message, label, (site.with_values(**{name: values}),), caveat, not caveat)
    opened = any(map(became_dynamic, (*sizes, *given)))
    if any(map(is_dynamic, sizes)) and (opened or site.is_computed):
        has_changed = site.is_repaired or any(map(changed, (*sizes, *given)))
        return _computed(site, found, name, tuple(sizes)) if has_changed else None
    return site.finding(found, dynamic=opened)


def _computes_its_counts(site: Site, given: Sizes) -> bool:
    """Whether it computes counts from dynamic sizes, and states none of its input's as a number."""
    followed = {} if site.is_repaired else site.trace.values.followed_by(site.layer)
    op = site.written
    stated = op.multiples if isinstance(op, Tile) else op.shape
    baked = (axis for axis, n in enumerate(stated, -len(stated)) if n > 1 and axis not in followed)
    return bool(followed) and not any(
        changed(given[axis] + (site.partner(axis % len(given)) or ())) for axis in baked
    )


def noise(site: Site) -> Finding | None:
    """Random numbers of a stated shape follow as a Fill does."""
    return None if site.layer.input(0) else repetition(site)


def further_input(site: Site) -> Finding | None:
    """An input that is joined to a map of the main one, such as a state, has that map's size."""
    op = site.layer.op
    assert isinstance(op, Input)
    shape = list(site.written.shape)
    for axis in range(len(shape)):
        partner = site.partner(axis)
        if partner is None or not changed(partner):
            continue
        shape[axis] = new_value(partner)
        if is_dynamic(partner):
            source = partner[0].source if len(partner) == 1 else None
            info = site.graph.info(source.port) if source else None
            like = info.shape[source.number] if info and source else None
            name = like.name if isinstance(like, Symbol) else f"{site.layer.name}_{axis}"
            shape[axis] = Symbol(name, shape[axis])
    if repr(tuple(shape)) == repr(op.shape):
        return None
    message = f"it is {format_shape(op.shape)}, but is joined to a tensor of another size"
    label = f"Make it {format_shape(tuple(shape))}"
    return Finding(message, label, (replace(site.layer, op=replace(op, shape=tuple(shape))),))
