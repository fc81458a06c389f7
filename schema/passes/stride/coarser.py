"""Dilation becomes stride: where only every n-th row and column is ever mixed, the rest can go."""

from atrous.schema.analysis.axis_mapping import Axis, covered_axes, image_axes, window_of
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import Layer, Port, Tensor, Use
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Names, ports_in
from atrous.schema.layers.geometry import Layout, Sliding
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.pooling import Pooling2d
from atrous.schema.layers.reshaping import ExpandDims, Squeeze
from atrous.schema.passes.stride.feature_maps import FeatureMaps
from atrous.schema.passes.stride.windows import Line, has_windows, lines_of, with_lines


def coarsen(maps: FeatureMaps, factor: int) -> Network:
    """Give the last layers before the dilated ones this stride, and divide the dilations by it."""
    network, builder = maps.network, Builder(maps.network)
    dilated = [layer for layer in network.order if _is_dilated(maps, layer)]
    axes = (axis for layer in dilated for _, axis in image_axes(layer))
    resolutions = {maps.resolution(axis) for axis in axes if maps.stride(axis) == maps.coarsest}
    thinnable = _thinnable(maps, factor, resolutions)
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
                if port and port not in thin and port in _maps_read(maps, layer, resolutions):
                    shortcut = port
                    for op in _subsampling(maps, port, resolutions, factor, layouts[0]):
                        name = names.fresh(f"{layer.name}_shortcut")
                        tensor = Tensor(name)
                        shortcut = builder.add(
                            op, shortcut, name=name, tensor=tensor, before=layer.id
                        )
                    builder.connect(Use(layer.id, slot), shortcut)
            thin.update(dict.fromkeys(layer.ports, _layout_after(maps, layer, resolutions)))
    if not any(layer.inputs[0] in thin for layer in dilated):
        raise ModelError(
            f"the output stride cannot rise to {maps.coarsest * factor}: "
            f"the layers at stride {maps.coarsest} do not end in dilations that {factor} divides"
        )
    return builder.finish()


def _subsampling(
    maps: FeatureMaps, port: Port, resolutions: set[Axis], factor: int, layout: Layout
) -> list[Operation]:
    """Layers that keep every n-th position. A sequence is an image of one row meanwhile."""
    info, axes = maps.network.info(port), _axes_on(maps, port, resolutions)
    if not (info and info.rank == 3 and axes in ((1,), (2,))):
        return [Pooling2d((factor, factor), size=(1, 1), layout=layout)]
    layout = Layout.NCHW if axes == (2,) else Layout.NHWC
    return [ExpandDims(axes), Pooling2d((1, factor), size=(1, 1), layout=layout), Squeeze(axes)]


def _is_dilated(maps: FeatureMaps, layer: Layer) -> bool:
    if not has_windows(layer.op):
        return False
    window = window_of(maps.resolved[layer.id])
    return len(window.span) == 2 and window.span != window.kernel


def _axes_on(maps: FeatureMaps, port: Port, resolutions: set[Axis]) -> tuple[int, ...]:
    info = maps.network.info(port)
    numbers = range(info.rank if info else 0)
    return tuple(number for number in numbers if maps.resolution(Axis(port, number)) in resolutions)


def _layout_after(maps: FeatureMaps, layer: Layer, resolutions: set[Axis]) -> Layout:
    return Layout.NCHW if _axes_on(maps, layer.port(), resolutions) == (2, 3) else Layout.NHWC


def _maps_read(maps: FeatureMaps, layer: Layer, resolutions: set[Axis]) -> list[Port]:
    """The inputs that have these resolutions, but for those of a Resize, whose size is repaired."""
    ports = (port for port in ports_in(layer, Role.DATA) if _axes_on(maps, port, resolutions))
    return [port for port in ports if not _is_upsampled(maps, port)]


def _is_upsampled(maps: FeatureMaps, port: Port) -> bool:
    layer = maps.network[port.layer]
    while not maps.interpolates(layer.id):
        ports = ports_in(layer, Role.DATA)
        if len(ports) != 1 or isinstance(layer.op, Sliding):
            return False
        layer = maps.network[ports[0].layer]
    return True


def _thinnable(maps: FeatureMaps, factor: int, resolutions: set[Axis]) -> set[Port]:
    """The maps of which no reader mixes rows or columns that are not ``factor`` apart."""
    network, found = maps.network, set[Port]()

    def copes(reader: Layer) -> bool:
        resolved = maps.resolved.get(reader.id)
        if resolved is None:
            return False
        if isinstance(resolved.op, Sliding):
            return all(covered_axes(resolved)) or (
                reader.port() in found and _reads_thinly(maps, reader, factor)
            )
        stays = [
            (each.source, each.target)
            for each in maps.edges[reader.id]
            if each.is_aligned and each.target and maps.resolution(each.source) in resolutions
        ]
        if not stays:
            return maps.interpolates(reader.id) or not maps.resamplings(reader)
        return all(new.port in found and maps.size(old) == maps.size(new) for old, new in stays)

    for layer in reversed(network.order):
        for port in layer.ports:
            readers = (network[use.layer] for use in network.uses.get(port, ()))
            if _axes_on(maps, port, resolutions) and all(map(copes, readers)):
                found.add(port)
    return found


def _reads_thinly(maps: FeatureMaps, layer: Layer, factor: int) -> bool:
    window = window_of(maps.resolved[layer.id])
    facts = zip(window.kernel, window.dilation, window.before, window.stride, strict=True)
    return has_windows(layer.op) and all(
        (kernel == 1 or dilation % factor == 0) and before % factor == 0 and stride == 1
        for kernel, dilation, before, stride in facts
    )


def _thinned(maps: FeatureMaps, layer: Layer, factor: int, reads_thin: bool) -> Layer:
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
