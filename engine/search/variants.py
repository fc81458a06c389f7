"""The networks that a search can try, each with the edits that make it.

Pruning and quantizing take minutes, and come first. A size and a stride take none, and come last,
so that one pruned and quantized network serves for all of them.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from atrous.engine.compress.edits import calibration_samples
from atrous.engine.compress.pruning.pruner import Pruner
from atrous.engine.pictures import picture_layout
from atrous.schema.diagnosis import require_sound
from atrous.schema.edits import (
    Editor,
    Prune,
    QuantizeNetwork,
    SetInputShapes,
    SetIoType,
    SetOutputStride,
)
from atrous.schema.edits.command import Command, EditContext
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.quantize.precision import Precision
from atrous.schema.passes.stride.feature_maps import FeatureMaps
from atrous.schema.tensors import Symbol

_SMALLEST = 0.25  # of a side
_FINE_STEPS, _COARSE_STEPS = 16, 6  # at least, to a side


@dataclass(frozen=True)
class Variant:
    """A point of the search. Zero and None leave the network as it is."""

    pruned: int = 0  # percent of the MACs
    precision: Precision | None = None
    stride: int = 0
    cut: int = 0  # pixels off the input's longer side


class Made(NamedTuple):
    """A network, and the edits that lead to it."""

    network: Network
    commands: tuple[Command, ...] = ()


class Variants:
    """Makes the variants of one network, and keeps those that took long.

    ``bound`` is the network at the samples' size, and ``settings`` name the calibration samples.
    With ``integer_ends``, quantizing also gives the inputs and outputs their integer types.
    """

    def __init__(
        self,
        network: Network,
        bound: Network,
        settings: dict[str, object],
        context: EditContext,
        *,
        has_pictures: bool,
        keep_layers: bool,
        integer_ends: bool,
    ) -> None:
        self._network, self._keep_layers = network, keep_layers
        self._integer_ends = integer_ends
        self._settings, self._context = settings, context
        self._compressed = {Variant(): Made(network)}
        self._stride = FeatureMaps(fold_dilation(bound)).coarsest
        self._shape = (bound.inputs[0].shape or ()) if len(bound.inputs) == 1 else ()
        self._axes: tuple[int, ...] = ()
        layout = picture_layout(self._shape)
        # An array of one channel is as likely a spectrogram, which has no smaller form.
        if layout and (has_pictures or self._shape[layout.channel_axis] > 1):
            self._axes = tuple(axis for axis in (1, 2, 3) if axis != layout.channel_axis % 4)
        self._side = max((int(self._shape[axis]) for axis in self._axes), default=0)
        self.fine_step = _power_of_two_below(self._side / _FINE_STEPS)
        coarse = min(_power_of_two_below(self._side / _COARSE_STEPS), self._stride)
        self._coarse_step = max(coarse, self.fine_step)

    @property
    def cuts(self) -> range:
        """The sizes to try first. They keep every stride's remainder, where the input is large."""
        return range(0, int(self._side * (1 - _SMALLEST)) + 1, self._coarse_step)

    @cached_property
    def strides(self) -> list[int]:
        """The network's own, and the coarser ones that its dilated layers allow."""
        found = [0]
        for stride in (2 * self._stride, 4 * self._stride):
            try:
                self.make(Variant(stride=stride))
            except ModelError:
                break
            found.append(stride)
        return found

    @property
    def computes_in_integers(self) -> bool:
        """Whether the network is quantized already. Pruning then quantizes it again by itself."""
        network = self._network
        ports = (layer.input(0) for layer in network.order if isinstance(layer.op, Weighted))
        return any(port and (info := network.info(port)) and info.quantization for port in ports)

    @cached_property
    def pruner(self) -> Pruner:
        """What a recipe's ``prune`` would use. It measures the layers once, for all percentages."""
        command = Prune(1).with_settings(**self._settings)
        samples = calibration_samples(command, self._network, self._context)
        assert samples
        progress = self._context.progress
        return Pruner(self._network, samples, keep_layers=self._keep_layers, progress=progress)

    def label(self, variant: Variant) -> str:
        """A variant in a few words."""
        sides = "×".join(str(self._sides(variant.cut)[axis]) for axis in self._axes)
        stored = {Precision.WEIGHTS: "int8 weights", Precision.FLOAT16: "float16 weights"}
        parts = (
            variant.pruned and f"pruned {variant.pruned}%",
            variant.precision and stored.get(variant.precision, variant.precision.value),
            variant.stride and f"stride {variant.stride}",
            variant.cut and f"input {sides}",
        )
        return ", ".join(each for each in parts if each) or "the model as it is"

    def make(self, variant: Variant) -> Made:
        """The variant's network, or ModelError if the network has no such form."""
        network, commands = self.compressed(variant)
        editor = Editor(network)
        if variant.stride:
            editor.apply(SetOutputStride(variant.stride))
            editor.accept_fixes()
        if variant.cut:
            given, sides = self._network.inputs[0].shape or (), self._sides(variant.cut)
            kept = (-1 if isinstance(size, Symbol) else size for size in given)
            editor.apply(SetInputShapes(tuple(sides.get(*each) for each in enumerate(kept))))
            editor.accept_fixes()
        require_sound(editor.network)
        return Made(editor.network, (*commands, *editor.history))

    def compressed(self, variant: Variant) -> Made:
        """The variant at the network's own size and stride."""
        key = Variant(variant.pruned, variant.precision)
        if key not in self._compressed:
            self._compressed[key] = self._quantized(key) if key.precision else self._pruned(key)
        return self._compressed[key]

    def _pruned(self, variant: Variant) -> Made:
        means = "channels" if self._keep_layers else "any"
        command = Prune(variant.pruned, prune_by=means).with_settings(**self._settings)
        return Made(self.pruner.prune(variant.pruned).network, (command,))

    def _quantized(self, variant: Variant) -> Made:
        assert variant.precision
        network, commands = self.compressed(replace(variant, precision=None))
        command = QuantizeNetwork(variant.precision)
        if variant.precision.activations is not None:
            command = command.with_settings(**self._settings)
        editor = Editor(command.run(network, self._context).network)
        if variant.precision is Precision.INT8 and self._integer_ends:
            with suppress(ModelError):  # an end that stays in float shows as a fallback
                editor.apply(SetIoType("int8"))
        return Made(editor.network, (*commands, command, *editor.history))

    def _sides(self, cut: int) -> dict[int, int]:
        """Each side after a cut, by axis. The shorter one loses in proportion, in whole steps."""
        step = self.fine_step if cut % self._coarse_step else self._coarse_step
        sides = {axis: int(self._shape[axis]) for axis in self._axes}
        return {
            axis: max(side - step * round(cut * side / self._side / step), min(side, step))
            for axis, side in sides.items()
        }


def _power_of_two_below(value: float) -> int:
    return 1 << max(int(value).bit_length() - 1, 0)
