"""Guessing where a tensor has its channels. Only layers have a layout; tensors do not say."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.geometry import NCHW_TO_NHWC, NHWC_TO_NCHW, AxisOrder, Layout
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.tensors import Dimensions

_MOST_COLOURS = 4
# For each transposition between layouts, the one that it reads and the one that it writes.
_BETWEEN: Mapping[Dimensions, tuple[Layout, Layout]] = {
    NHWC_TO_NCHW: (Layout.NHWC, Layout.NCHW),
    NCHW_TO_NHWC: (Layout.NCHW, Layout.NHWC),
}
_guessed: WeakKeyDictionary[Network, dict[Port | None, Layout]] = WeakKeyDictionary()


def layout_of(layer: Layer) -> AxisOrder | None:
    """A layer's parameter ``layout``, if it has one."""
    return getattr(layer.op, "layout", None)


def guess_layout(network: Network, port: Port | None = None) -> Layout:
    """The likely layout of an image: that of the layers around it, or else the network's first."""
    if port and port.layer in network.layers and (sides := _layouts_at(network[port.layer])):
        return sides[1]
    if network not in _guessed:
        first = next(filter(None, map(layout_of, network.order)), Layout.NHWC)
        known: dict[Port | None, Layout] = {None: _planar(first)}
        for layer in network.order:
            if layout := _layout_after(network, layer, known):
                known.update(dict.fromkeys(layer.ports, layout))
        _guessed[network] = known
    return _guessed[network].get(port) or _guessed[network][None]


def layout_from_shape(shape: Dimensions) -> Layout | None:
    """The layout of a picture, if just one of the two axes is short enough to count colours."""
    fitting = [
        each for each in Layout if len(shape) == 4 and shape[each.channel_axis] <= _MOST_COLOURS
    ]
    return fitting[0] if len(fitting) == 1 else None


def _layout_after(
    network: Network, layer: Layer, known: Mapping[Port | None, Layout]
) -> Layout | None:
    if sides := _layouts_at(layer):
        return sides[1]
    if not isinstance(layer.op, Input):
        return next((known[port] for port in layer.inputs if port and port in known), None)
    readers = (_layouts_at(network[use.layer]) for use in network.uses.get(layer.port(), ()))
    sides = next(filter(None, readers), None)
    if not sides and (layout := layout_from_shape(layer.op.shape)):
        return layout
    sides = sides or next(filter(None, map(_layouts_at, network.order)), None)
    return sides[0] if sides else None


def _layouts_at(layer: Layer) -> tuple[Layout, Layout] | None:
    if own := layout_of(layer):
        return _planar(own), _planar(own)
    return _BETWEEN.get(layer.op.order) if isinstance(layer.op, Reordering) else None


def _planar(layout: AxisOrder) -> Layout:
    return Layout.NCHW if layout.channels_first else Layout.NHWC
