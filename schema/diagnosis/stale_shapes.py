"""Sizes that are baked into a layer, and no longer fit the tensors around it."""

from dataclasses import dataclass
from typing import NamedTuple

from atrous.schema.analysis.axis_mapping import (
    MERGE_REACH,
    covered_axes,
    window_of,
)
from atrous.schema.diagnosis.joins import Tensors, partner_sizes
from atrous.schema.diagnosis.reshapes import Merge, followed_shape, guessed_shape, in_form_of
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.inference import Fix, Resolved
from atrous.schema.ir.lineage import fitted_in
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    has_dynamic_dims,
    ports_in,
    stored_constant,
    with_parameters,
)
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.geometry import NamedPadding
from atrous.schema.layers.indexing import Slice, Slicing
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import format_value, with_dynamic_value
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.reshaping import Reshape, Reshaping
from atrous.schema.layers.resize import Resize
from atrous.schema.tensors import Dimensions, TensorInfo, format_shape

_SMALL_WINDOW = 3  # one up to this size may cover a small map by chance


class StaleShape(NamedTuple):
    """What is wrong with a layer's sizes, and the repair."""

    message: str
    fix: Fix
    harmful: bool = False  # the results are wrong even if every shape works out


@dataclass(frozen=True)
class Context:
    """A layer, among tensors that already reflect the fixes of the layers before it."""

    network: Network
    tensors: Tensors
    layer: Layer
    x: TensorInfo

    @property
    def y(self) -> TensorInfo | None:
        return self.tensors(self.layer.port())

    @property
    def earlier(self) -> Network | None:
        return fitted_in(self.network, self.layer)

    @property
    def before(self) -> Resolved | None:
        """The layer when it still fitted, if its input had the same rank then."""
        old = self.earlier.analysis.resolved[self.layer.id] if self.earlier else None
        return old if old and old.inputs[0] and old.inputs[0].rank == self.x.rank else None

    @property
    def old_shape(self) -> Dimensions:
        old = self.before.inputs[0] if self.before else None
        return old.shape if old else self.x.shape

    @property
    def was_repaired(self) -> bool:
        """Whether a fix has changed the layer since it last fitted by design."""
        return self.earlier is not None and self.earlier[self.layer.id].op != self.layer.op

    @property
    def is_computed(self) -> bool:
        parameters = ports_in(self.layer, Role.DYNAMIC)
        return not all(stored_constant(self.network, port) for port in parameters)

    def bound_op(self, layer: Layer) -> Operation:
        """A layer's operation with the known values of its dynamic parameters."""
        op = layer.op
        for slot, port in zip(op.slots, layer.inputs, strict=False):
            info = self.tensors(port) if port and slot.role is Role.DYNAMIC else None
            if info and info.value is not None:
                op = with_dynamic_value(op, slot.name, info.value)
        return op


def find_stale_shape(context: Context) -> StaleShape | None:
    """What is wrong with the sizes that a layer holds, if anything."""
    if context.is_computed and not _may_be_baked(context):
        return None
    match op := context.bound_op(context.layer):
        case Reshape():
            return _reshape(context, op)
        case Pooling() if not op.whole_map and any(op.stride):
            return _pool(context, op) if context.x.rank == len(op.size) + 2 else None
        case Resize() if context.x.rank == 4:
            return _resize(context, op)
        case Slicing():
            return _crop(context, op)
        case SpaceToBatchNd() if context.x.rank == 4 and context.y is None:
            return _blocks(context, op)
    return None


def _may_be_baked(context: Context) -> bool:
    """Whether computed sizes may be stale: exporters also compute them from constants."""
    if has_dynamic_dims(context.network, first_axis=1):
        return False
    if isinstance(context.layer.op, Resize):
        return True
    keeps_batch_dynamic = isinstance(context.layer.op, Reshape) or not has_dynamic_dims(
        context.network
    )
    return context.y is None and keeps_batch_dynamic


def _reshape(context: Context, op: Reshape) -> StaleShape | None:
    given, shape = context.x.shape, None
    if context.before and context.old_shape != given:
        free = op.shape.index(-1) if -1 in op.shape else None
        old_output = context.before.outputs[0].shape
        shape = followed_shape(context.old_shape, old_output, given, free, _merges_before(context))
    if shape is None and context.y is None:
        shape = guessed_shape(op, given)
    if shape is None or (context.y and context.y.shape == shape):
        return None
    written = in_form_of(op, shape, given)
    if context.is_computed and has_dynamic_dims(context.network):
        written = (-1, *shape[1:])
    fix = Fix(
        f"Reshape to [{format_value(written)}]", (with_parameters(context.layer, shape=written),)
    )
    stated = f"its shape [{format_value(op.shape)}]"
    if context.old_shape != given:
        message = f"{stated} was made for an input of {format_shape(context.old_shape)}, not"
    else:
        message = f"{stated} does not fit the {context.x.size} elements of its input of"
    spills_into_batch = bool(context.y and context.y.shape[0] != shape[0] == given[0])
    return StaleShape(f"{message} {format_shape(given)}", fix, spills_into_batch)


def _merges_before(context: Context) -> list[Merge]:
    """The reshapes on the way that the change of size came by, nearest first."""
    assert context.earlier
    old, new = context.earlier.info, context.tensors
    layer, merges = context.layer, []
    for _ in range(MERGE_REACH):
        infos = ((port, old(port), new(port)) for port in ports_in(layer, Role.DATA))
        changed = (
            (port, a.shape, b.shape) for port, a, b in infos if a and b and a.shape != b.shape
        )
        port, was, now = next(changed, (None, (), ()))
        if port is None:
            break
        reshapes = layer is not context.layer and isinstance(layer.op, Reshaping)
        if reshapes and len(was) == len(now) and (merged := old(layer.port())):
            merges.append(Merge(was, merged.shape, now))
        layer = context.network[port.layer]
    return merges


def _pool(context: Context, op: Pooling) -> StaleShape | None:
    image = tuple(map(int, op.layout.sizes(context.x.shape)[1]))
    window = f"its window of {format_shape(op.size)}"
    if context.before and (context.old_shape != context.x.shape or context.was_repaired):
        old = window_of(context.before)
        if any(old.before + old.after) and max(old.kernel) <= _SMALL_WINDOW:
            return None
        facts = zip(covered_axes(context.before), op.size, image, strict=True)
        covered = [whole and size != length for whole, size, length in facts]
        message = f"{window} was made to cover the whole map, which is now {format_shape(image)}"
    elif context.y is None and context.earlier is None:
        covered = [size > length for size, length in zip(op.size, image, strict=True)]
        message = f"{window} exceeds its map of {format_shape(image)}"
    else:
        return None
    if not any(covered):
        return None
    old_pads = op.pads(context.old_shape)
    axes = list(zip(covered, image, op.size, op.stride, op.dilation, strict=True))
    pads = tuple(0 if covered[side // 2] else pad for side, pad in enumerate(old_pads))
    repaired = with_parameters(
        context.layer,
        size=tuple(length if whole else size for whole, length, size, _, _ in axes),
        stride=tuple(length if whole and step > 1 else step for whole, length, _, step, _ in axes),
        dilation=tuple(1 if whole else rate for whole, *_, rate in axes),
        padding=pads if any(pads) else NamedPadding.VALID,
    )
    outputs = op.layout.sizes(context.y.shape)[1] if context.y else image
    grows = any(whole and count > 1 for whole, count in zip(covered, outputs, strict=True))
    fix = Fix(f"Cover the whole {format_shape(image)} map", (repaired,))
    return StaleShape(message, fix, harmful=grows and max(op.size) > _SMALL_WINDOW)


def _resize(context: Context, op: Resize) -> StaleShape | None:
    size = partner_sizes(context.network, context.tensors, context.layer, 4, op.layout.spatial_axes)
    reason = "the tensor that it joins is"
    if (
        size is None
        and context.earlier
        and context.before
        and isinstance(context.before.op, Resize)
    ):
        old = context.before.op
        size, reason = _input_size(context, context.earlier, old), "the network's input is now"
        if size is None and not any(op.scale):
            size, reason = _scaled_size(context, old), "the same factor as before now gives"
    given = op.resolve(context.x).size
    if not size or size == given or given == (1, 1):  # one pixel broadcasts
        return None
    if any(op.scale) and has_dynamic_dims(context.network, first_axis=1):
        return None  # only a factor can follow a dynamic dimension
    repaired = with_parameters(context.layer, size=size, scale=(0.0, 0.0))
    how = "by a fixed factor to" if any(op.scale) else "to a fixed"
    message = f"it resizes {how} {format_shape(given)}, but {reason} {format_shape(size)}"
    return StaleShape(message, Fix(f"Resize to {format_shape(size)}", (repaired,)))


def _input_size(context: Context, earlier: Network, op: Resize) -> Dimensions | None:
    """The size of the input image, if the layer restored that."""
    for layer in earlier.input_layers:
        old, new = earlier.info(layer.port()), context.tensors(layer.port())
        if old and new and old.rank == new.rank == 4:
            for image in (slice(1, 3), slice(2, 4)):
                if old.shape[image] == op.size:
                    return tuple(map(int, new.shape[image]))
    return None


def _scaled_size(context: Context, op: Resize) -> Dimensions | None:
    """The size that keeps a whole factor of upsampling, between centres or between corners."""
    old, new = op.layout.sizes(context.old_shape)[1], op.layout.sizes(context.x.shape)[1]
    for inset in (0, 1):
        pairs = list(zip(op.size, old, strict=True))
        if all(
            was > 1 and size >= was and (size - inset) % (was - inset) == 0 for size, was in pairs
        ):
            factors = ((size - inset) // (was - inset) for size, was in pairs)
            sizes = zip(factors, new, strict=True)
            return tuple(int(factor * (length - inset) + inset) for factor, length in sizes)
    return None


def _crop(context: Context, op: Slicing) -> StaleShape | None:
    given, old_shape = context.x.shape, context.old_shape
    if context.before is None and context.y is None and isinstance(op, Slice):
        return _crop_that_overhangs(context, op)
    was_op = context.before.op if context.before else None
    old = was_op.parts(old_shape) if isinstance(was_op, Slicing) else None
    if old is None:
        return None
    parts = list(old)
    for axis, (part, was, now) in enumerate(zip(old, old_shape, given, strict=True)):
        if not isinstance(part, slice) or (part.step or 1) < 0 or (part.stop or -1) < 0:
            continue
        start, stop, step = part.indices(was)

        partner = None
        if 1 < stop - start < was and step == 1 and all(isinstance(each, slice) for each in old):
            partner = partner_sizes(
                context.network, context.tensors, context.layer, len(given), (axis,)
            )
        if partner and partner[0] <= now and (was, stop - start) != (now, partner[0]):
            centred = abs(start - (was - stop)) <= 1 and start
            start = (now - partner[0]) // 2 if centred else min(start, now - partner[0])
            parts[axis] = slice(start, start + partner[0], part.step)
        elif was != now and 2 * (stop - start) > was and part.stop < 2**30:
            parts[axis] = slice(start, now - (was - stop), part.step)
    repaired = with_parameters(context.layer, **op.parameters_for(parts))
    if (
        (parts == old and not context.was_repaired)
        or repaired.op == op
        or any(isinstance(e, slice) and e.stop is not None and e.stop <= 0 for e in parts)
    ):
        return None
    message = (
        f"its box was made for an input of {format_shape(old_shape)}, not {format_shape(given)}"
    )
    if old_shape == given:
        message = f"its box in {format_shape(given)} no longer matches the tensor that it joins"
    return StaleShape(message, Fix(f"Crop to [{_subscript(parts)}]", (repaired,)))


def _crop_that_overhangs(context: Context, op: Slice) -> StaleShape | None:
    if not len(op.begin) == len(op.size) == context.x.rank:
        return None
    boxes = zip(op.begin, op.size, context.x.shape, strict=True)
    size = tuple(min(size, length - start) for start, size, length in boxes)
    if any(new < 1 and new != old for new, old in zip(size, op.size, strict=True)):
        return None
    fix = Fix(f"Set size to {format_value(size)}", (with_parameters(context.layer, size=size),))
    box = f"{format_value(op.size)} at {format_value(op.begin)}"
    return StaleShape(f"its box of {box} does not fit in {format_shape(context.x.shape)}", fix)


def _subscript(parts: list[slice | int]) -> str:
    return ", ".join(
        f"{part.start or ''}:{part.stop or ''}" if isinstance(part, slice) else str(part)
        for part in parts
    )


def _blocks(context: Context, op: SpaceToBatchNd) -> StaleShape | None:
    """Pad the end to whole blocks, and let the BatchToSpace that follows crop as much more."""
    closing = _closing_layer(context)
    closing_op = context.bound_op(closing) if closing else None
    if not (closing and isinstance(closing_op, BatchToSpaceNd) and closing_op.block == op.block):
        return None
    image, pads, crops = op.layout.sizes(context.x.shape)[1], list(op.pads), list(closing_op.crops)
    for axis, (length, block) in enumerate(zip(image, op.block, strict=True)):
        end = 2 * axis + 1
        spare = min(pads[end], crops[end])
        extra = -(length + pads[end - 1] + pads[end] - spare) % block - spare
        pads[end], crops[end] = pads[end] + extra, crops[end] + extra
    layers = (
        with_parameters(context.layer, pads=tuple(pads)),
        with_parameters(closing, crops=tuple(crops)),
    )
    message = (
        f"its pads of {format_value(op.pads)} do not make whole blocks of "
        f"{format_shape(op.block)} from {format_shape(image)}"
    )
    return StaleShape(
        message, Fix(f"Pad by {format_value(tuple(pads))}, and crop to match", layers)
    )


def _closing_layer(context: Context) -> Layer | None:
    layer, seen = context.layer, set()
    while not isinstance(layer.op, BatchToSpaceNd):
        uses = context.network.uses.get(layer.port(), ())
        if not uses or layer.id in seen:
            return None
        seen.add(layer.id)
        layer = context.network[uses[0].layer]
    return layer
