"""Each edit as a small value, for the history, recovery, recipes and the command line.

A command is also a list of words, such as ``set conv1 dilation=2``. It names layers by the text of
``references``, or as the command line does.
"""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

from atrous.schema import diagnosis
from atrous.schema.edits import clipboard, structure, weights
from atrous.schema.edits.command import (
    COMMANDS,
    Group,
    Names,
    Settings,
    Shapes,
    name_words,
    setting_words,
    shape_words,
)
from atrous.schema.edits.command import Command as Command
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.parameters import edit_together
from atrous.schema.edits.references import (
    reference,
    references,
    resolve,
    resolve_all,
    resolve_tensor,
    slot_index,
)
from atrous.schema.edits.stride import set_output_stride, stride_to_dilation
from atrous.schema.errors import ModelError, naming
from atrous.schema.formats import load
from atrous.schema.ir.graph import LayerId, Use
from atrous.schema.ir.lineage import inherit_across_layouts
from atrous.schema.ir.network import Network
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.fold import fold
from atrous.schema.passes.inlining import WHY_NOT_INLINED, has_control_flow, inline
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import Array


def parse_command(words: Sequence[str]) -> Command:
    """The edit that has these words, its verb first."""
    kind = COMMANDS.get(words[0].lower().removeprefix("--").replace("_", "-")) if words else None
    if kind is None:
        raise ModelError(
            f"'{words[0] if words else ''}' is no edit: choose from {', '.join(COMMANDS)}"
        )
    return kind.from_words(words[1:])


def _ids(network: Network, texts: Names) -> list[LayerId]:
    return [layer.id for layer in resolve_all(network, texts)]


def _some(texts: Names) -> str:
    return texts[0] if len(texts) == 1 else f"{len(texts)} layers"


@dataclass(frozen=True)
class SetParameters(Command, verb="set", usage="LAYER... PARAM=VALUE...", group=Group.PARAMETERS):
    """Change parameters; each goes to those of the layers that have it."""

    layers: Names
    settings: Settings

    @classmethod
    def of(cls, network: Network, layer_ids: Collection[LayerId], /, **values: Any) -> Self:
        """The edit that sets these values on layers given by identity."""
        return cls(references(network, layer_ids), values)

    @property
    def label(self) -> str:
        return f"Set {' '.join(setting_words(self.settings))} on {_some(self.layers)}"

    def apply(self, network: Network) -> Network:
        return edit_together(network, _ids(network, self.layers), setting_words(self.settings))


@dataclass(frozen=True)
class ConvertLayout(Command, verb="layout", usage="NHWC|NCHW", group=Group.REWRITES):
    """Give the whole network one layout; inputs and outputs keep their shapes."""

    layout: str

    is_rewrite = True

    def __post_init__(self) -> None:
        if self.layout.upper() not in Layout.__members__:
            raise ModelError(f"layout takes NHWC or NCHW, not '{self.layout}'")

    @property
    def label(self) -> str:
        return f"Convert to {self.layout.upper()}"

    def apply(self, network: Network) -> Network:
        converted = convert_layout(network, Layout[self.layout.upper()])
        return inherit_across_layouts(network, converted)


@dataclass(frozen=True)
class AcceptFixes(Command, verb="fix", usage="[LAYER...]", group=None):
    """Accept the fixes offered for these layers, or all fixes."""

    layers: Names = ()

    @property
    def label(self) -> str:
        return f"Fix {_some(self.layers)}" if self.layers else "Fix all problems"

    def apply(self, network: Network) -> Network:
        if not self.layers:
            return diagnosis.fix_all(network)
        return diagnosis.fix_layers(network, _ids(network, self.layers))


@dataclass(frozen=True)
class SetInputShapes(
    Command, verb="input-shape", usage="SHAPE...", group=Group.REWRITES, option="[NAME=]1,320,320,3"
):
    """Change the shapes of inputs, each given as all of its sizes."""

    shapes: Shapes

    @property
    def label(self) -> str:
        return f"Set the input to {' and '.join(shape_words(self.shapes))}"

    def apply(self, network: Network) -> Network:
        return set_input_shapes(network, shape_words(self.shapes))


@dataclass(frozen=True)
class SetOutputStride(Command, verb="output-stride", usage="N", group=Group.REWRITES):
    """Trade strides for dilation, or back, until the coarsest feature map has this stride."""

    stride: int

    is_rewrite = needs_sound = True

    @property
    def label(self) -> str:
        return f"Set the output stride to {self.stride}"

    def apply(self, network: Network) -> Network:
        return set_output_stride(network, self.stride)


@dataclass(frozen=True)
class StrideToDilation(Command, verb="stride-to-dilation", usage="LAYER", group=Group.REWRITES):
    """Remove one layer's stride: its shortcuts follow, and later layers dilate."""

    layer: str

    is_rewrite = needs_sound = True

    @property
    def label(self) -> str:
        return f"Turn the stride of {self.layer} into dilation"

    def apply(self, network: Network) -> Network:
        return stride_to_dilation(network, resolve(network, self.layer).id)


@dataclass(frozen=True)
class Fold(Command, verb="fold", usage="[KIND...]", group=Group.REWRITES, option=""):
    """Fold constants, dilation, padding and normalization.

    With ``kinds``, only some of these.
    """

    kinds: Names = ()

    is_rewrite = True

    @property
    def label(self) -> str:
        return f"Fold {', '.join(self.kinds) or 'layers'}"

    def apply(self, network: Network) -> Network:
        return fold(network, self.kinds)


@dataclass(frozen=True)
class Inline(Command, verb="inline", usage="", group=Group.REWRITES):
    """Replace composites, fused operators, known branches and fixed loops by their layers."""

    is_rewrite = True

    @property
    def label(self) -> str:
        return "Inline subgraphs"

    def apply(self, network: Network) -> Network:
        if (inlined := inline(network)) is network and has_control_flow(network):
            raise ModelError(f"no layer can be inlined: {WHY_NOT_INLINED}")
        return inlined


@dataclass(frozen=True)
class Add(Command, verb="add", usage="TYPE [SOURCE] [PARAM=VALUE...]", group=Group.STRUCTURE):
    """Add a layer that reads SOURCE, and that nothing reads yet."""

    kind: str
    source: str = ""
    settings: Settings = ()

    @property
    def label(self) -> str:
        return f"Add {self.kind}"

    def apply(self, network: Network) -> Network:
        source = resolve_tensor(network, self.source) if self.source else None
        return structure.add_layer(network, self.kind, source, setting_words(self.settings))


@dataclass(frozen=True)
class Insert(
    Command, verb="insert", usage="TYPE SOURCE [READER] [PARAM=VALUE...]", group=Group.STRUCTURE
):
    """Put a layer between SOURCE and one of its readers, or all of them."""

    kind: str
    source: str
    reader: str = ""
    settings: Settings = ()

    @property
    def label(self) -> str:
        return f"Insert {self.kind} after {self.source}"

    def apply(self, network: Network) -> Network:
        source, uses = resolve_tensor(network, self.source), None
        if self.reader:
            readers = _ids(network, (self.reader,))
            uses = [use for use in network.uses.get(source, ()) if use.layer in readers]
            if not uses:
                raise ModelError(f"'{self.reader}' does not read {network.label(source.layer)}")
        return structure.insert_layer(
            network, self.kind, source, uses, setting_words(self.settings)
        )


@dataclass(frozen=True)
class Remove(Command, verb="remove", usage="LAYER...", group=Group.STRUCTURE):
    """Remove layers, and connect their readers to what they read."""

    layers: Names

    @property
    def label(self) -> str:
        return f"Remove {_some(self.layers)}"

    def apply(self, network: Network) -> Network:
        return structure.remove_layers(network, _ids(network, self.layers))


@dataclass(frozen=True)
class Connect(Command, verb="connect", usage="SOURCE READER [SLOT]", group=Group.STRUCTURE):
    """Feed an input of READER, by the slot's name or number; else the first that is free."""

    source: str
    reader: str
    slot: str | int = ""

    @property
    def label(self) -> str:
        return f"Connect {self.source} to {self.reader}"

    def apply(self, network: Network) -> Network:
        reader = resolve(network, self.reader)
        use = Use(reader.id, slot_index(network, reader, str(self.slot)))
        return structure.connect(network, resolve_tensor(network, self.source), use)


@dataclass(frozen=True)
class Disconnect(Command, verb="disconnect", usage="READER [SLOT]", group=Group.STRUCTURE):
    """Leave an input of READER unconnected; by default, its first."""

    reader: str
    slot: str | int = ""

    @property
    def label(self) -> str:
        return f"Disconnect {self.reader}"

    def apply(self, network: Network) -> Network:
        reader = resolve(network, self.reader)
        slot = slot_index(network, reader, str(self.slot) or "0")
        return structure.disconnect(network, Use(reader.id, slot))


@dataclass(frozen=True)
class Rename(Command, verb="rename", usage="LAYER NAME", group=Group.PARAMETERS):
    """Give a layer another name."""

    layer: str
    name: str

    @property
    def label(self) -> str:
        return f"Rename {self.layer} to {self.name}"

    def apply(self, network: Network) -> Network:
        return structure.rename(network, resolve(network, self.layer).id, self.name)


@dataclass(frozen=True)
class Duplicate(Command, verb="duplicate", usage="LAYER...", group=Group.STRUCTURE):
    """Add copies of layers, which share their weights and inputs."""

    layers: Names

    @property
    def label(self) -> str:
        return f"Duplicate {_some(self.layers)}"

    def apply(self, network: Network) -> Network:
        return clipboard.duplicate(network, _ids(network, self.layers))


@dataclass(frozen=True)
class Paste(
    Command,
    verb="paste",
    usage="LAYERS [SOURCE]",
    group=Group.STRUCTURE,
    option="FILE LAYER [SOURCE]",
):
    """Add layers from another model; their loose inputs read SOURCE."""

    copied: str  # as ``clipboard.copy_layers`` gives them
    source: str = ""

    @classmethod
    def of(cls, other: Network, layers: Names, source: str = "") -> Self:
        """The edit that pastes these layers of another network, with their weights."""
        return cls(clipboard.copy_layers(other, _ids(other, name_words(layers))), source)

    @classmethod
    def from_option(cls, words: Sequence[str]) -> Self:
        path, layers, *source = words
        with naming(path):
            return cls.of(load(path), layers, *source)

    @property
    def label(self) -> str:
        return "Paste layers"

    def apply(self, network: Network) -> Network:
        source = resolve_tensor(network, self.source) if self.source else None
        return clipboard.paste(network, self.copied, source)


@dataclass(frozen=True)
class MarkOutput(Command, verb="mark-output", usage="SOURCE", group=Group.STRUCTURE):
    """Make a layer's result an output of the network."""

    source: str

    @property
    def label(self) -> str:
        return f"Make {self.source} an output"

    def apply(self, network: Network) -> Network:
        return structure.mark_output(network, resolve_tensor(network, self.source))


@dataclass(frozen=True)
class RemoveOutput(Command, verb="remove-output", usage="OUTPUT", group=Group.STRUCTURE):
    """Remove an output, and the layers that only it needs."""

    output: str

    @property
    def label(self) -> str:
        return f"Remove the output {self.output}"

    def apply(self, network: Network) -> Network:
        return structure.remove_output(network, resolve(network, self.output).id)


@dataclass(frozen=True)
class Extract(Command, verb="extract", usage="FIRST LAST", group=Group.STRUCTURE):
    """Keep only the part from one layer to another, both included."""

    first: str
    last: str

    @property
    def label(self) -> str:
        return f"Extract {self.first} to {self.last}"

    def apply(self, network: Network) -> Network:
        first, last = resolve(network, self.first), resolve(network, self.last)
        return structure.extract(network, first.id, last.id)


@dataclass(frozen=True)
class Reinitialise(Command, verb="reinitialise", usage="LAYER...", group=Group.PARAMETERS):
    """Give layers new, untrained weights that fit their inputs."""

    layers: Names

    @property
    def label(self) -> str:
        return f"Reinitialise {_some(self.layers)}"

    def apply(self, network: Network) -> Network:
        return structure.reinitialise(network, _ids(network, self.layers))


@dataclass(frozen=True)
class ImportWeights(
    Command,
    verb="import-weights",
    usage="LAYER SLOT ARRAY",
    group=Group.PARAMETERS,
    option="LAYER SLOT FILE",
):
    """Replace a layer's weights, bias or other constant.

    The command holds the array, so it outlives the file.
    """

    layer: str
    slot: str
    array: Array | str  # stored as text

    def __post_init__(self) -> None:
        if not isinstance(self.array, str):
            object.__setattr__(self, "array", weights.encode_array(self.array))

    @classmethod
    def from_option(cls, words: Sequence[str]) -> Self:
        layer, slot, path = words
        return cls(layer, slot, weights.read_array(path))

    @classmethod
    def of(
        cls, network: Network, layer_id: LayerId, slot: str | int, path: str | os.PathLike[str]
    ) -> Self:
        """The edit that gives a layer the array in an ``.npy`` file."""
        return cls(reference(network, layer_id), str(slot), weights.read_array(path))

    @property
    def label(self) -> str:
        return f"Import the {self.slot} of {self.layer}"

    def apply(self, network: Network) -> Network:
        layer, array = resolve(network, self.layer), weights.decode_array(str(self.array))
        return weights.import_weights(network, layer.id, self.slot, array)
