"""Which layer of one network is which layer of another.

Within a document, identities say. Across files, names and weights do where they are unique, and
the rest are found by walking on from layers already matched.
"""

import zlib
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.conversion import Dequantize, Quantize
from atrous.schema.layers.elementwise import ElementwiseBinary
from atrous.schema.layers.operation import Role
from atrous.schema.layers.reduction import Mean
from atrous.schema.layers.reshaping import Reordering, Reshaping
from atrous.schema.tensors import Array, TensorInfo

_REACH = 256  # layers searched downstream of a matched one
_WEIGHT_SAMPLE = 256


def match_layers(before: Network, after: Network) -> dict[LayerId, LayerId]:
    """For each listed layer of ``after`` that has a counterpart, that layer of ``before``."""
    matcher = _Matcher(before, after)
    matcher.pair_unique(lambda network, layer: layer.id)
    if not matcher.matches:  # other layers of one document really are other layers
        matcher.pair_boundaries()
        matcher.pair_unique(lambda network, layer: layer.name and (layer.name, _family(layer)))
        matcher.pair_unique(_fingerprint)
        matcher.pair_by_structure()
        matcher.pair_sources()
    return matcher.matches


def matching_boundaries(old: Sequence[Layer], new: Sequence[Layer]) -> list[tuple[Layer, Layer]]:
    """Two networks' inputs, or outputs: by name if they have the same ones, else by position."""
    if sorted(layer.name for layer in old) == sorted(layer.name for layer in new):
        old, new = (sorted(side, key=lambda layer: layer.name) for side in (old, new))
    return list(zip(old, new, strict=False))


def weights_of(network: Network, layer: Layer) -> list[TensorInfo]:
    """The layer's weights, seen through any conversion of their type."""
    found = []
    for slot, port in enumerate(layer.inputs):
        if port and port.layer in network.layers and layer.op.slot(slot).role is Role.WEIGHT:
            source = network[port.layer]
            converted = isinstance(source.op, Dequantize | Quantize)
            if info := network.info(source.input(0) if converted else port):
                found.append(info)
    return found


def _family(layer: Layer) -> str:
    """The type, but for differences that are only between formats."""
    if isinstance(layer.op, Reshaping):
        return "Reshape"
    if isinstance(layer.op, Reordering):
        return "Transpose"
    if isinstance(layer.op, ElementwiseBinary):
        return layer.op.operation
    return "Pooling2d" if isinstance(layer.op, Mean) else layer.op.type_name


def _weight_sample(network: Network, layer: Layer) -> Array | None:
    weights = weights_of(network, layer)
    if not weights or weights[0].value is None:
        return None
    stored = weights[0].value
    sample = stored.flat[:: max(1, stored.size // _WEIGHT_SAMPLE)].astype(np.float32)
    quantization = weights[0].quantization
    return sample - quantization.zero_point if quantization else sample


def _fingerprint(network: Network, layer: Layer) -> Hashable:
    sample = _weight_sample(network, layer)
    return sample is not None and (_family(layer), zlib.crc32(sample.tobytes()))


def _weight_shape(network: Network, layer: Layer) -> Hashable:
    return next((info.shape for info in weights_of(network, layer)), None)


def _output_size(network: Network, layer: Layer) -> int | None:
    info = network.info(layer.port())
    return info.size if info else None


class _Matcher:
    def __init__(self, before: Network, after: Network) -> None:
        self._before, self._after = before, after
        self.matches: dict[LayerId, LayerId] = {}
        self._taken: set[LayerId] = set()

    def pair_boundaries(self) -> None:
        for old, new in (
            *matching_boundaries(self._before.input_layers, self._after.input_layers),
            *matching_boundaries(self._before.output_layers, self._after.output_layers),
        ):
            self._pair(old.id, new.id)

    def pair_unique(self, key: Callable[[Network, Layer], Hashable]) -> None:
        """Pair the layers whose key no other layer on either side has."""

        def index(network: Network, done: Iterable[LayerId]) -> dict[Hashable, list[LayerId]]:
            found, skipped = defaultdict(list), set(done)
            for layer in network.listed:
                if layer.id not in skipped and (value := key(network, layer)):
                    found[value].append(layer.id)
            return found

        old = index(self._before, self._taken)
        for value, new in index(self._after, self.matches).items():
            if len(new) == len(old.get(value, ())) == 1:
                self._pair(old[value][0], new[0])

    def pair_by_structure(self) -> None:
        # For each layer, the latest matched layer at or above it, as a layer of `before`.
        anchors: dict[LayerId, LayerId] = {}
        for layer in self._after.listed:
            above = [anchors[port.layer] for port in layer.inputs if port and port.layer in anchors]
            anchor = max(above, key=self._before.positions.__getitem__, default=None)
            if anchor and layer.id not in self.matches and not isinstance(layer.op, Input | Output):
                candidates = self._candidates(layer, anchor)
                best = max(candidates, key=lambda each: self._likeness(layer, *each), default=None)
                if best:
                    self._pair(best[0].id, layer.id)
            if not isinstance(layer.op, Constant) and (found := self.matches.get(layer.id, anchor)):
                anchors[layer.id] = found

    def pair_sources(self) -> None:
        """Pair what feeds the same slot of a pair: constants have nothing above them to go by."""
        for new in reversed(self._after.listed):
            old_inputs = self._before[self.matches[new.id]].inputs if new.id in self.matches else ()
            for first, second in zip(old_inputs, new.inputs, strict=False):
                if (
                    first
                    and second
                    and first.layer in self._before.positions
                    and first.layer not in self._taken
                    and second.layer in self._after.positions
                    and second.layer not in self.matches
                    and _family(self._before[first.layer]) == _family(self._after[second.layer])
                ):
                    self._pair(first.layer, second.layer)

    def _candidates(self, layer: Layer, anchor: LayerId) -> Iterator[tuple[Layer, int]]:
        """Unmatched layers of the same family below the anchor, with their distances."""
        shape, family = _weight_shape(self._after, layer), _family(layer)
        pending, seen = deque([(anchor, 0)]), {anchor}
        while pending and len(seen) < _REACH:
            source, distance = pending.popleft()
            uses = (self._before.uses.get(port, ()) for port in self._before[source].ports)
            for reader in (self._before[use.layer] for each in uses for use in each):
                if reader.id in seen or reader.id in self._taken:
                    continue
                seen.add(reader.id)
                its_shape = _weight_shape(self._before, reader)
                same_family = _family(reader) == family
                if same_family and (its_shape == shape or distance == 0):
                    yield reader, distance
                # Only equal weights are proof enough to pass over a layer that has weights.
                elif shape or not its_shape:
                    pending.append((reader.id, distance + 1))

    def _likeness(self, new: Layer, old: Layer, distance: int) -> tuple[float, ...]:
        same_shape = _weight_shape(self._before, old) == _weight_shape(self._after, new)
        first, second = _weight_sample(self._before, old), _weight_sample(self._after, new)
        # Signs survive quantization, so they tell apart the branches of an int8 twin.
        signs = 0.0
        if same_shape and first is not None and second is not None and first.size:
            signs = float(np.mean(np.sign(first) == np.sign(second)))
        same_size = _output_size(self._before, old) == _output_size(self._after, new)
        return same_shape, -distance, signs, same_size, old.op == new.op

    def _pair(self, old: LayerId, new: LayerId) -> None:
        self.matches[new] = old
        self._taken.add(old)
