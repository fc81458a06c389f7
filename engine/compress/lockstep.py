"""Carrying the same samples through several networks, in bounded memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from atrous.engine.compress.frontier import Frontier
from atrous.engine.memory import live_bytes
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph
from atrous.schema.tensors import Array

HELD_BYTES = 2**30  # for all samples' tensors, in all networks
_FEWEST = 8


class Track(NamedTuple):
    """A network, the graph in which its later layers may change, and each sample's inputs."""

    network: Network
    graph: Graph
    inputs: Sequence[Sequence[Array]]


class Lockstep:
    """A Frontier for each network, with as many of the samples as fit from a layer on.

    Early maps are large, so a few samples give many positions. Late ones need every sample, and
    have room for them: the frontiers then start again.
    """

    def __init__(self, tracks: Sequence[Track], waiting: Callable[[], None]) -> None:
        self._tracks, self._waiting = tracks, waiting
        self._peaks = [_later_peaks(each.network) for each in tracks]
        self._frontiers: list[Frontier] = []
        self.count = 0  # of the samples in use, which are the first

    def at(self, layer_id: LayerId) -> list[Frontier]:
        """The frontiers with which to visit this layer. Layers are visited in order."""
        total = len(self._tracks[0].inputs)
        room = HELD_BYTES // max(sum(peaks[layer_id] for peaks in self._peaks), 1)
        count = min(total, max(room, _FEWEST))
        if count >= 2 * self.count or self.count < count == total:
            self.count = count
            self._frontiers = [
                Frontier(each.graph, each.inputs[:count], self._waiting) for each in self._tracks
            ]
        return self._frontiers


def _later_peaks(network: Network) -> dict[LayerId, int]:
    alive, later = live_bytes(network), network.order[::-1]
    peaks = np.maximum.accumulate([alive.get(layer.id, 0) for layer in later])
    return {layer.id: int(peak) for layer, peak in zip(later, peaks, strict=True)}
