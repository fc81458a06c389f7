"""A layer under repair, with all that a rule may ask about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from atrous.schema.analysis.axis_mapping import Axis
from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.size_tracing import Sizes, SizeTrace
from atrous.schema.analysis.symbolic_sizes import Size
from atrous.schema.diagnosis.sizes.findings import Finding, warning
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.inference import Resolved, infer_layer
from atrous.schema.ir.queries import Graph, has_dynamic_dims, ports_in, with_parameters
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.layers.parameters import with_dynamic_value
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.shapes import BroadcastTo, Tile
from atrous.schema.tensors import Dimensions


@dataclass(frozen=True)
class Site:
    """A layer in a graph that already has the repairs of the layers before it."""

    current: Callable[[], Graph]
    trace: SizeTrace
    layer: Layer
    old: Resolved  # the layer when it still fitted
    size_of: Callable[[Axis], Size | None]  # of any axis that does not depend on this layer

    @property
    def graph(self) -> Graph:
        """The graph, as far as it has been repaired."""
        return self.current()

    @property
    def now(self) -> Resolved | None:
        """The layer as it is; None if it is broken."""
        return self.graph.resolved(self.layer.id)

    @property
    def given(self) -> Sizes:
        """The sizes of the first input."""
        return self.trace.given(self.layer, 0) or ()

    @property
    def old_shape(self) -> Dimensions:
        """The shape that the first input had."""
        return self.old.inputs[0].shape if self.old.inputs and self.old.inputs[0] else ()

    @property
    def new_shape(self) -> Dimensions:
        """The shape that the first input has."""
        x = self.graph.info(self.layer.input(0))
        return x.shape if x else ()

    @property
    def original(self) -> Layer:
        """The layer before any repair."""
        return self.trace.earlier[self.layer.id]

    @property
    def written(self) -> Any:
        """The original operation, with the values that its dynamic parameters had."""
        return bound_op(self.trace.earlier, self.original)

    @property
    def is_repaired(self) -> bool:
        """Whether a fix has changed the layer's parameters."""
        kept = ports_in(self.layer, Role.DYNAMIC) == ports_in(self.original, Role.DYNAMIC)
        return not kept or self.layer.op != self.original.op

    @property
    def is_computed(self) -> bool:
        """Whether it computes a parameter from the shape of some tensor."""
        constants = self.trace.constraints.constants
        return any(port.layer not in constants for port in ports_in(self.layer, Role.DYNAMIC))

    @property
    def follows_by_itself(self) -> bool:
        """Whether its computed parameters can be trusted. Exporters also compute baked ones."""
        if self.is_repaired or not (self.is_computed and self.now):
            return False
        if not isinstance(self.layer.op, Reshape | Resize | BroadcastTo | Tile):
            return True  # only a whole shape is put together from computed and baked sizes
        has_followed = bound_op(self.graph, self.layer) != self.written
        return has_followed or has_dynamic_dims(self.trace.earlier, first_axis=1)

    def partner(self, axis: int) -> Size | None:
        """The size of what this axis of the output is joined to, and must match."""
        other = self.trace.constraints.partners.get(Axis(self.layer.port(), axis))
        return self.size_of(other) if other else None

    def need(self, axis: int) -> Need:
        """What later layers do with this axis of the output."""
        return self.trace.constraints.needs[Axis(self.layer.port(), axis)]

    def with_values(self, **values: Any) -> Layer:
        """The layer with these parameters."""
        return with_parameters(self.layer, **values)

    def finding(self, found: Finding, *, dynamic: bool = False) -> Finding | None:
        """The finding, or only its caveat if the layer already does what the repair would.

        With ``dynamic``, doing so at the sizes that stand in for the dynamic ones is not enough.
        """
        wanted, *helpers = found.layers
        now = self.now
        if now is None:
            return found
        if dynamic and not helpers:
            is_done = wanted.op == bound_op(self.graph, self.layer) and not self.is_computed
        else:
            # A repair that computes a parameter also states its present value.
            stated = replace(wanted, inputs=wanted.inputs[: len(now.inputs)]) if helpers else wanted
            then = infer_layer(stated, tuple(map(self.graph.info, stated.inputs))).resolved
            is_done = then is not None and _effect(then) == _effect(now)
            is_done &= not helpers or (self.is_repaired and self.is_computed)
        return warning(found.caveat) if is_done else found


def bound_op(graph: Graph, layer: Layer) -> Operation:
    """A layer's operation with the known values of its dynamic parameters."""
    op = layer.op
    for slot, port in zip(op.slots, layer.inputs, strict=False):
        info = graph.info(port) if slot.role is Role.DYNAMIC else None
        if info and info.value is not None:
            op = with_dynamic_value(op, slot.name, info.value)
    return op


def _effect(resolved: Resolved) -> object:
    inputs, outputs = (
        [info.shape if info else () for info in infos]
        for infos in (resolved.inputs, resolved.outputs)
    )
    return outputs, resolved.op.axis_maps(inputs, outputs)
