"""What is wrong with a network, which layer is to blame, and how to mend it."""

from collections.abc import Collection, Mapping
from weakref import WeakKeyDictionary

from atrous.schema.diagnosis.advice import Removal, explained, unfinished
from atrous.schema.diagnosis.channels import with_channel_fix
from atrous.schema.diagnosis.collisions import at_edited_layers
from atrous.schema.diagnosis.sizes import repair_shapes
from atrous.schema.diagnosis.sizes.findings import Finding, caveat_of
from atrous.schema.diagnosis.targets import TARGETS, target_warnings
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.inference import Fix, Problem
from atrous.schema.ir.lineage import inherit, with_caveats
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import upstream, with_replacements

__all__ = [
    "TARGETS",
    "Fix",
    "Problem",
    "apply_fix",
    "find_problems",
    "fix_all",
    "fix_layers",
    "repair_sizes",
    "require_sound",
]


_found: WeakKeyDictionary[Network, list[Problem]] = WeakKeyDictionary()


def find_problems(network: Network, target: str | None = None) -> list[Problem]:
    """Errors and then warnings, each in execution order, and last a target's warnings.

    A runtime as the target costs a trial save.
    """
    shown = [
        each
        for each in _problems(network)
        if not (isinstance(each.fix, Removal) and network[each.layer].is_spare)
    ]
    return shown + (target_warnings(network, target) if target else [])


def _problems(network: Network) -> list[Problem]:
    """Also the spare layers. Nobody need hear of them, but recipes rest on their removal."""
    if network not in _found:
        problems = [*with_channel_fix(network, _blamed(network)), *unfinished(network)]
        places = {layer.id: place for place, layer in enumerate(network.order)} if problems else {}
        _found[network] = sorted(problems, key=lambda each: (each.warning, places[each.layer]))
    return _found[network]


def require_sound(network: Network) -> None:
    """Raise ModelError for the first error, at the layer that is to blame."""
    errors = [problem for problem in find_problems(network) if not problem.warning]
    if errors:
        # One that no fix mends matters most.
        first = next((problem for problem in errors if problem.fix is None), errors[0])
        raise network.error(first.layer, first.message)
    if not network.output_layers:
        raise ModelError("the network has no output")


def apply_fix(network: Network, fix: Fix) -> Network:
    return _apply(network, [fix])


def fix_layers(network: Network, layer_ids: Collection[LayerId]) -> Network:
    """Accept the first fix that each of these layers is offered."""
    offered = {each.layer: each.fix for each in reversed(_problems(network)) if each.fix}
    for layer_id in layer_ids:
        if layer_id not in offered:
            raise network.error(layer_id, "it has no problem with a fix")
    return _apply(network, [offered[layer_id] for layer_id in layer_ids])


def fix_all(network: Network) -> Network:
    """Accept every fix, and those for the problems that then come to light."""
    tried: set[tuple[LayerId, str]] = set()
    while True:
        offered = {
            each.layer: each.fix
            for each in reversed(_problems(network))
            if each.fix and (each.layer, each.fix.label) not in tried
        }
        if not offered:  # a later change of layout could not derive the warnings again
            _, found = repair_shapes(network)
            return with_caveats(network, {k: f.caveat for k, f in found.items() if not f.layers})
        tried.update((layer_id, fix.label) for layer_id, fix in offered.items())
        network = _apply(network, list(reversed(offered.values())))


def repair_sizes(network: Network) -> Network:
    """Accept only the fixes for sizes that are baked into layers."""
    repaired, stale = repair_shapes(network)
    return network if _works_as_it_is(network, repaired, stale) else repaired


def _apply(network: Network, fixes: list[Fix]) -> Network:
    fixed = with_replacements(network, [layer for fix in fixes for layer in fix.layers])
    if unread := [Port(fix.unread) for fix in fixes if isinstance(fix, Removal)]:
        builder = Builder(fixed)
        builder.prune(unread)
        fixed = builder.finish()
    caveats = {fix.layers[0].id: caveat_of(fix) for fix in fixes if fix.layers}
    return with_caveats(inherit(network, fixed, repaired=True), caveats)


def _works_as_it_is(network: Network, repaired: Network, stale: Mapping[LayerId, Finding]) -> bool:
    """Whether the fixed sizes are what keeps a network working."""
    breaks = repaired.has_errors and not network.has_errors
    return breaks and not any(each.harmful for each in stale.values())


def _with_other_batch(network: Network, repaired: Network) -> set[LayerId]:
    """The outputs whose batch size a stale shape has changed."""
    pairs = zip(network.outputs, repaired.outputs, strict=True)
    return {
        now.layer for now, due in pairs if now.shape and due.shape and now.shape[0] != due.shape[0]
    }


def _blamed(network: Network) -> list[Problem]:
    """Shapes collide far from the constant that is at fault. Report that, and what it leaves."""
    repaired, stale = repair_shapes(network)
    errors = {problem.layer for problem in network.analysis.problems if not problem.warning}
    if _works_as_it_is(network, repaired, stale):
        stays = "; it stays, because later layers need its size"
        kept = (
            Problem(key, f.message + stays, warning=True) for key, f in stale.items() if f.layers
        )
        return [*network.analysis.problems, *kept]
    causes = upstream(network, errors | _with_other_batch(network, repaired)) if stale else set()
    problems = [each.problem(key, is_cause=key in causes) for key, each in stale.items()]
    problems += (
        Problem(key, text, warning=True)
        for key, text in network.lineage.caveats.items()
        if key in network.layers and key not in stale
    )
    blocked = {each.layer for each in problems if not (each.fix or each.warning)}
    rest = [explained(repaired, p) for p in repaired.analysis.problems if p.layer not in blocked]
    rest = [each for each in rest if each.layer in network.layers]
    problems += at_edited_layers(network, repaired, rest)
    return problems if blocked else problems + _not_dynamic(network, repaired)


def _not_dynamic(network: Network, repaired: Network) -> list[Problem]:
    """Where a size that was made dynamic still takes no other value, since no rule saw its use."""
    ancestors = {each.network for each in network.lineage.sized_for.values()}
    opened = {
        name: size
        for name, size in dynamic_dims(repaired).items()
        if any(name not in dynamic_dims(each) for each in ancestors)
    }
    if not opened or repaired.has_errors:
        return []
    # Twice the size suits most networks, and one less those that align corners.
    trials = [{name: max(2 * n - less, 2) for name, n in opened.items()} for less in (0, 1)]
    if not all(bind(repaired, each).has_errors for each in trials):
        return []
    where = ", ".join(f"{name}={size}" for name, size in trials[0].items())
    first = next(each for each in bind(repaired, trials[0]).analysis.problems if not each.warning)
    layer = first.layer if first.layer in network.layers else network.input_layers[0].id
    message = f"it fails at twice the old size ({where}): {first.message}"
    return [Problem(layer, message, warning=True)]
