"""Which feature maps must still agree after a change of output stride, and at which positions."""

from fractions import Fraction

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.geometry import Sliding
from atrous.schema.passes.stride.feature_maps import FeatureMaps

Rates = tuple[Fraction, ...]


def resampled_maps(before: Network, after: Network) -> dict[Port, Rates]:
    """The last maps that are only finer or coarser now, with the factor for each of their axes.

    Past a layer that takes in a whole map, such as a global pool, the values themselves change.
    """
    old, new = FeatureMaps(before), FeatureMaps(after)
    rates: dict[Port, Rates] = {}
    lost: set[Port] = set()
    for layer in before.order:
        if any(port in lost for port in layer.inputs) or not all(
            _keeps_positions(old, layer, port, rates[port])
            for port in layer.inputs
            if port in rates
        ):
            lost.update(layer.ports)
            continue
        for port in layer.ports:
            if found := _rates(old, new, port):
                rates[port] = found
    return {
        port: found
        for port, found in rates.items()
        if any(Port(use.layer) not in rates for use in before.uses.get(port, ()))
    }


def _rates(old: FeatureMaps, new: FeatureMaps, port: Port) -> Rates | None:
    first, second = old.network.info(port), new.network.info(port)
    if not (first and second and first.rank == second.rank):
        return None
    was, now = ([maps.stride(Axis(port, n)) for n in range(first.rank)] for maps in (old, new))
    same = sorted(was) == sorted(now)  # in whichever layout
    return None if same else tuple(map(Fraction, was, now))


def _keeps_positions(maps: FeatureMaps, layer: Layer, port: Port | None, rates: Rates) -> bool:
    if port is None or layer.id not in maps.resolved or maps.interpolates(layer.id):
        return False
    edges = maps.edges[layer.id]
    followed = {e.source for e in edges if e.is_aligned and e.map.effect is not Effect.MIXED}
    if isinstance(layer.op, Sliding):
        followed.update(source for source, *_ in maps.resamplings(layer))
    return all(Axis(port, number) in followed for number, rate in enumerate(rates) if rate != 1)
