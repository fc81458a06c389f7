"""A network's feature maps, grouped by the grid on which they sample the input."""

from atrous.schema.analysis.axis_mapping import Axis, all_links, covered_axes, image_axes
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.blocks import DepthToSpace, SpaceToDepth
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Sliding
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.resize import Resize


class Maps:
    """Axes that layers of stride 1 connect share a grid, so they must change together."""

    def __init__(self, network: Network) -> None:
        self.network, self.resolved = network, network.analysis.resolved
        self._parents: dict[Axis, Axis] = {}
        for layer_id in self.resolved:
            for source, target in all_links(network, network[layer_id]):
                self._parents[self.grid(target)] = self.grid(source)
        self._jumps: dict[Axis, int] = {}
        for layer_id in self.resolved:
            for source, target, ratio in self.resamplings(network[layer_id]):
                jump = self.jump(source)
                if jump > 1 or not isinstance(network[layer_id].op, Resize):
                    self._jumps.setdefault(self.grid(target), max(round(jump * ratio), 1))
        self.coarsest = max(self._jumps.values(), default=1)

    def grid(self, axis: Axis) -> Axis:
        """One axis that stands for all on the same grid."""
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = self._parents.get(parent, parent)  # halves the path
            axis = parent
        return axis

    def jump(self, axis: Axis) -> int:
        """The distance between neighbours, in input pixels."""
        return self._jumps.get(self.grid(axis), 1)

    def size(self, axis: Axis) -> int:
        return int(self.network.analysis.tensors[axis.port].shape[axis.number])

    def subsamples(self, layer_id: LayerId) -> bool:
        return any(ratio > 1 for *_, ratio in self.resamplings(self.network[layer_id]))

    def resamplings(self, layer: Layer) -> list[tuple[Axis, Axis, float]]:
        """The axes that a layer moves to another grid, and how much coarser that one is."""
        resolved = self.resolved.get(layer.id)
        if resolved is None or not layer.inputs or layer.inputs[0] is None:
            return []
        op, x, source = resolved.op, resolved.inputs[0], layer.inputs[0]
        ratios: dict[int, float] = {}
        match op:
            case Sliding():
                upwards = isinstance(op, TransposeConvolution2d)
                facts = zip(image_axes(layer, op), op.stride, covered_axes(resolved), strict=True)
                for (axis, _), stride, covered in facts:
                    if upwards or (stride > 1 and not covered):
                        ratios[axis.number] = 1 / stride if upwards else stride
            case Resize() | SpaceToDepth() | DepthToSpace():
                for number in op.layout.sizes((0, 1, 2, 3))[1]:
                    old, new = (
                        self.size(Axis(source, number)),
                        self.size(Axis(layer.port(), number)),
                    )
                    if old != new and (old > 1 or not isinstance(op, Resize)):
                        ratios[number] = old / new
            case Slicing() if x and x.rank == resolved.outputs[0].rank == 4:
                parts = enumerate(op.subscript(x.shape))
                steps = {axis: part.step or 1 for axis, part in parts if isinstance(part, slice)}
                ratios = {axis: step for axis, step in steps.items() if step > 1}
        return [(Axis(source, axis), Axis(layer.port(), axis), ratios[axis]) for axis in ratios]
