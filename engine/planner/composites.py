"""Planning a composite, such as a GELU of five layers, as the one layer that it amounts to."""

from collections.abc import Callable

from atrous.engine.planner.nodes import Node, Value, constant
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.passes.recognize import Composite, composites


def condense(
    network: Network, keep: frozenset[Port], has_kernel: Callable[[Node], bool]
) -> tuple[Network, dict[LayerId, tuple[LayerId, ...]]]:
    """The network with one layer for each composite that has a kernel, and what each stands for.

    That layer has the identity of the composite's last.
    """
    chosen = [
        each
        for each in composites(network)
        if keep.isdisjoint(map(Port, each.layers[:-1]))
        and (node := _as_node(network, each))
        and has_kernel(node)
    ]
    if not chosen:
        return network, {}
    builder = Builder(network)
    for each in chosen:
        last = each.result.layer
        weights = [builder.constant(array, before=last) for array in each.weights]
        builder.update(last, op=each.op, inputs=(*each.inputs, *weights))
        for layer_id in reversed(each.layers[:-1]):
            builder.remove(layer_id)
    return builder.finish(), {each.result.layer: each.layers for each in chosen}


def _as_node(network: Network, composite: Composite) -> Node | None:
    *inputs, output = (
        Value(network.analysis.tensors[port]) for port in (*composite.inputs, composite.result)
    )
    operands = (*inputs, *map(constant, composite.weights))
    return Node(composite.op, operands, (output,), composite.layers) if composite.op else None
