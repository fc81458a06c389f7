"""The rule for If and the loops: the sizes that are baked into their subgraphs are derived anew."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from atrous.schema.analysis.symbolic_sizes import became_dynamic, changed, old_value
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.errors import ModelError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import NetworkSubgraph, Subgraph
from atrous.schema.layers.control import Body, Call, ControlFlow, Loop
from atrous.schema.layers.operation import LayerError
from atrous.schema.tensors import Symbol, TensorInfo

Repair = Callable[[Network], tuple[Network, Mapping[LayerId, Finding]]]


class _Repaired(NetworkSubgraph):
    """A subgraph whose sizes were derived for inputs of these shapes."""

    def __init__(self, name: str, network: Network, shapes: str) -> None:
        super().__init__(name, network)
        self.shapes = shapes


def control_flow(site: Site, repair: Repair) -> Finding | None:
    """Each subgraph is repaired as a network whose inputs have changed."""
    op, old = site.layer.op, site.original.op
    assert isinstance(op, ControlFlow)
    assert isinstance(old, ControlFlow)
    if isinstance(op, Call):  # its subgraph is made for each input
        return None
    was = old.body_inputs(site.old.inputs)
    now = op.body_inputs([_with_symbols(site, slot) for slot in range(len(site.layer.inputs))])
    bodies, found = list(old.bodies), list[Finding]()
    for at, body in enumerate(old.bodies):
        if isinstance(body, Subgraph) and _shapes(was) != _shapes(now):
            with suppress(LayerError, ModelError):  # a branch that was meant for other sizes
                bodies[at], more = _repaired(body, was, now, repair)
                found += more
    if blocked := next((each for each in found if each.harmful and not each.layers), None):
        return obstacle(blocked.message)
    caveats = dict.fromkeys(filter(None, (*(each.caveat for each in found), _trip_count(site))))
    if list(map(_key, bodies)) == list(map(_key, op.bodies)):
        return warning("; ".join(caveats))
    stale = [each for each in found if each.layers]
    message = stale[0].message if stale else "its subgraphs were set for other sizes"
    layer = replace(site.layer, op=replace(op, bodies=tuple(bodies)))
    harmful = not stale or any(each.harmful for each in stale)
    return Finding(
        message, "Derive its subgraphs' sizes anew", (layer,), "; ".join(caveats), harmful
    )


def _with_symbols(site: Site, slot: int) -> TensorInfo | None:
    """An input, with a symbol for each size that has become dynamic."""
    info, sizes = site.graph.info(site.layer.input(slot)), site.trace.given(site.layer, slot)
    if info is None or not sizes or not any(map(became_dynamic, sizes)):
        return info
    return info.with_shape(
        tuple(
            Symbol(f"input{slot}_{axis}", length)
            if became_dynamic(size) and not isinstance(length, Symbol)
            else length
            for axis, (size, length) in enumerate(zip(sizes, info.shape, strict=True))
        )
    )


def _repaired(
    body: Subgraph, was: Sequence[TensorInfo], now: Sequence[TensorInfo], repair: Repair
) -> tuple[Body, list[Finding]]:
    """The subgraph for the new inputs, and what was found in it."""
    # A constant may be a shape or a table, and so is repaired where it is read.
    varying = [at for at, (a, b) in enumerate(zip(was, now, strict=True)) if not _is_same(a, b)]
    network, slots = body.instance(was, varying, resizable=True)
    whole = NetworkSubgraph(body.name, replace(network, source=None))
    before, after = (whole.build([each[at] for at in slots], resizable=True) for each in (was, now))
    if before.has_errors:
        return body, []
    fixed, found = repair(inherit(before, after))
    where = f"in subgraph '{body.name}', "
    findings = [
        each._replace(
            message=f"{where}{after.label(key)}: {each.message}",
            caveat=each.caveat and f"{where}{after.label(key)}: {each.caveat}",
        )
        for key, each in found.items()
    ]
    if not any(each.layers for each in findings):
        return body, findings
    # It takes every input again, in their order, though it has the constant ones built in.
    builder, inputs = Builder(), dict(zip(slots, network.input_layers, strict=True))
    for at, info in enumerate(was):
        port = builder.input(info.shape, info.dtype, info.quantization)
        if at in inputs:
            op = builder[port.layer].op
            builder.remove(port.layer)
            builder.put(replace(inputs[at], op=op))
    for layer in fixed.layers.values():
        if layer.id not in builder.layers:
            builder.put(layer)
    return _Repaired(body.name, builder.finish(), _shapes(now)), findings


def _is_same(first: TensorInfo, second: TensorInfo) -> bool:
    return first.value is not None and first.value is second.value


def _shapes(infos: Sequence[TensorInfo]) -> str:
    return repr([each.shape for each in infos])  # which tells a symbol from its stand-in


def _key(body: Body) -> object:
    return body.shapes if isinstance(body, _Repaired) else body


def _trip_count(site: Site) -> str:
    """A warning if a loop's constant count was also a size that has changed."""
    port, count = site.original.input(0), site.old.inputs[0]
    if not (isinstance(site.old.op, Loop) and port and count and count.value is not None):
        return ""
    given = (site.trace.given(site.layer, slot) or () for slot in range(len(site.old.inputs)))
    lengths = {old_value(size) for sizes in given for size in sizes if changed(size)}
    if port.layer in site.trace.constraints.constants and count.value.item() in lengths - {1}:
        return f"two readings fit: its count of {count.value.item()} stays, but was also a size"
    return ""
