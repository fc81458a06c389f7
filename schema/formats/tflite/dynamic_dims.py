"""Dynamic dimensions: making a file that LiteRT can resize, and checking that it is one."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from atrous.schema.formats.tflite import operators
from atrous.schema.formats.tflite.origin import FileOrigin
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.convolution import Convolution, TransposeConvolution
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.indexing import Gather, Indexing, Slice, StridedSlice
from atrous.schema.layers.joining import Pad, Splitter
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.pooling import Pooling, PoolKind, Rounding
from atrous.schema.layers.random import Random
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Reshaping, Squeeze
from atrous.schema.layers.resize import Coordinates, Resize
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Tile
from atrous.schema.layers.sorting import TopK
from atrous.schema.layers.spectral import Stft
from atrous.schema.passes.decompose import movement, resizable, spectral, windows
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter, is_a
from atrous.schema.tensors import INT32, Dimensions, TensorInfo

_SIZE_DEPENDENT = (
    "its operators would depend on the size of a dynamic dimension: "
    "give the input a fixed shape, as with --input-shape"
)


@dataclass(frozen=True)
class RunTimeSizes:
    """The rule that has the file compute whatever differs between sizes, and store the rest."""

    samples: Sequence[Network]  # the network at several sizes, with its channels last
    file: FileOrigin | None

    def __call__(self, rw: Rewriter[Operation]) -> Result | None:
        layer, first = rw.layer, self.samples[0].layers.get(rw.layer.id)
        if first is None or first.op is not layer.op:  # this rule made it
            return None
        if self.file and self.file.keeps_dynamic_parameters(layer):
            return None
        seen = [each for sample in self.samples if (each := sample.resolved(layer.id))]
        if result := _for_varying_shapes(rw, seen):
            return result
        if not ports_in(layer, Role.DYNAMIC):
            return None
        varies = any(each.op != rw.op for each in seen)
        if varies and (result := _with_computed_parameters(rw, seen)):
            return result
        copies = rw.add_several(replace(rw.static_op), *rw.operands, like=rw.outputs)
        return copies[0] if len(copies) == 1 else copies


def _varying_axes(infos: Sequence[TensorInfo | None]) -> set[int]:
    shapes = (info.shape for info in infos if info)
    return {axis for axis, sizes in enumerate(zip(*shapes, strict=False)) if len(set(sizes)) > 1}


def _for_varying_shapes(rw: Rewriter[Operation], seen: Sequence[Resolved]) -> Result | None:
    axes = _varying_axes([each.inputs[0] for each in seen if each.inputs])
    results = _varying_axes([each.outputs[0] for each in seen])
    if is_a(rw, Reshaping):
        return _reshape(rw, results)
    if is_a(rw, BroadcastTo) and results:
        return resizable.broadcast(rw)
    if is_a(rw, Splitter) and rw.op.axis in axes:
        return resizable.split(rw)
    if is_a(rw, Stft) and {0, 1} <= axes:
        return spectral.stft_of_any_batch(rw)
    if is_a(rw, Indexing) and rw.op.negative_indices and _are_known_at_some_sizes(seen):
        return resizable.indices_from_start(rw)
    if is_a(rw, Indexing) and movement.may_count_from_the_end(rw):
        op = rw.op
        indexed = [op.axis] if isinstance(op, Gather) else range(rw.info(1).shape[-1])
        return resizable.indices_from_start(rw) if axes.intersection(indexed) else None
    if is_a(rw, Resize) and (axes | results) & {1, 2}:
        return _resize(rw, seen, results)
    if is_a(rw, Sliding) and axes - {0}:
        return _sliding(rw)
    return None


def _are_known_at_some_sizes(seen: Sequence[Resolved]) -> bool:
    """Whether the indices follow the size. Inference knows them only where they are few."""
    indices = [info for each in seen if (info := each.inputs[1])]
    return bool(_varying_axes(indices)) and any(each.value is not None for each in indices)


def _reshape(rw: Rewriter[Reshaping], varying: set[int]) -> Port | None:
    op, shape = rw.op, rw.output.shape
    is_computed = bool(ports_in(rw.layer, Role.DYNAMIC))
    is_plain = (
        isinstance(op, Reshape) and not is_computed and not (op.zero_copies and 0 in op.shape)
    )
    if is_plain or isinstance(op, Squeeze | ExpandDims):
        return None
    if len(varying) > 1 or (varying and 0 in shape):
        return resizable.reshape(rw)
    sizes = tuple(-1 if axis in varying else int(size) for axis, size in enumerate(shape))
    return rw.add(Reshape(sizes), rw.x)


def _resize(rw: Rewriter[Resize], seen: Sequence[Resolved], varying: set[int]) -> Port:
    """The operator, where one mode of it samples alike at every size; else gathers."""
    op, modes = rw.op, set()
    for each in seen:
        assert isinstance(each.op, Resize)
        assert each.inputs[0]
        modes.add(operators.resize_mode(each.op, each.inputs[0].shape[1:3]))
    mode, *others = modes
    # The operator derives its step from the rounded size, which a fraction's differs from.
    is_exact = op.coordinates is Coordinates.ALIGN_CORNERS or not any(n % 1 for n in op.scale)
    if mode is None or others or not is_exact or resizable.dynamic_port(rw, "scale"):
        return resizable.resize_by_gathering(rw)
    native = operators.resize_of(op.method, mode)
    if varying & {1, 2}:
        return rw.add(native, rw.x, resizable.resized_size(rw))
    return rw.add(replace(native, size=op.size), rw.x)


def _sliding(rw: Rewriter[Sliding]) -> Port | None:
    """A window that neither SAME nor VALID places at every size, after a Pad."""
    op, padding, window = rw.op, rw.edited.padding, windows.window_of(rw)
    is_strided = max(op.stride) > 1
    if is_a(rw, Convolution):
        follows_size = padding is NamedPadding.SAME_LOWER and is_strided
        is_forward = not isinstance(op, TransposeConvolution)
        return resizable.explicit_pad(rw) if follows_size and is_forward else None
    if not is_a(rw, Pooling) or rw.edited.whole_map:
        return None
    pool = rw.op
    if not pool.counts(window).all():
        return None
    is_same = padding is NamedPadding.SAME or (not is_strided and operators.is_same_padding(window))
    is_padded = any(pool.padding) or padding in (NamedPadding.SAME, NamedPadding.SAME_LOWER)
    counts_padding = pool.count_padding and pool.kind is not PoolKind.MAX
    rounds_up = pool.rounding is Rounding.CEILING and is_strided
    is_placed = not rounds_up and (not is_padded or (is_same and not counts_padding))
    return None if is_placed and windows.is_contiguous(window) else resizable.pool(rw)


def _with_computed_parameters(rw: Rewriter[Operation], seen: Sequence[Resolved]) -> Result | None:
    """The layer with its dynamic parameters as its operator takes them, if that takes any."""
    op = rw.op
    if is_a(rw, StridedSlice):
        return resizable.strided_slice(rw)
    match op:
        case Fill():
            shape = resizable.parameter(rw, "shape")
            return rw.add(replace(op, shape=()), shape, like=rw.output)
        case Tile():
            return rw.add(Tile(), rw.x, resizable.parameter(rw, "multiples"))
        case Slice():
            bounds = (resizable.parameter(rw, name) for name in ("begin", "size"))
            return rw.add(Slice(), rw.x, *bounds)
        case Pad() if all(min(_pads(each.op)) >= 0 for each in seen):
            pairs = rw.add(Reshape((-1, 2)), resizable.parameter(rw, "pads"))
            return rw.add(replace(op, pads=()), rw.x, pairs)
        case TopK():
            k = rw.add(Reshape(()), resizable.cast(rw, rw.port(1), INT32))
            return rw.add_several(op, rw.x, k, like=rw.outputs)
        case Random():
            return rw.add(
                replace(op, shape=()), None, resizable.parameter(rw, "shape"), like=rw.output
            )
        case Range():
            dtype, ports = rw.output.dtype, rw.layer.inputs
            scalars = (
                port and resizable.cast(rw, rw.add(Reshape(()), port), dtype) for port in ports
            )
            return rw.add(replace(rw.edited), *scalars, like=rw.output)
    return None


def _pads(op: Operation) -> Dimensions:
    assert isinstance(op, Pad)
    return op.pads


def computes_shapes(network: Network) -> bool:
    """Whether some operator of a legal network would get a shape that is computed at run time."""
    return any(
        ports_in(layer, Role.DYNAMIC) or isinstance(layer.op, TransposeConvolution)
        for layer in network.order
    )


def refuse_size_dependent(attempts: Sequence[Legalization], samples: Sequence[Network]) -> None:
    """In the first attempt, refuse each layer that another size would have decomposed otherwise."""
    main = attempts[0]
    for attempt in attempts[1:]:
        for layer_id, reason in attempt.refusals.items():
            main.refuse(layer_id, reason)
    for attempt, sample in zip(attempts, samples, strict=True):
        refuse_other_shapes(main, attempt.network, sample)
    first, *others = (_forms(attempt, main, samples[0]) for attempt in attempts)
    for layer_id, form in first.items():
        if any(other.get(layer_id) != form for other in others):
            main.refuse(layer_id, _SIZE_DEPENDENT)


def refuse_other_shapes(legalization: Legalization, written: Network, wanted: Network) -> None:
    """Refuse the layers broken at this size, and the first whose shape is not as wanted."""
    for problem in written.analysis.problems:
        if not problem.warning:
            legalization.refuse(problem.layer, _SIZE_DEPENDENT)
    for port, info in wanted.analysis.tensors.items():
        if (got := written.info(port)) and got.shape != info.shape:
            legalization.refuse(port.layer, _SIZE_DEPENDENT)
            return


def _forms(
    attempt: Legalization, main: Legalization, before: Network
) -> dict[LayerId, list[object]]:
    """By layer of the original, all that the file would store of the layers in its place."""
    forms: defaultdict[LayerId, list[object]] = defaultdict(list)
    for layer in attempt.network.order:
        was = before.layers.get(layer.id)
        if was and isinstance(was.op, Constant | Input):
            continue
        source = layer.id if was else attempt.source_of(layer.id)
        forms[main.source_of(source)].append(_form(layer, attempt.network.resolved(layer.id)))
    return forms


def _form(layer: Layer, resolved: Resolved | None) -> object:
    if isinstance(layer.op, Constant):
        return layer.op.value.shape, layer.op.value.tobytes()
    is_worked_out = (
        resolved and not ports_in(layer, Role.DYNAMIC) and not isinstance(layer.op, Sliding)
    )
    return resolved.op if resolved and is_worked_out else layer.op
