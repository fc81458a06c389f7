"""Dilation becomes stride: where only every n-th row and column is ever mixed, the rest can go."""

from atrous.schema.analysis.axis_mapping import Axis, covered_axes, image_axes, links, window_of
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names, ports_in
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Layout, Sliding
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.operation import Role
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.resize import Resize
from atrous.schema.passes.stride.feature_maps import Maps
from atrous.schema.passes.stride.windows import Line, lines_of, with_lines


def coarsen(maps: Maps, factor: int) -> Network:
    """Give the last layers before the dilated ones this stride, and divide the dilations by it."""
    network, builder = maps.network, Builder(maps.network)
    dilated = [layer for layer in network.order if _is_dilated(maps, layer)]
    grids = {maps.grid(axis) for layer in dilated for axis in _image(layer)}
    grids = {grid for grid in grids if maps.jump(grid) == maps.coarsest}
    thinnable = _thinnable(maps, factor, grids)
    thin: dict[Port, Layout] = {}
    names = Names(network.order)
    for layer in network.order:
        if not (layer.outputs and thinnable.issuperset(layer.ports)):
            continue
        if isinstance(layer.op, Sliding):
            builder.put(_thinned(maps, layer, factor, layer.inputs[0] in thin))
            thin[layer.port()] = layer.op.layout
        elif layouts := [thin[port] for port in layer.inputs if port in thin]:
            for slot, port in enumerate(layer.inputs):
                if port and port not in thin and port in _maps_read(maps, layer, grids):
                    pool = Pooling2d((factor, factor), size=(1, 1), layout=layouts[0])
                    name = names.fresh(f"{layer.name}_shortcut")
                    shortcut = builder.add(
                        pool, port, name=name, tensor=Tensor(name), before=layer.id
                    )
                    builder.connect(Use(layer.id, slot), shortcut)
            thin.update(dict.fromkeys(layer.ports, _layout_after(maps, layer, grids)))
    if not any(layer.inputs[0] in thin for layer in dilated):
        raise ModelError(
            f"the output stride cannot rise to {maps.coarsest * factor}: "
            f"the layers at stride {maps.coarsest} do not end in dilations that {factor} divides"
        )
    return builder.finish()


def _image(layer: Layer) -> list[Axis]:
    assert isinstance(layer.op, Sliding)
    return [target for _, target in image_axes(layer, layer.op)]


def _is_dilated(maps: Maps, layer: Layer) -> bool:
    if not isinstance(layer.op, Sliding) or isinstance(layer.op, TransposeConvolution2d):
        return False
    window = window_of(maps.resolved[layer.id])
    return len(window.span) == 2 and window.span != window.kernel


def _axes_on(maps: Maps, port: Port, grids: set[Axis]) -> tuple[int, ...]:
    info = maps.network.info(port)
    numbers = range(info.rank if info else 0)
    return tuple(number for number in numbers if maps.grid(Axis(port, number)) in grids)


def _layout_after(maps: Maps, layer: Layer, grids: set[Axis]) -> Layout:
    return Layout.NCHW if _axes_on(maps, layer.port(), grids) == (2, 3) else Layout.NHWC


def _maps_read(maps: Maps, layer: Layer, grids: set[Axis]) -> list[Port]:
    """The inputs that lie on these grids, but for those of a Resize, whose size is refitted."""
    ports = (port for port in ports_in(layer, Role.DATA) if _axes_on(maps, port, grids))
    return [port for port in ports if not _is_upsampled(maps, port)]


def _is_upsampled(maps: Maps, port: Port) -> bool:
    layer = maps.network[port.layer]
    while not isinstance(layer.op, Resize) and len(ports := ports_in(layer, Role.DATA)) == 1:
        if isinstance(layer.op, Sliding):
            return False
        layer = maps.network[ports[0].layer]
    return isinstance(layer.op, Resize)


def _thinnable(maps: Maps, factor: int, grids: set[Axis]) -> set[Port]:
    """The maps of which no reader mixes rows or columns that are not ``factor`` apart."""
    network, found = maps.network, set[Port]()

    def copes(reader: Layer) -> bool:
        resolved = maps.resolved.get(reader.id)
        if resolved is None:
            return False
        op = resolved.op
        if isinstance(op, Sliding):
            return all(covered_axes(resolved)) or (
                reader.port() in found and _reads_thinly(maps, reader, factor)
            )
        stays = [target for source, target in links(reader, resolved) if maps.grid(source) in grids]
        if isinstance(op, Pad | Slicing) and any(
            maps.size(source) != maps.size(target)
            for source, target in links(reader, resolved)
            if target in stays
        ):
            return False
        leaves = isinstance(op, Resize) or not maps.resamplings(reader)
        return all(target.port in found for target in stays) if stays else leaves

    for layer in reversed(network.order):
        for port in layer.ports:
            readers = (network[use.layer] for use in network.uses.get(port, ()))
            if _axes_on(maps, port, grids) and all(map(copes, readers)):
                found.add(port)
    return found


def _reads_thinly(maps: Maps, layer: Layer, factor: int) -> bool:
    window = window_of(maps.resolved[layer.id])
    facts = zip(window.kernel, window.dilation, window.before, window.stride, strict=True)
    return not isinstance(layer.op, TransposeConvolution2d) and all(
        (kernel == 1 or dilation % factor == 0) and before % factor == 0 and stride == 1
        for kernel, dilation, before, stride in facts
    )


def _thinned(maps: Maps, layer: Layer, factor: int, reads_thin: bool) -> Layer:
    lines = []
    for image, kernel, stride, dilation, before, output in lines_of(
        window_of(maps.resolved[layer.id])
    ):
        if reads_thin:
            image, dilation, before = (
                -(-image // factor),
                max(dilation // factor, 1),
                before // factor,
            )
        else:
            stride *= factor
        lines.append(Line(image, kernel, stride, dilation, before, -(-output // factor)))
    return with_lines(maps.network, layer, lines)
