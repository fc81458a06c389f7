"""Rules for the layers that resample a map: pools, Resizes, and kernels as large as their map."""

import itertools
from dataclasses import replace

from atrous.schema.analysis.axis_mapping import covered_axes, window_of
from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.symbolic_sizes import (
    Factor,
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
from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.pooling import Pooling, PoolKind
from atrous.schema.layers.reduction import Reduce, Reduction
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import Dimensions, format_shape

_SMALL_WINDOW = 3  # one up to this size may cover a small map by chance
_MAX_BINS = 8  # of an adaptive pool, as networks use them


def pool(site: Site) -> Finding | None:
    """A pool that covered its map covers it again, and one that made a few bins keeps them."""
    op, old = site.written, window_of(site.old)
    sizes = [site.given[axis] for axis in op.layout.spatial_axes]
    if op.whole_map or not any(op.stride) or not (any(map(changed, sizes)) or site.is_repaired):
        return None
    if any(old.before + old.after) and max(old.kernel) <= _SMALL_WINDOW:
        return None
    covered, image = covered_axes(site.old), tuple(map(new_value, sizes))
    opened = any(map(became_dynamic, sizes))
    if not any(covered):
        return _adaptive_pool(site, image, opened) or _joined_pool(site, image)
    axes = list(zip(covered, image, op.size, op.stride, op.dilation, strict=True))
    old_pads = op.pads(site.old_shape)
    pads = tuple(0 if covered[side // 2] else pad for side, pad in enumerate(old_pads))
    repaired = site.with_values(
        size=tuple(length if whole else size for whole, length, size, _, _ in axes),
        stride=tuple(length if whole and step > 1 else step for whole, length, _, step, _ in axes),
        dilation=tuple(1 if whole else rate for whole, *_, rate in axes),
        padding=pads if any(pads) else NamedPadding.VALID,
        whole_map=opened and all(covered),
    )
    window = f"its window of {format_shape(op.size)}"
    if not all(covered) and any(
        a and became_dynamic(b) for a, b in zip(covered, sizes, strict=True)
    ):
        return _strip_pool(site, covered, f"{window} covers an axis that is now dynamic")
    outputs = op.layout.sizes(site.now.outputs[0].shape)[1] if site.now else image
    grows = any(whole and count > 1 for whole, count in zip(covered, outputs, strict=True))
    is_small = max(op.size) <= _SMALL_WINDOW
    caveat = ""
    if is_small and op.kind is PoolKind.MAX and image != old.image:
        caveat = f"two readings fit: {window} is taken to cover the map, not to slide over it"
    now = "dynamic" if opened else format_shape(image)
    message = f"{window} was made to cover the whole map, which is now {now}"
    label = "Cover the whole map" if opened else f"Cover the whole {now} map"
    found = Finding(message, label, (repaired,), caveat, (grows or opened) and not is_small)
    return site.finding(found, dynamic=opened)


def _strip_pool(site: Site, covered: list[bool], message: str) -> Finding:
    """A pool over whole rows or columns becomes a reduction, which takes any length."""
    op, old = site.written, window_of(site.old)
    lines = zip(covered, old.kernel, old.stride, old.before, old.after, strict=True)
    is_strip = all(
        (whole or size == step == 1) and not (before or after)
        for whole, size, step, before, after in lines
    )
    if not is_strip or op.kind is PoolKind.L2 or max(op.dilation) > 1:
        return obstacle(f"{message}, and no reduction does the same: give that size as a number")
    axes = tuple(itertools.compress(op.layout.spatial_axes, covered))
    reduction = Reduce(axes, True, Reduction.MAX if op.kind is PoolKind.MAX else Reduction.MEAN)
    return Finding(message, "Reduce that axis", (replace(site.layer, op=reduction),), harmful=True)


def _joined_pool(site: Site, image: Dimensions) -> Finding | None:
    """A pool beside a strided convolution, which rounds an odd size up, does so too."""
    op = site.written
    partners = [site.partner(axis) for axis in op.layout.spatial_axes]
    wanted = tuple(new_value(each) for each in partners if each is not None)
    if wanted != tuple(-(-length // step) for length, step in zip(image, op.stride, strict=True)):
        return None
    if all(length % step == 0 for length, step in zip(image, op.stride, strict=True)):
        return None
    message = f"it joins a map of {format_shape(wanted)}"
    caveat = "it is padded to match the map that it joins, which the network was not trained with"
    padded = site.with_values(padding=NamedPadding.SAME)
    has_size = site.now and op.layout.sizes(site.now.outputs[0].shape)[1] == wanted
    if has_size:
        return warning(caveat) if site.is_repaired else None
    return Finding(message, "Set padding to same", (padded,), caveat, harmful=True)


def _bins(resolved: Resolved | None) -> Dimensions | None:
    """The output of a pool, if its window is the one that an adaptive pool has for that."""
    if not (resolved and isinstance(resolved.op, Pooling)):
        return None
    old = window_of(resolved)
    is_adaptive = (old.kernel, old.stride) == _adaptive_window(old.image, old.output)
    is_plain = not any(old.before + old.after) and old.span == old.kernel
    return old.output if is_adaptive and is_plain and 1 < max(old.output) <= _MAX_BINS else None


def _adaptive_window(image: Dimensions, bins: Dimensions) -> tuple[Dimensions, Dimensions]:
    stride = tuple(length // count for length, count in zip(image, bins, strict=True))
    axes = zip(image, bins, stride, strict=True)
    return tuple(length - (count - 1) * step for length, count, step in axes), stride


def _adaptive_pool(site: Site, image: Dimensions, opened: bool) -> Finding | None:
    op, bins, earlier = site.written, _bins(site.old), site.trace.earlier
    need = site.need(op.layout.spatial_axes[0])
    is_large = max(op.size) > _SMALL_WINDOW
    is_spread = Need.RESIZED in need and op.kind is PoolKind.AVERAGE
    if bins is None or not (is_large or is_spread or max(op.size) == 1):
        return None
    source = site.original.inputs[0]
    siblings = (
        [_bins(earlier.resolved(use.layer)) for use in earlier.readers(source)] if source else []
    )
    in_pyramid = Need.RESIZED in need and (is_large or len(set(siblings) - {None}) > 1)
    window, count = f"its window of {format_shape(op.size)}", f"{format_shape(bins)} bins"
    if not (in_pyramid or Need.WEIGHTS in need or max(op.size) == 1):
        return warning(f"two readings fit: {window} stays, so it no longer makes {count}")
    if opened or any(map(int.__lt__, image, bins)):
        return warning(f"{window} stays, since no window makes {count} of the new map")
    size, stride = _adaptive_window(image, bins)
    message = f"{window} made {count} of a map that is now {format_shape(image)}"
    caveat = f"two readings fit: it is taken to make {count}, not to keep {window}"
    if size != stride:
        caveat += "; the bins are uneven, so its windows only approach an adaptive pool's"
    layer = site.with_values(size=size, stride=stride)
    return site.finding(Finding(message, f"Make {count}", (layer,), caveat))


def convolution(site: Site) -> Finding | None:
    """A kernel that covered its whole map acts as a dense layer, which no other size can keep."""
    old, axes = window_of(site.old), site.written.layout.spatial_axes
    if site.is_repaired and not any(changed(site.given[axis]) for axis in axes):
        layer = site.with_values(padding=site.written.padding)
        message = "its padding was set for a smaller map"
        return site.finding(Finding(message, "Restore its padding", (layer,), harmful=True))
    lines = zip(axes, old.image, old.span, old.output, old.before, strict=True)
    if not any(
        changed(site.given[axis]) and span == length > output == 1 and not before
        for axis, length, span, output, before in lines
    ):
        return None
    image = site.written.layout.sizes(site.new_shape)[1]
    now = "dynamic" if any(became_dynamic(site.given[at]) for at in axes) else format_shape(image)
    message = (
        f"its kernel was trained to cover a map of {format_shape(old.image)}, which is now {now}"
    )
    if site.now:
        return warning(f"{message}, so it computes something else")
    caveat = f"{message}, so with `same` padding it computes something else"
    return Finding(
        "", "Set padding to same", (site.with_values(padding=NamedPadding.SAME),), caveat
    )


def resize(site: Site) -> Finding | None:
    """A Resize matches the tensor that it joins, else the map that it restored, else its factor."""
    op, old = site.written, site.old.op
    assert isinstance(old, Resize)
    axes = op.layout.spatial_axes
    given, partners = [site.given[axis] for axis in axes], [site.partner(axis) for axis in axes]
    # Only a factor follows a dynamic size unaided; but a fraction was made for the size it had.
    is_meant = all(each % 1 == 0 for each in op.scale) or not any(map(became_dynamic, given))
    if old.size == (1, 1) or (any(op.scale) and any(map(is_dynamic, given)) and is_meant):
        return None  # one pixel broadcasts
    readings = [
        (partner, "the tensor that it joins is", "")
        if partner is not None
        else _unjoined(site, op, index, size, length)
        for index, (partner, size, length) in enumerate(zip(partners, given, old.size, strict=True))
    ]
    sizes = [size for size, _, _ in readings]
    reason, caveat = readings[0][1], readings[0][2] or readings[1][2]
    size = tuple(map(new_value, sizes))
    by_factor = tuple(int(new_value(n) * k) for n, k in zip(given, op.scale, strict=True))
    scale = op.scale if by_factor == size else (0.0, 0.0)
    layer = site.with_values(size=op.size if any(scale) else size, scale=scale)
    how = "by a fixed factor to" if any(op.scale) else "to a fixed"
    now = site.now.op.size if site.now and isinstance(site.now.op, Resize) else old.size
    message = f"it resizes {how} {format_shape(now)}, but {reason}"
    if not any(map(became_dynamic, sizes)) and not (
        site.is_computed and any(map(is_dynamic, sizes))
    ):
        label = f"Resize to {format_shape(size)}"
        return site.finding(Finding(f"{message} {format_shape(size)}", label, (layer,), caveat))
    if not any(map(changed, sizes)):
        return None
    if not is_computable(sizes):
        return obstacle(f"{message} dynamic: give that size as a number")
    helpers = Helpers(site.layer)
    layers = helpers.feeding(
        site.with_values(size=size, scale=(0.0, 0.0)), 1, helpers.vector(sizes)
    )
    label = "Compute its size at run time"
    return site.finding(Finding(f"{message} dynamic", label, layers, caveat, harmful=True))


def _unjoined(
    site: Site, op: Resize, index: int, given: Size, length: int
) -> tuple[Size, str, str]:
    """The new size of an axis that joins nothing, with the reason and the doubt."""
    was, factor = old_value(given), float(op.scale[index])
    if not factor and Need.WEIGHTS in site.need(op.layout.spatial_axes[index]):
        return fixed(length), "later weights take", ""
    origins = [each.origin for each in given if each.origin]
    sources = [site.trace.inputs[each] for each in origins] or _image_axes(site, index)
    restored = [each for each in sources if each.old == length]
    if restored and factor != 1:
        doubt = "two readings fit: it is taken to follow the input's size, not to keep its "
        if was == length:
            doubt = doubt + "own" if changed(given) else ""
        else:
            is_rival = length % was == 0 and new_value(given) * length // was != restored[0].new
            doubt = doubt + "factor" if is_rival and was > 1 else ""
        return (restored[0],), "the network's input is now", doubt
    if factor:
        return fixed(int(new_value(given) * factor)), "its factor gives", ""
    if not changed(given):
        return fixed(length), "it was", ""
    stated = f"its size of {format_shape(op.size)}"
    for inset in (0, 1):  # between centres, or between corners
        if 1 < was <= length and (length - inset) % (was - inset) == 0:
            times = (length - inset) // (was - inset)
            size = (*fixed(times), *given)
            if inset:
                new = times * (new_value(given) - 1) + 1
                size = (replace(given[0], old=length, new=new, source=None),)
            doubt = f"two readings fit: {stated} is taken to be a factor of {times}, not fixed"
            is_idle = times == 1 and any(each.stride > 1 for each in given)  # as decoders have
            return size, "the same factor as before now gives", "" if is_idle else doubt
    prepares = all(each.stride == 1 for each in given) and was % length > 0
    doubt = "" if prepares else f"two readings fit: {stated} is taken to be fixed, not a factor"
    return fixed(length), "it was", doubt


def _image_axes(site: Site, index: int) -> list[Factor]:
    """The height (0) or width of each input image, in either layout."""
    found: list[Factor] = []
    for layer in site.trace.earlier.input_layers:
        sizes = site.trace.sizes.get(layer.port(), ())
        if len(sizes) == 4:
            channels_first = old_value(sizes[1]) < old_value(sizes[3])
            found += sizes[1 + channels_first + index]
    return found
