"""The edits that suit a network to a device, and its inputs and outputs to an application."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.pixels import Normalization
from atrous.schema.edits.command import (
    Command,
    EditContext,
    EditResult,
    Group,
    Names,
    Settings,
    setting_words,
)
from atrous.schema.edits.references import resolve, resolve_all, resolve_tensor
from atrous.schema.edits.replacement import find_matches, replace_layers
from atrous.schema.edits.structure import cut_after
from atrous.schema.errors import ModelError
from atrous.schema.formats.metadata import read_metadata
from atrous.schema.ir.graph import Port
from atrous.schema.ir.lineage import inherit, inherit_across_layouts
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.ends.layout import image_ends, set_io_layout
from atrous.schema.passes.ends.preprocessing import fold_preprocessing
from atrous.schema.passes.ends.types import set_io_type
from atrous.schema.tensors import format_shape

IO_TYPES = ("float32", "int8", "uint8")


class _Notes(NamedTuple):
    texts: list[str]

    def lines(self) -> list[str]:
        return self.texts


@dataclass(frozen=True)
class _Reporting(Command):
    """An edit that says what it did."""

    def apply(self, network: Network) -> Network:
        return self._edit(network)[0]

    def run(self, network: Network, context: EditContext) -> EditResult:
        edited, notes = self._edit(network)
        return EditResult(edited, _Notes(notes))

    def _edit(self, network: Network) -> tuple[Network, list[str]]:
        raise NotImplementedError


@dataclass(frozen=True)
class Replace(
    _Reporting, verb="replace", usage="FROM TO [LAYER...] [PARAM=VALUE...]", group=Group.STRUCTURE
):
    """Replace each layer type, function or composite FROM, everywhere or only at LAYER."""

    old: str
    new: str
    layers: Names = ()
    settings: Settings = ()

    @property
    def label(self) -> str:
        return f"Replace {self.old} by {self.new}"

    def _edit(self, network: Network) -> tuple[Network, list[str]]:
        within = [layer.id for layer in resolve_all(network, self.layers)]
        matches = find_matches(network, self.old, within)
        edited = replace_layers(network, matches, self.new, setting_words(self.settings))
        done = [
            x.layers[-1] for x in matches if edited[x.layers[-1]].op != network[x.layers[-1]].op
        ]
        notes = [f"Replaced {len(done)} {self.old} by {self.new}."]
        if any((info := network.info(Port(each))) and info.quantization for each in done):
            notes.append(
                "Quantized ranges are estimated from the old ones: quantize to measure them."
            )
        return edited, notes


@dataclass(frozen=True)
class CutAfter(
    Command, verb="cut-after", usage="LAYER...", group=Group.STRUCTURE, option="LAYER [LAYER]"
):
    """Make these layers' results the only outputs, and drop all that they do not need."""

    layers: Names

    @property
    def label(self) -> str:
        return (
            f"Cut after {self.layers[0] if len(self.layers) == 1 else f'{len(self.layers)} layers'}"
        )

    def apply(self, network: Network) -> Network:
        if not (ports := [port for text in self.layers for port in _results(network, text)]):
            raise ModelError("there is no tensor to cut after")
        return cut_after(network, ports)


@dataclass(frozen=True)
class SetIoLayout(_Reporting, verb="io-layout", usage="NHWC|NCHW", group=Group.REWRITES):
    """Give the inputs and outputs that are images this layout."""

    layout: str

    needs_sound = True

    def __post_init__(self) -> None:
        if self.layout.upper() not in Layout.__members__:
            raise ModelError(f"io-layout takes NHWC or NCHW, not '{self.layout}'")

    @property
    def label(self) -> str:
        return f"Make inputs and outputs {self.layout.upper()}"

    def _edit(self, network: Network) -> tuple[Network, list[str]]:
        if not (images := image_ends(network)):
            raise ModelError("no input or output is known to be an image of rank 4")
        edited = set_io_layout(network, Layout[self.layout.upper()])
        notes = [
            f"{name} stays {format_shape(end.shape)}: nothing shows that it is an image."
            for name, end in _ends(edited).items()
            if end.shape and len(end.shape) == 4 and end.layer not in images
        ]
        return inherit_across_layouts(network, edited), [*_changed_ends(network, edited), *notes]


@dataclass(frozen=True)
class SetIoType(_Reporting, verb="io-type", usage="|".join(IO_TYPES), group=Group.REWRITES):
    """Store the inputs and outputs that hold real numbers in this type."""

    dtype: str

    needs_sound = True

    def __post_init__(self) -> None:
        if self.dtype.lower() not in IO_TYPES:
            raise ModelError(f"io-type takes one of {', '.join(IO_TYPES)}, not '{self.dtype}'")

    @property
    def label(self) -> str:
        return f"Make inputs and outputs {self.dtype.lower()}"

    def _edit(self, network: Network) -> tuple[Network, list[str]]:
        dtype = np.dtype(self.dtype.lower())
        edited = set_io_type(network, dtype)
        notes = [
            f"{name} stays {end.dtype.name}: "
            + ("no range is known for it." if end.dtype.kind == "f" else "it has no scale.")
            for name, end in _ends(edited).items()
            if end.dtype is not None and end.dtype != dtype
        ]
        return inherit(network, edited), [*_changed_ends(network, edited), *notes]


@dataclass(frozen=True)
class FoldPreprocessing(
    _Reporting, verb="fold-preprocessing", usage="NORMALIZATION [INPUT]", group=Group.REWRITES
):
    """Fold a picture's normalization into the first layer, so that the input takes pixels."""

    normalization: str
    input: str = ""

    needs_sound = True

    def __post_init__(self) -> None:
        try:
            Normalization.parse(self.normalization)
        except ModelError as error:
            raise ModelError(f"fold-preprocessing: {error.reason}") from None

    @property
    def label(self) -> str:
        return f"Fold the normalization {self.normalization}"

    def _edit(self, network: Network) -> tuple[Network, list[str]]:
        images = image_ends(network)
        chosen = [resolve(network, self.input)] if self.input else network.input_layers
        pictures = [each for each in chosen if each.id in images and each in network.input_layers]
        if len(pictures) != 1:
            several = "several inputs are images: name one"
            raise ModelError(several if pictures else f"{self.input or 'it'} has no image input")
        layer, normalization = pictures[0], Normalization.parse(self.normalization)
        edited, reason = fold_preprocessing(network, layer.id, images[layer.id], normalization)
        notes = [f"Input '{layer.name}' now takes pixels from 0 to 255.", reason]
        if (stated := read_metadata(network)).deviation or stated.ultralytics_task:
            notes.append("The metadata still implies the old normalization: use --normalise raw.")
        return inherit(network, edited), list(filter(None, notes))


def _results(network: Network, text: str) -> list[Port]:
    """The tensors of the layers that the text names, an Output's too; with ``#N``, one."""
    try:
        layers = resolve_all(network, [text])
    except ModelError:
        return [resolve_tensor(network, text)]
    return [port for layer in layers for port in layer.ports or layer.inputs if port]


def _ends(network: Network) -> dict[str, Binding]:
    sides = {"Input": network.inputs, "Output": network.outputs}
    return {f"{side} '{end.name}'": end for side, ends in sides.items() for end in ends}


def _changed_ends(before: Network, after: Network) -> Iterator[str]:
    old = _ends(before)
    for name, end in _ends(after).items():
        if end != old[name] and end.shape is not None and end.dtype is not None:
            steps = f", scale {end.scale:g}, zero point {end.zero_point}" if end.scale else ""
            yield f"{name} is {format_shape(end.shape)} {end.dtype.name}{steps}."
