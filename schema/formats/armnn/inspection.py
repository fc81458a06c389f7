"""An .armnn file's layers, for people to read."""

from collections.abc import Iterator

from atrous.schema.formats.armnn.origin import origin_of
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network


def metadata(network: Network) -> Iterator[tuple[str, object]]:
    """Nothing: the format has no metadata beyond its generation."""
    yield from ()


def operators(network: Network, layer: Layer) -> Iterator[tuple[str, dict[str, object]]]:
    """The record that became the layer, with its descriptor."""
    if origin := origin_of(layer):
        yield f"{origin.record.kind}Layer", dict(origin.record.descriptor)
