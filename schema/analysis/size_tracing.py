"""Following the symbolic size of every axis from the inputs, by the axis maps of the layers."""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.regrouping import Regrouping
from atrous.schema.analysis.size_constraints import constraints_of, keeps_size
from atrous.schema.analysis.size_values import SizeValues
from atrous.schema.analysis.symbolic_sizes import (
    Factor,
    Origin,
    Size,
    became_dynamic,
    between,
    derived,
    fixed,
    is_dynamic,
    new_value,
    old_value,
    summed,
)
from atrous.schema.ir.graph import Layer, LayerId, Port
from atrous.schema.ir.inference import Resolved, infer_layer
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import Graph, ports_in
from atrous.schema.layers.axes import AxisMap, Effect
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.operation import Elementwise, Role, shapes_of
from atrous.schema.layers.reshaping import Flatten, Reshape, Reshaping
from atrous.schema.tensors import Dimensions, Symbol

Sizes = tuple[Size, ...]  # of a tensor, by axis
_Way = tuple[AxisMap, Size]  # an axis map, and the size at its source


class SizeTrace:
    """The sizes of an edited graph, against those of an ``earlier`` network.

    Layers are visited in execution order, and the graph may be repaired between visits.
    """

    def __init__(self, earlier: Network, graph: Callable[[], Graph]) -> None:
        self.earlier, self._graph = earlier, graph
        self.constraints = constraints_of(earlier)
        self.sizes: dict[Port, Sizes] = {}
        self.inputs: dict[Origin, Factor] = {}
        self.latest: dict[int, Size] = {}  # by old length, the last size that follows an input
        self.values = SizeValues()
        self._helpers: set[LayerId] = set()
        self._symbols: dict[str, Factor] = {}

    def given(self, layer: Layer, slot: int) -> Sizes | None:
        """The sizes of a layer's input. The old ones are of what it read then."""
        port, old = layer.input(slot), self._old(layer.id)
        info = self._graph().info(port)
        if port is None or info is None:
            return None
        sizes = self.sizes.get(port) or tuple(map(fixed, info.shape))
        was = old.inputs[slot] if old and slot < len(old.inputs) else None
        if was is None or was.rank != info.rank:
            return None if was else sizes
        return _conformed(sizes, was.shape, info.shape, port)

    def regrouping(self, layer: Layer, free: set[int]) -> Regrouping | None:
        """What a reshaping layer makes of its input, if these axes are the ones it lets change."""
        old, given = self._old(layer.id), self.given(layer, 0)
        if not (old and given is not None and isinstance(old.op, Reshaping)):
            return None
        shape = old.outputs[0].shape
        if 0 in shape:
            return None
        marked = tuple(Symbol(str(axis), old_value(size)) for axis, size in enumerate(given))
        moved = enumerate(old.op.reshaped(marked))
        copied = {int(size.name): axis for axis, size in moved if isinstance(size, Symbol)}
        if isinstance(old.op, Flatten):
            rows = len(given[: old.op.axis])
            copied = {axis: int(axis >= rows) for axis in range(len(given))}
        if isinstance(old.op, Reshape) and -1 in old.op.shape:
            free = free | {old.op.shape.index(-1)}
        needs = [self.constraints.needs[Axis(layer.port(), axis)] for axis in range(len(shape))]
        return Regrouping(given, shape, needs, free, copied)

    def visit(self, layer: Layer) -> None:
        """Work out the sizes of a layer's outputs."""
        graph = self._graph()
        resolved = graph.resolved(layer.id)
        found = self._outputs(layer, resolved) if resolved and layer.inputs else {}
        for port in layer.ports:
            info, was = graph.info(port), self.earlier.info(port)
            if info is None:
                continue
            old = was.shape if was and was.rank == info.rank else None
            if isinstance(layer.op, Input):
                self.sizes[port] = self._of_input(port, old or info.shape, info.shape)
                continue
            sizes = tuple(found.get(Axis(port, axis), ()) for axis in range(info.rank))
            if old is None:
                pairs = zip(sizes, info.shape, strict=True)
                old = tuple(old_value(each) if new_value(each) == n else n for each, n in pairs)
            self.sizes[port] = self._opened(layer, _conformed(sizes, old, info.shape, port), port)
            for size in self.sizes[port]:
                if any(each.origin for each in size):
                    self.latest[old_value(size)] = size
        if resolved and self._symbols:
            self.values.visit(layer, resolved, self.given(layer, 0) or ())

    def visit_helper(self, layer: Layer) -> None:
        """As ``visit``, for a layer that a fix adds. Other fixes may not rest on it."""
        self._helpers.add(layer.id)
        self.visit(layer)

    def _opened(self, layer: Layer, sizes: Sizes, port: Port) -> Sizes:
        """The sizes, dynamic also where no axis map shows it: by name, parameter or subgraph."""
        info = self._graph().info(port)
        if not (info and self._symbols):
            return sizes
        followed, opened = self.values.followed_by(layer), list(sizes)
        if isinstance(layer.op, ControlFlow):
            followed = self._through_subgraphs(layer, port, info.shape)
        for axis, (size, length) in enumerate(zip(sizes, info.shape, strict=True)):
            named = self._symbols.get(length.name) if isinstance(length, Symbol) else None
            like = (named,) if named else followed.get(axis - info.rank)
            values = old_value(size), new_value(size)
            if any(each.source and each.source.port.layer in self._helpers for each in size):
                opened[axis] = (derived(size, *values, Axis(port, axis)),)
            elif like and not is_dynamic(size):
                is_same = named and values == (named.old, named.new)
                opened[axis] = like if is_same else (derived(like, *values, Axis(port, axis)),)
        return tuple(opened)

    def _through_subgraphs(self, layer: Layer, port: Port, shape: Dimensions) -> dict[int, Size]:
        """By axis from the end, the dynamic input axis whose doubling changes an output's size."""
        infos = list(map(self._graph().info, layer.inputs))
        given = [self.given(layer, slot) or () for slot in range(len(infos))]
        found: dict[int, Size] = {}
        for factor in self._symbols.values():
            doubled = list(infos)
            for slot, (info, sizes) in enumerate(zip(infos, given, strict=True)):
                times = [2 ** sum(each.origin == factor.origin for each in size) for size in sizes]
                if info and max(times, default=1) > 1:
                    doubled[slot] = info.with_shape(tuple(map(operator.mul, info.shape, times)))
            outputs = infer_layer(layer, tuple(doubled)).outputs
            other = outputs[port.output] if port.output < len(outputs) else None
            pairs = enumerate(zip(shape, other.shape if other else (), strict=False), -len(shape))
            found |= {axis: (factor,) for axis, (first, second) in pairs if first != second}
        return found

    def _old(self, layer_id: LayerId) -> Resolved | None:
        return self.earlier.resolved(layer_id)

    def _of_input(self, port: Port, old: Dimensions, new: Dimensions) -> Sizes:
        sizes = []
        for number, (was, now) in enumerate(zip(old, new, strict=True)):
            origin = Origin(Axis(port, number), int(was), int(now))
            source = origin.axis if isinstance(now, Symbol) else None
            is_new = source is not None and not isinstance(was, Symbol)
            factor = Factor(origin.old, origin.new, origin, source=source, became_dynamic=is_new)
            sizes.append((factor,))
            self.inputs[origin] = factor
            if is_new and isinstance(now, Symbol):
                self._symbols.setdefault(now.name, factor)
        return tuple(sizes)

    def _outputs(self, layer: Layer, resolved: Resolved) -> dict[Axis, Size]:
        inputs, outputs = shapes_of(resolved.inputs), shapes_of(resolved.outputs)
        old = self._old(layer.id)
        if isinstance(layer.op, Reshaping) and old and old.outputs[0].rank == len(outputs[0]):
            pairs = enumerate(zip(old.outputs[0].shape, outputs[0], strict=True))
            if regrouping := self.regrouping(layer, {axis for axis, (a, b) in pairs if a != b}):
                return {Axis(layer.port(), n): size for n, size in enumerate(regrouping.sizes)}
        data = (slot for slot in range(len(inputs)) if layer.op.slot(slot).role is Role.DATA)
        given = {slot: sizes for slot in data if (sizes := self.given(layer, slot))}
        ways = defaultdict[Axis, list[_Way]](list)
        for each in resolved.op.axis_maps(inputs, outputs):
            if each.target is not None and each.slot in given:
                target = Axis(layer.port(each.output), each.target)
                ways[target].append((each, given[each.slot][each.source]))
        old_maps = _maps_by_target(old) if old and not isinstance(layer.op, Elementwise) else {}
        found = {}
        for target, own in ways.items():
            was = self.earlier.info(target.port)
            shape = outputs[target.port.output]
            new = int(shape[target.number])
            length = int(was.shape[target.number]) if was and was.rank == len(shape) else None
            old_map = old_maps.get((target.port.output, target.number))
            found[target] = self._along(layer, own, old_map, length, new, target)
        return found

    def _along(
        self,
        layer: Layer,
        ways: list[_Way],
        was: AxisMap | None,
        old: int | None,
        new: int,
        at: Axis,
    ) -> Size:
        """The size of an output axis, from those of the input axes that lead to it."""
        edge, size = ways[0]
        if len(ways) > 1 and all(each.effect is Effect.PIECE for each, _ in ways):
            return summed([each for _, each in ways], at)
        kept = [
            way
            for way in ways
            if keeps_size(way[0], new_value(way[1]), new) and old in (None, old_value(way[1]))
        ]
        if kept and (was is None or was.step == 1):
            return min(kept, key=lambda way: self._preference(layer, *way))[1]
        old, was = new if old is None else old, was or edge
        if edge.effect in (Effect.REDUCED, Effect.CONTRACTED, Effect.GROUPED, Effect.MIXED):
            return ()
        if was.effect in (Effect.SHIFTED, Effect.PIECE) and was.step == 1:
            after = was.offset + old - old_value(size)
            if was.offset <= 0 <= after and edge.offset <= 0:
                # Computed pads have no length that holds at every size.
                varies = became_dynamic(size) and any(
                    map(self.values.follows_a_size, ports_in(layer, Role.DYNAMIC))
                )
                first = Factor(-was.offset, -edge.offset, became_dynamic=varies)
                last = Factor(after, new - new_value(size) + edge.offset, became_dynamic=varies)
                return summed([(first,), size, (last,)], at)
            part = (
                between(size, was.offset, was.offset + old, at)
                if after <= 0 <= was.offset
                else None
            )
            if part is not None and new_value(part) == new:
                return part
        if edge.effect in (Effect.REPEATED, Effect.INTERPOLATED):
            partner = self.constraints.partners.get(at)
            like = self.sizes.get(partner.port, ()) if partner else ()
            if partner and partner.number < len(like) and new_value(like[partner.number]) == new:
                return like[partner.number]
        if edge.effect is Effect.REPEATED and old_value(size) and new_value(size):
            return Factor(old // old_value(size), new // new_value(size)), *size
        factor = derived(size, old, new, at)
        if not (was.step and edge.step):
            return (factor,)
        finer = Fraction(was.step) / edge.step
        if edge.effect is Effect.INTERPOLATED:  # sizes that do not divide blur its step
            finer = Fraction(round(finer)) if finer >= 1 else Fraction(1, round(1 / finer))
        return (replace(factor, stride=factor.stride * was.step, density=factor.density * finer),)

    def _preference(self, layer: Layer, edge: AxisMap, size: Size) -> tuple[int, tuple[int, int]]:
        """Lowest for the input of a join that says most about the size."""
        port = layer.input(edge.slot)
        assert port
        detail = min(sum(each.origin is not None for each in size), 3)
        return -detail, self.constraints.rank_of(Axis(port, edge.source))


def _maps_by_target(resolved: Resolved) -> dict[tuple[int, int | None], AxisMap]:
    maps = resolved.op.axis_maps(shapes_of(resolved.inputs), shapes_of(resolved.outputs))
    return {(each.output, each.target): each for each in reversed(maps)}


def _conformed(sizes: Sizes, old: Dimensions, new: Dimensions, port: Port) -> Sizes:
    """The sizes, with one factor in place of any that do not give these lengths."""
    return tuple(
        size
        if old_value(size) == was and new_value(size) == now
        else (derived(size, int(was), int(now), Axis(port, axis)),)
        for axis, (size, was, now) in enumerate(zip(sizes, old, new, strict=True))
    )
