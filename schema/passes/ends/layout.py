"""The layout of the inputs and outputs that are images."""

from collections.abc import Iterable
from dataclasses import replace

from atrous.schema.analysis.layout import layout_from_shape, layout_of
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import ports_in
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.operation import Role
from atrous.schema.layers.permutation import moving_channels, permuted
from atrous.schema.layers.reshaping import Reordering, Transpose, inverse_order
from atrous.schema.passes.ends.adapters import add_after, add_before_output
from atrous.schema.passes.layout.convert import cancel_transposes

_SMALLEST_SIDE = 5  # of an image that only its shape shows to be one

Axes = tuple[int, ...]  # where a tensor has its N, H, W and C
_AXES: dict[Layout, Axes] = {Layout.NHWC: (0, 1, 2, 3), Layout.NCHW: (0, 2, 3, 1)}


def image_ends(network: Network) -> dict[LayerId, Layout]:
    """The layout of each input and output that is an image.

    The nearest layer with a layout tells. Without one, only the shape of a picture does.
    """
    known, layouts = _image_axes(network), {axes: layout for layout, axes in _AXES.items()}

    def layout_at(port: Port | None) -> Layout | None:
        if port in known:
            return layouts.get(known[port])
        shape = info.shape if (info := network.info(port)) else ()
        layout = layout_from_shape(shape)
        return layout if layout and min(layout.sizes(shape)[1]) >= _SMALLEST_SIDE else None

    ends = (*network.input_layers, *network.output_layers)
    found = {end.id: layout_at(end.port() if end.outputs else end.input(0)) for end in ends}
    return {layer_id: layout for layer_id, layout in found.items() if layout}


def set_io_layout(network: Network, layout: Layout) -> Network:
    """Give the image inputs and outputs this layout. The layers between keep theirs."""
    others = [network[key] for key, own in image_ends(network).items() if own is not layout]
    if not others:
        return network
    builder, order = Builder(network), moving_channels(4, to_first=layout.channels_first)
    for layer in others:
        if isinstance(layer.op, Input):
            add_after(builder, layer.port(), Transpose(inverse_order(order)))
            builder.update(layer.id, op=replace(layer.op, shape=permuted(layer.op.shape, order)))
        else:
            add_before_output(builder, layer, Transpose(order))
    return cancel_transposes(builder.finish())


def _image_axes(network: Network) -> dict[Port, Axes]:
    """The axes of the images that layers with a layout read and write, and of those around them."""
    known: dict[Port, Axes] = {}

    def images(ports: Iterable[Port]) -> list[Port]:
        return [port for port in ports if (info := network.info(port)) and info.rank == 4]

    def spread(layer: Layer, sources: list[Port], targets: list[Port], *, forward: bool) -> None:
        axes = next((known[port] for port in sources if port in known), None)
        if isinstance(own := layout_of(layer), Layout):
            axes = _AXES[own]
        elif axes and isinstance(layer.op, Reordering):
            axes = tuple(map(layer.op.order.index if forward else layer.op.order.__getitem__, axes))
        elif not (layer.op.permutable or _keeps_shape(network, layer)):
            axes = None
        if axes:
            known.update((port, axes) for port in targets if port not in known)

    for layer in network.order:
        spread(layer, images(ports_in(layer, Role.DATA)), images(layer.ports), forward=True)
    for layer in reversed(network.order):
        spread(layer, images(layer.ports), images(ports_in(layer, Role.DATA)), forward=False)
    return known


def _keeps_shape(network: Network, layer: Layer) -> bool:
    x, y = network.info(layer.input(0)), network.info(layer.port())
    return bool(x and y and x.shape == y.shape)
