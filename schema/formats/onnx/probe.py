"""The probe: it finds what follows dynamic dimensions, by inferring shapes at other values."""

from functools import cached_property

from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Symbol

_MOST_TRIED_ALONE = 6
_LARGE = 256  # a size at which a difference survives a network's strides


class Probe:
    """Tells which of a network's sizes and parameters are the same for every input."""

    def __init__(self, network: Network) -> None:
        self._network, self.symbols = network, dynamic_dims(network)

    @cached_property
    def _others(self) -> list[Network]:
        # Some symbols must change together, and a network may work at only one value of others.
        alone = [(name,) for name in self.symbols][:_MOST_TRIED_ALONE]
        sizes = self.symbols.items()
        near = {name: size + 1 for name, size in sizes}
        far = {name: size * max(_LARGE // max(size, 1), 2) for name, size in sizes}
        trials = dict.fromkeys(
            tuple((name, values[name]) for name in names)
            for names in (*alone, self.symbols)
            for values in (near, far)
        )
        return [bind(self._network, dict(values)) for values in trials if values]

    def dynamic_axes(self, port: Port) -> set[int]:
        """The axes of a tensor whose sizes follow a dynamic dimension."""
        info = self._network.info(port)
        shape = info.shape if info else ()
        others = filter(None, (other.info(port) for other in self._others))
        sizes = zip(shape, *(each.shape for each in others if each.rank == len(shape)), strict=True)
        return {
            axis
            for axis, each in enumerate(sizes)
            if len(set(each)) > 1 or isinstance(each[0], Symbol)
        }

    def is_settled(self, layer_id: LayerId) -> bool:
        """Whether the layer's resolved parameters are the same at any sizes."""
        op = self._network.analysis.resolved[layer_id].op
        others = (other.analysis.resolved.get(layer_id) for other in self._others)
        return all(other is None or other.op == op for other in others)
