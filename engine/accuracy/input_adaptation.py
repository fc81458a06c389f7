"""Giving two networks the same input, though their types, layouts or sizes differ."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from atrous.engine.accuracy.tensors import resample, tensor_info
from atrous.engine.inputs import Assume, is_picture, picture_input, read_inputs, sample_inputs
from atrous.engine.pictures import picture_layout
from atrous.engine.preprocessing import Preprocessing
from atrous.engine.workload import Workload
from atrous.schema.analysis.layout import guess_layout
from atrous.schema.analysis.matching import matching_boundaries
from atrous.schema.analysis.pixels import Normalization, folded_normalization
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.parameters import format_value
from atrous.schema.tensors import Array, Symbol, TensorInfo, format_shape


def adapt_inputs(arrays: Sequence[Array], source: Network, target: Network) -> list[Array]:
    """Inputs of ``source`` as inputs of ``target``; ModelError if they cannot mean the same.

    Floats for a quantized input are its real values.
    """
    if len(arrays) != len(target.input_layers):
        raise ModelError(f"one network has {len(arrays)} inputs and the other {len(target.inputs)}")
    given = {layer.id: array for layer, array in zip(source.input_layers, arrays, strict=True)}
    adapted = {
        new.id: _adapt(given[old.id], source, old.port(), target, new.port())
        for old, new in matching_boundaries(source.input_layers, target.input_layers)
    }
    return [adapted[layer.id] for layer in target.input_layers]


def _adapt(array: Array, source: Network, old: Port, target: Network, new: Port) -> Array:
    had, wanted = tensor_info(source, old), tensor_info(target, new)
    if array.dtype != had.dtype:
        had = TensorInfo(array.shape, array.dtype)
    was, now = folded_normalization(source[old.layer]), folded_normalization(target[new.layer])
    if was != now and array.ndim == 4:
        layout = guess_layout(source, old)
        real = _renormalized(layout.to_channels_last(had.to_real(array)), was, now)
        array, had = np.ascontiguousarray(layout.from_channels_last(real)), TensorInfo(array.shape)
    same_type = (had.dtype, had.quantization) == (wanted.dtype, wanted.quantization)
    same_layout = array.ndim != 4 or guess_layout(source, old) == guess_layout(target, new)
    if same_layout and _takes(wanted, array):
        return array if same_type else wanted.from_real(_rescale(had.to_real(array), had, wanted))
    real = had.to_real(array)
    if real.ndim == 4:
        real = guess_layout(source, old).to_channels_last(real)
    if real.ndim == wanted.rank == 4:
        layout = guess_layout(target, new)
        batch, size, channels = layout.sizes(wanted.shape)
        if channels == real.shape[-1] and real.size:
            real = layout.from_channels_last(resample(real, size)[np.arange(batch) % len(real)])
    elif real.shape[1:] == wanted.shape[1:] and real.ndim == wanted.rank > 0 and real.size:
        real = real[np.arange(wanted.shape[0]) % len(real)]
    if real.size != wanted.size:
        raise ModelError(
            f"{target.label(new.layer)} takes {format_shape(wanted.shape)}, "
            f"and the other network {format_shape(array.shape)}"
        )
    real = _rescale(real.reshape(wanted.shape), had, wanted)
    return np.ascontiguousarray(wanted.from_real(real)).reshape(wanted.shape)


def _renormalized(image: Array, was: Normalization | None, now: Normalization | None) -> Array:
    """A channels-last image for a network that has folded in one normalization, not the other."""

    def per_channel(values: tuple[float, ...]) -> Array:
        return np.resize(np.array(values, np.float32), image.shape[-1])

    if was:
        image = (image - per_channel(was.mean)) / per_channel(was.deviation)
    return image * per_channel(now.deviation) + per_channel(now.mean) if now else image


def _takes(info: TensorInfo, array: Array) -> bool:
    return info.rank == array.ndim and all(
        isinstance(size, Symbol) or size == given
        for size, given in zip(info.shape, array.shape, strict=True)
    )


def _rescale(real: Array, had: TensorInfo, wanted: TensorInfo) -> Array:
    """Plain bytes that hold a picture stand for -1 to 1, as they do when a picture is read."""

    def holds_pixels(info: TensorInfo) -> bool:
        plain_bytes = info.dtype.itemsize == 1 and info.dtype.kind in "iu" and not info.quantization
        return plain_bytes and picture_layout(info.shape) is not None

    if holds_pixels(had):
        real = (real.astype(np.float32) - np.iinfo(had.dtype).min) / 127.5 - 1
    if holds_pixels(wanted):
        real = np.rint((real.clip(-1, 1) + 1) * 127.5) + np.iinfo(wanted.dtype).min
    return real


def inputs_for_both(
    before: Network,
    after: Network,
    path: Path | None = None,
    normalization: str | None = None,
    resizing: str | None = "stretch",
    assume: Assume = lambda guess: None,
) -> tuple[list[Array], list[Array]]:
    """The same input for two networks: from a file that fits the first, or random."""
    if path is None:
        # Random floats may lie outside a quantized input's range; the reverse cannot happen.
        if any(each.scale for each in after.inputs) and not any(
            each.scale for each in before.inputs
        ):
            second = sample_inputs(after)
            return adapt_inputs(second, after, before), second
        first = sample_inputs(before)
    else:
        first = read_inputs(before, path, normalization, resizing, assume)
    second = adapt_inputs(first, before, after)
    if path and is_picture(path) and first[0].size != second[0].size:  # sharper than resizing twice
        preprocessing = Preprocessing.of(before, normalization, resizing)
        second = [picture_input(after, path, preprocessing, assume)]
    return first, second


def paired_workloads(
    before: Network | Workload, after: Network | Workload
) -> tuple[Workload, Workload]:
    """Both as workloads. A bare network gets the same input as the other."""

    def like(network: Network, other: Workload) -> Workload:
        return Workload(network, inputs=adapt_inputs(other.inputs, other.network, network))

    if isinstance(before, Workload):
        return before, after if isinstance(after, Workload) else like(after, before)
    if isinstance(after, Workload):
        return like(before, after), after
    first, second = inputs_for_both(before, after)
    return Workload(before, inputs=first), Workload(after, inputs=second)


def with_inputs_like(network: Network, model: Network) -> Network:
    """The network with the other's input shapes, each in its own layout."""
    shapes = []
    for theirs, ours in matching_boundaries(model.input_layers, network.input_layers):
        shape = tensor_info(model, theirs.port()).shape
        if len(shape) == 4:
            sizes = guess_layout(model, theirs.port()).sizes(shape)
            shape = guess_layout(network, ours.port()).shape(*sizes)
        shapes.append(f"@{network.positions[ours.id]}={format_value(shape)}")
    return set_input_shapes(network, shapes)
