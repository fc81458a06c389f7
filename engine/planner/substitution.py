"""Replacing a node by one that also does the work of nodes before it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from atrous.engine.planner.nodes import Node, Plan


class Substitute(NamedTuple):
    """The nodes that take a node's place, and the earlier ones whose results they do not need."""

    nodes: Sequence[Node]
    bypassed: Sequence[Node]


def substituted(plan: Plan, substitutes: Mapping[Node, Substitute]) -> Plan:
    """A bypassed node that nothing reads any more is dropped, and its layers go to its heir."""
    if not substitutes:
        return plan
    readers = Counter(value.storage for value in plan.results)
    heirs: dict[Node, int] = {}
    backwards: list[Node] = []
    for node in reversed(plan.nodes):
        if node in heirs and not any(readers[value.storage] for value in node.outputs):
            heir = backwards[heirs[node]]
            layers = tuple(dict.fromkeys(heir.layers + node.layers))
            backwards[heirs[node]] = replace(heir, layers=layers)
            continue
        nodes, bypassed = substitutes.get(node, ((node,), ()))
        heirs |= dict.fromkeys(bypassed, len(backwards))
        backwards += reversed(nodes)
        readers.update(value.storage for each in nodes for value in each.operands)
    return replace(plan, nodes=backwards[::-1])
