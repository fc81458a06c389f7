"""Following dynamic sizes through the small tensors from which a network computes shapes."""

import functools
from collections.abc import Sequence

import numpy as np

from atrous.schema.analysis.symbolic_sizes import Size, became_dynamic
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.operation import DataMovement, Elementwise, Role
from atrous.schema.layers.shapes import BroadcastTo, Fill, Range, Shape, Tile
from atrous.schema.tensors import Array


class SizeValues:
    """For each value that is computed from a size which has become dynamic, that size."""

    def __init__(self) -> None:
        self._sizes: list[Size] = [()]
        self._places: dict[Port | None, Array] = {}  # of each value's size, in that list

    def visit(self, layer: Layer, resolved: Resolved, given: Sequence[Size]) -> None:
        """Note what a layer's values follow. ``given`` are the sizes of its first input."""
        op, places = resolved.op, self._places
        if isinstance(op, Shape):
            numbers = np.arange(len(given)) + len(self._sizes)
            places[layer.port()] = numbers * np.array(list(map(became_dynamic, given)), int)
            self._sizes += given
            return
        known = [places[port] for port in layer.inputs if port in places]
        if not known or len(resolved.outputs) != 1 or resolved.outputs[0].value is None:
            return
        found = np.asarray(max(each.max(initial=0) for each in known))
        if isinstance(op, Elementwise):
            found = functools.reduce(np.maximum, known)
        elif isinstance(op, DataMovement):
            arrays = [
                info.value
                if op.slot(slot).is_index
                else places.get(port, np.zeros(info.shape, int))
                for slot, (port, info) in enumerate(
                    zip(layer.inputs, resolved.inputs, strict=False)
                )
                if info
            ]
            if all(each is not None for each in arrays):
                found = np.reshape(op.evaluate(*arrays), resolved.outputs[0].shape)
        places[layer.port()] = np.broadcast_to(found, resolved.outputs[0].shape)

    def follows_a_size(self, port: Port) -> bool:
        """Whether any value of a tensor does."""
        return port in self._places and bool(self._places[port].any())

    def followed_by(self, layer: Layer) -> dict[int, Size]:
        """By axis from the end, the sizes that a layer's output follows through its parameters."""
        known = [self._places[p] for p in ports_in(layer, Role.DYNAMIC) if p in self._places]
        if not known or not isinstance(layer.op, Range | Fill | BroadcastTo | Tile):
            return {}
        places = functools.reduce(np.maximum, known).ravel().tolist()
        return {axis: self._sizes[at] for axis, at in enumerate(places, -len(places)) if at}
