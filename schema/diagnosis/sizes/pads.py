"""Rules for the layers that add a border to an axis: Pad and SpaceToBatch."""

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.symbolic_sizes import (
    became_dynamic,
    changed,
    new_value,
    old_value,
)
from atrous.schema.diagnosis.sizes.findings import STATIC_ONLY, Finding, obstacle
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site, bound_op
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.queries import with_parameters
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.parameters import format_value
from atrous.schema.tensors import format_shape


def pad(site: Site) -> Finding | None:
    """A border that filled up to whole blocks, or to the tensor that it joins, still does."""
    op, pads, caveat = site.written, list[int](), ""
    helpers, entries = Helpers(site.layer), list[Port | int]()
    for axis, (size, (before, after)) in enumerate(zip(site.given, op.pairs, strict=True)):
        partner, total, length = site.partner(axis), before + after, new_value(size)
        block = site.trace.constraints.blocks.get(Axis(site.layer.port(), axis), 0)
        is_centred, varying = before and abs(before - after) <= 1, None
        if partner is not None and (before or after):
            total = new_value(partner) - length
            if became_dynamic(size + partner) and is_computable([size, partner]):
                varying = helpers.difference(partner, size)
        elif changed(size) and 0 <= total < block and (old_value(size) + total) % block == 0:
            if total and became_dynamic(size):
                if not is_computable([size]):
                    return obstacle(f"its padding to whole blocks of {block} {STATIC_ONLY}")
                short = helpers.binary(Binary.MUL, helpers.vector([size]), block - 1)
                varying = helpers.binary(Binary.FLOOR_MOD, short, block)
            if not total and length % block:
                caveat = f"it now pads axis {axis} to whole blocks, and nothing crops that again"
            total = -length % block
        first: Port | int = before
        if varying and is_centred:
            first = helpers.half(varying, rounds_up=before > after)
        elif varying and before and not after:
            first = varying
        if total != before + after:
            if abs(after) == 1 and not before and abs(total) > 1 and partner is not None:
                caveat = "two readings fit: its border is taken to stay at the end, not centred"
            half = (total + (before > after)) // 2
            before = half if is_centred else total if before and not after else before
            after = total - before
        pads += before, after
        entries += (first, helpers.binary(Binary.SUB, varying, first)) if varying else pads[-2:]
    message = f"its pads of {format_value(op.pads)} were made for tensors of other sizes"
    layer = site.with_values(pads=tuple(pads))
    if any(isinstance(each, Port) for each in entries):
        layers = helpers.feeding(layer, 1, helpers.joined(entries))
        return site.finding(Finding(message, "Compute its pads at run time", layers, caveat, True))
    return site.finding(Finding(message, f"Pad by {format_value(tuple(pads))}", (layer,), caveat))


def space_to_batch(site: Site) -> Finding | None:
    """It pads the end to whole blocks, and the BatchToSpace that follows crops as much more."""
    op = bound_op(site.graph, site.layer)
    closing = _closing_layer(site)
    assert isinstance(op, SpaceToBatchNd)
    if closing is None or not (any(map(changed, site.given)) or site.is_repaired):
        return None
    old, closing_op = site.written, bound_op(site.graph, closing)
    if any(became_dynamic(site.given[axis]) for axis in old.layout.spatial_axes):
        return obstacle(f"its padding {STATIC_ONLY}, or fold the dilation first")
    if site.now or not isinstance(closing_op, BatchToSpaceNd) or closing_op.block != old.block:
        return None
    image = old.layout.sizes(site.new_shape)[1]
    pads, crops = list(op.pads), list(closing_op.crops)
    message = (
        f"its pads of {format_value(tuple(pads))} do not make whole blocks of "
        f"{format_shape(old.block)} from {format_shape(image)}"
    )
    for axis, (length, block) in enumerate(zip(image, old.block, strict=True)):
        end = 2 * axis + 1
        spare = min(pads[end], crops[end])
        extra = -(length + pads[end - 1] + pads[end] - spare) % block - spare
        pads[end], crops[end] = pads[end] + extra, crops[end] + extra
    layers = site.with_values(pads=tuple(pads)), with_parameters(closing, crops=tuple(crops))
    return Finding(message, f"Pad by {format_value(tuple(pads))}, and crop to match", layers)


def _closing_layer(site: Site) -> Layer | None:
    layer, seen = site.layer, set()
    while not isinstance(layer.op, BatchToSpaceNd):
        uses = site.graph.readers(layer.port())
        if not uses or layer.id in seen:
            return None
        seen.add(layer.id)
        layer = site.graph[uses[0].layer]
    return layer
