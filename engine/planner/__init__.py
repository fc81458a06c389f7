"""The planner that the tuned backends share.

It folds constants, keeps images channels-last, and fuses what the backend says it can run.
"""

from collections.abc import Callable
from dataclasses import replace

from atrous.engine.planner.composites import condense
from atrous.engine.planner.fusion import fuse
from atrous.engine.planner.integers import fuse_integers
from atrous.engine.planner.layouts import arrange
from atrous.engine.planner.matrices import fuse_matrix_products
from atrous.engine.planner.nodes import Node, Plan, Value
from atrous.engine.planner.tables import tabulate
from atrous.engine.program import MethodChoice
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network

__all__ = ["Node", "Plan", "Value", "make_plan", "planned_method"]


def make_plan(
    network: Network,
    keep: frozenset[Port],
    has_kernel: Callable[[Node], bool],
    *,
    strided: bool = False,
    on_bytes: bool = False,
) -> Plan:
    """The nodes of a run. With ``strided``, the backend takes a ``matrices.MatrixProduct``.

    With ``on_bytes``, it takes a ``Node.table`` and the nodes of ``integers``.
    A node that ``has_kernel`` refuses is never fused, so ``Node.evaluate`` can run it.
    """
    plan = _unfused(network, keep, has_kernel)
    return _fused(replace(plan, nodes=_needed(plan)), has_kernel, strided, on_bytes)


def _fused(plan: Plan, has_kernel: Callable[[Node], bool], strided: bool, on_bytes: bool) -> Plan:
    plan = fuse(plan, has_kernel)
    plan = fuse_matrix_products(plan, has_kernel) if strided else plan
    return tabulate(fuse_integers(plan, has_kernel), has_kernel) if on_bytes else plan


def _unfused(network: Network, keep: frozenset[Port], has_kernel: Callable[[Node], bool]) -> Plan:
    condensed, parts = condense(network, keep, has_kernel)
    plan = arrange(condensed, keep)
    nodes = [
        replace(node, layers=parts.get(node.layers[0], node.layers)) if node.layers else node
        for node in plan.nodes
    ]
    return replace(plan, nodes=nodes)


def _needed(plan: Plan) -> list[Node]:
    wanted = {value.storage for value in plan.results}
    needed = []
    for node in reversed(plan.nodes):
        if not wanted.isdisjoint(node.outputs):
            needed.append(node)
            wanted.update(value.storage for value in node.operands)
    return needed[::-1]


def planned_method(
    network: Network,
    layer: LayerId,
    has_kernel: Callable[[Node], bool],
    choose: Callable[[Node], MethodChoice],
    *,
    strided: bool = False,
    on_bytes: bool = False,
) -> MethodChoice:
    """What becomes of a layer in the plan: fused, removed, or whatever the backend chooses."""
    unfused = _unfused(network, frozenset(), has_kernel)
    for node in _fused(unfused, has_kernel, strided, on_bytes).nodes:
        if layer in node.layers[:1]:
            return choose(node)
        if layer in node.layers:
            return MethodChoice(
                True, "fused", f"it runs as part of {network.label(node.layers[0])}"
            )
    return MethodChoice(True, "removed", "it moves no data, or is computed before the run")
