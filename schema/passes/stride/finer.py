"""Strides become dilation. A resolution's *rate* is how many times finer it becomes."""

from atrous.schema.analysis.axis_mapping import (
    Axis,
    covered_axes,
    image_axes,
    window_of,
)
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import stored_constant, with_parameters, with_replacements
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.resize import Resize
from atrous.schema.passes.stride.feature_maps import FeatureMaps
from atrous.schema.passes.stride.windows import Line, has_windows, lines_of, with_lines


def refine(
    maps: FeatureMaps, *, limit: int | None = None, chosen: LayerId | None = None
) -> Network:
    """Remove the strides that pass a total of ``limit``, or the stride of the ``chosen`` layer."""
    refinement = _Refinement(maps, limit, chosen)
    layers = ((layer, refinement.visit(layer)) for layer in maps.network.order)
    return with_replacements(maps.network, [new for old, new in layers if new is not old])


def _counted_like(old: slice, start: int, stop: int, size: int) -> slice:
    """A slice whose bounds count from the end if the old one's did, to suit a dynamic size."""
    first = start - size if (old.start or 0) < 0 and start < size else start
    if old.stop is None or old.stop >= size == stop:
        return slice(first, old.stop, 1)
    return slice(first, stop - size if old.stop < 0 else stop, 1)


class _Refinement:
    def __init__(self, maps: FeatureMaps, limit: int | None, chosen: LayerId | None) -> None:
        self._maps, self._network, self._limit = maps, maps.network, limit
        removed = maps.resamplings(maps.network[chosen]) if chosen else []
        self._removed = {maps.resolution(target): int(stride) for _, target, stride in removed}
        self._rates: dict[Axis, int] = {}
        self._sizes: dict[Axis, int] = {}
        self._new_sizes: dict[tuple[Axis, int], int] = {}  # by resolution and old size
        self._unpadded: dict[Axis, Axis] = {}

    def visit(self, layer: Layer) -> Layer:
        resolved = self._maps.resolved.get(layer.id)
        if resolved is None or self._interleaves(layer):
            self._require_untouched(layer)
            return layer
        op = resolved.op
        if has_windows(op):
            return self._slide(layer)
        finer = [pair for pair in self._maps.aligned(layer) if self._rate(pair[0]) > 1]
        for source, target in finer:
            self._sizes.setdefault(target, self._size(source))
        if isinstance(op, Resize):
            return self._resize(layer, op)
        for source, target, _ in self._maps.resamplings(layer):
            if (
                self._rate(source) > 1
                or self._rates.setdefault(self._maps.resolution(target), 1) > 1
            ):
                raise self._cannot_follow(
                    layer, "resamples by a fixed factor, and would need retraining"
                )
        if isinstance(op, Pad):
            return self._pad(layer, op)
        if isinstance(op, Slicing) and finer:
            return self._crop(layer, op, finer)
        return layer

    def _interleaves(self, layer: Layer) -> bool:
        """Whether it moves positions into the batch, in blocks that suit one resolution."""
        maps = (each.map for each in self._maps.edges[layer.id])
        return any(each.effect is Effect.INTERLEAVED and each.step > 1 for each in maps)

    def _rate(self, axis: Axis) -> int:
        return self._rates.get(self._maps.resolution(axis), 1)

    def _size(self, axis: Axis) -> int:
        """An axis's new size. One that was joined or reshaped has that of its resolution."""
        old, resolution = self._maps.size(axis), self._maps.resolution(axis)
        like = self._new_sizes.get((resolution, old), old * self._rate(axis))
        return self._sizes.get(axis) or (like if self._rate(axis) > 1 else old)

    def _settle(self, axis: Axis, size: int) -> None:
        self._sizes[axis] = size
        self._new_sizes.setdefault((self._maps.resolution(axis), self._maps.size(axis)), size)

    def _slide(self, layer: Layer) -> Layer:
        resolved = self._maps.resolved[layer.id]
        if isinstance(layer.op, Pooling) and layer.op.whole_map:
            return layer
        old, lines, untouched = window_of(resolved), [], True
        axes = image_axes(layer), covered_axes(resolved), lines_of(old), old.after
        for (source, target), covered, line, after in zip(*axes, strict=True):
            if covered and self._rate(source) > 1:
                image = self._size(source)
                stride = image if line.stride > 1 else 1
                line, untouched = Line(image, image, stride, 1, 0, 1), False
            elif not covered:
                stride = self._new_stride(layer, source, target, line.stride)
                if self._rate(source) > 1 or stride != line.stride:
                    line = self._finer(line, after, source, target, stride)
                    untouched = False
            lines.append(line)
            self._settle(target, line.output)
        return layer if untouched else with_lines(self._network, layer, lines)

    def _new_stride(self, layer: Layer, source: Axis, target: Axis, stride: int) -> int:
        """A layer's stride. The first that leads to a resolution sets its rate; others follow."""
        resolution, rate = self._maps.resolution(target), self._rate(source)
        if resolution not in self._rates:
            if self._limit is None:
                self._rates[resolution] = rate * self._removed.get(resolution, 1)
            elif stride > 1 and self._maps.stride(target) > self._limit:
                self._rates[resolution] = self._rate_for_limit(layer, source, target, stride)
            else:
                self._rates[resolution] = rate
        new, remainder = divmod(rate * stride, self._rates[resolution])
        if remainder:
            reason = f"its stride of {stride} cannot follow the branch that it joins"
            raise self._network.error(layer.id, reason)
        return new

    def _rate_for_limit(self, layer: Layer, source: Axis, target: Axis, stride: int) -> int:
        assert self._limit
        before, after = self._maps.stride(source), self._maps.stride(target)
        reached = before // self._rate(source)
        if self._limit < reached:
            raise ModelError(
                f"the output stride cannot be {self._limit}: it is {reached} before "
                f"{self._network.label(layer.id)}, through layers that cannot dilate"
            )
        if self._limit % reached or stride % (self._limit // reached):
            raise ModelError(
                f"the output stride cannot be {self._limit}: "
                f"{self._network.label(layer.id)} takes it from {before} to {after}"
            )
        return self._rate(source) * stride // (self._limit // reached)

    def _finer(self, old: Line, after: int, source: Axis, target: Axis, stride: int) -> Line:
        rate, rate_after = self._rate(source), self._rate(target)
        dilation = old.dilation * rate if old.kernel > 1 else old.dilation
        line = Line(self._size(source), old.kernel, stride, dilation, old.before * rate, 0)
        # A layer that kept the size of the map, perhaps with a Pad's help, still does.
        bare = self._unpadded.get(source, source)
        if old.output == -(-self._maps.size(bare) // old.stride):
            output = -(-self._size(bare) // stride)
        else:
            output = line.outputs_with(after * rate)
        output = self._new_sizes.get((self._maps.resolution(target), old.output), output)
        output = min(max(output, (old.output - 1) * rate_after + 1), old.output * rate_after)
        return line._replace(output=max(output, line.outputs_with(0)))

    def _pad(self, layer: Layer, op: Pad) -> Layer:
        assert layer.inputs[0]
        pads: list[int] = []
        for number, (before, after) in enumerate(op.pairs):
            source, target = Axis(layer.inputs[0], number), Axis(layer.port(), number)
            rate = self._rate(source)
            pads += before * rate, after * rate
            self._sizes[target] = self._size(source) + (before + after) * rate
            self._unpadded[target] = self._unpadded.get(source, source)
        return layer if tuple(pads) == op.pads else with_parameters(layer, pads=tuple(pads))

    def _crop(self, layer: Layer, op: Slicing, finer: list[tuple[Axis, Axis]]) -> Layer:
        x = self._network.info(layer.inputs[0])
        assert x
        old = op.parts(x.shape)
        if old is None:
            return layer
        parts = list(old)
        for source, target in finer:
            part, rate, size = parts[source.number], self._rate(source), self._size(source)
            assert isinstance(part, slice)
            start, stop, _ = part.indices(self._maps.size(source))
            start, stop = start * rate, size - (self._maps.size(source) - stop) * rate
            if part.stop is not None or start:
                parts[source.number] = _counted_like(part, start, stop, size)
            self._sizes[target] = stop - start
        return layer if parts == old else with_parameters(layer, **op.parameters_for(parts))

    def _resize(self, layer: Layer, op: Resize) -> Layer:
        """The result keeps its size, unless it joins a map that has grown."""
        sizes, rates, grew = [], [], False
        for (source, target), old in zip(image_axes(layer), op.size, strict=True):
            resolution = self._maps.resolution(target)
            rate = self._rates.setdefault(resolution, 1)
            size = self._sizes.get(target) or self._new_sizes.get((resolution, old), old * rate)
            self._settle(target, size)
            sizes.append(size)
            rates.append(rate / self._rate(source))
            grew |= rate > 1 or self._rate(source) > 1
        dynamic_size = layer.input(1)
        if not grew or (dynamic_size and not stored_constant(self._network, dynamic_size)):
            return layer
        if not any(op.scale):
            return layer if tuple(sizes) == op.size else with_parameters(layer, size=tuple(sizes))
        scale = tuple(factor * rate for factor, rate in zip(op.scale, rates, strict=True))
        images = (self._size(source) for source, _ in image_axes(layer))
        if [image * factor for image, factor in zip(images, scale, strict=True)] != sizes:
            return with_parameters(layer, size=tuple(sizes), scale=(0.0, 0.0))
        return layer if scale == op.scale else with_parameters(layer, scale=scale)

    def _require_untouched(self, layer: Layer) -> None:
        for port in layer.inputs:
            info = self._network.info(port)
            if port and info and any(self._rate(Axis(port, n)) > 1 for n in range(info.rank)):
                raise self._cannot_follow(layer, "may not work on a finer map")

    def _cannot_follow(self, layer: Layer, why: str) -> ModelError:
        return self._network.error(layer.id, f"it cannot follow the new stride, since it {why}")
