"""What a layer or network remembers of its .armnn file, so that a save is faithful to it."""

from dataclasses import dataclass
from enum import Enum

from atrous.schema.formats.armnn.records import Record
from atrous.schema.formats.armnn.tensors import StoredType
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network


@dataclass(frozen=True, eq=False)
class Origin:
    """How the file stored a layer. The writer reuses whatever of it still holds."""

    record: Record  # with only those tensors that did not become constants
    outputs: tuple[StoredType, ...]
    shape_source: Port | None = None  # of a Fill: an input whose values Arm NN never reads


class Adapter(Enum):
    """The origin of a layer that the file only implies, and that saving folds away again."""

    WEIGHT_ORDER = "a Transpose that puts computed weights in the canonical order"
    SLOT_SHAPE = "a Reshape for an input slot that overrides its tensor's shape"
    ZEROS = "a Fill for a ScatterNd that is given a shape instead of a tensor"


@dataclass(frozen=True)
class FileOrigin:
    """The generation of the file that a network was read from."""

    generation: str
    release: str  # the generation that a plain save writes
    notes: tuple[str, ...] = ()  # what any save changes


def origin_of(layer: Layer) -> Origin | None:
    """The layer's origin, if it was read from an .armnn file."""
    return layer.origin if isinstance(layer.origin, Origin) else None


def file_origin(network: Network) -> FileOrigin | None:
    """The network's origin, if it was read from an .armnn file."""
    origin = network.source.origin if network.source else None
    return origin if isinstance(origin, FileOrigin) else None


def stored_record(layer: Layer) -> Record:
    """The record that the layer was read from, or one of no kind."""
    return layer.origin.record if isinstance(layer.origin, Origin) else Record("")
