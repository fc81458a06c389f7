"""A network's feature maps, grouped by resolution: the positions at which they sample the input."""

from atrous.schema.analysis.axis_mapping import Axis, AxisEdge, aligned_axes, spatial_edges
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.axes import Effect


class FeatureMaps:
    """The resolution and stride of every axis.

    Axes that layers of stride 1 connect share a resolution, so they must change together.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.resolved = network, network.analysis.resolved
        self.edges = {key: spatial_edges(network[key], each) for key, each in self.resolved.items()}
        self._parents: dict[Axis, Axis] = {}
        for layer_id in self.resolved:
            for source, target in self.aligned(network[layer_id]):
                self._parents[self.resolution(target)] = self.resolution(source)
        self._strides: dict[Axis, int] = {}
        for layer_id in self.resolved:
            for source, target, ratio in self.resamplings(network[layer_id]):
                stride = self.stride(source)
                if stride > 1 or not self.interpolates(layer_id):
                    self._strides.setdefault(self.resolution(target), max(round(stride * ratio), 1))
        self.coarsest = max(self._strides.values(), default=1)

    def resolution(self, axis: Axis) -> Axis:
        """The one axis that stands for all of the same resolution."""
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = self._parents.get(parent, parent)  # halves the path
            axis = parent
        return axis

    def stride(self, axis: Axis) -> int:
        """The distance between neighbours, in input pixels."""
        return self._strides.get(self.resolution(axis), 1)

    def size(self, axis: Axis) -> int:
        """The length of an axis."""
        return int(self.network.analysis.tensors[axis.port].shape[axis.number])

    def aligned(self, layer: Layer) -> list[tuple[Axis, Axis]]:
        """The axes whose resolution a layer keeps, each with the axis that it becomes."""
        return aligned_axes(self.network, layer, self.edges[layer.id])

    def interpolates(self, layer_id: LayerId) -> bool:
        """Whether a layer resamples to a size of its own, which can follow another stride."""
        return any(each.map.effect is Effect.INTERPOLATED for each in self.edges.get(layer_id, ()))

    def resamplings(self, layer: Layer) -> list[tuple[Axis, Axis, float]]:
        """The axes that a layer moves to another resolution, and how much coarser that one is."""
        return [
            (each.source, each.target, ratio)
            for each in self.edges.get(layer.id, ())
            if each.target and (ratio := self._ratio(each))
        ]

    def _ratio(self, edge: AxisEdge) -> float | None:
        assert edge.target
        match edge.map.effect:
            case Effect.UPSAMPLED:
                return float(edge.map.step)
            case Effect.INTERPOLATED if not edge.is_aligned and self.size(edge.source) > 1:
                return self.size(edge.source) / self.size(edge.target)
            case Effect.WINDOW if edge.map.step > 1:
                return int(edge.map.step)
            case Effect.SHIFTED if edge.map.step > 1 and self._is_image(edge):
                return int(edge.map.step)
        return None

    def _is_image(self, edge: AxisEdge) -> bool:
        tensors = self.network.analysis.tensors
        return all(axis and tensors[axis.port].rank == 4 for axis in (edge.source, edge.target))
