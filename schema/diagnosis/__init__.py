"""What is wrong with a network, which layer is to blame, and how to mend it."""

from collections.abc import Collection

from atrous.schema.analysis import Fix, Problem
from atrous.schema.edits.rewiring import with_replacements
from atrous.schema.errors import ModelError
from atrous.schema.graph import LayerId
from atrous.schema.network import Network

__all__ = ["TARGETS", "Fix", "Problem", "apply_fix", "find_problems", "fix_all", "fix_layers"]

TARGETS: dict[str, str] = {}


def find_problems(network: Network, target: str | None = None) -> list[Problem]:
    """Errors and warnings, in execution order. A target adds warnings of its own."""
    return list(network.analysis.problems)


def apply_fix(network: Network, fix: Fix) -> Network:
    return with_replacements(network, fix.layers)


def fix_layers(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Accept the fix that each of these layers is offered."""
    for layer_id in layer_ids:
        fixes = (each.fix for each in find_problems(network) if each.layer == layer_id and each.fix)
        fix = next(fixes, None)
        if fix is None:
            raise ModelError(f"{network.label(layer_id)} has no problem with a fix")
        network = apply_fix(network, fix)
    return network


def fix_all(network: Network) -> Network:
    """Accept every fix, and those for the problems that then come to light."""
    while fixes := [each.fix for each in find_problems(network) if each.fix]:
        network = apply_fix(network, fixes[0])
    return network
