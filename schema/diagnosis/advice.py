"""Adding causes and fixes to what shape inference reports, and what it has no reason to see."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from atrous.schema.diagnosis.sizes.findings import InexactFix
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Fix, Problem
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    output_for,
    ports_in,
    with_parameters,
)
from atrous.schema.layers.boundary import Constant, Input
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.geometry import NamedPadding, Sliding
from atrous.schema.layers.operation import Role
from atrous.schema.layers.traits import Category
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.initialization import is_untrained, with_new_weights
from atrous.schema.tensors import TensorInfo, format_shape


@dataclass(frozen=True)
class Removal(Fix):
    """A fix that removes a layer which nothing reads, and all that only it reads."""

    unread: LayerId


def explained(network: Network, problem: Problem) -> Problem:
    """The problem with a fix or, failing that, with its cause."""
    layer = network[problem.layer]
    if problem.fix or problem.warning:
        return problem
    x = network.info(layer.input(0))
    if x is None or not all(network.info(port) for port in layer.inputs if port):
        return problem
    if layer.op.initializable and (layer.input(1) is None or is_untrained(network, layer)):
        problem = replace(problem, fix=_new_weights(network, layer, x))
    if problem.fix is None and isinstance(layer.op, Sliding):
        problem = replace(problem, fix=_same_padding(network, layer))
    cause = None if problem.fix else _cause(network, layer, x)
    return replace(problem, message=f"{problem.message}: {cause}") if cause else problem


def unfinished(network: Network) -> Iterator[Problem]:
    """What an edit may leave undone: no output, layers that lead nowhere, untrained weights."""
    read = {port.layer for layer in network.order for port in layer.inputs if port}
    ends = [layer for layer in network.order if layer.outputs and layer.id not in read]
    if ends and not network.output_layers:
        fix = Fix("Make it an output", (output_for(network, ends[-1].port()),))
        yield Problem(ends.pop().id, "the network has no output", fix)
    for layer in ends:
        if not isinstance(layer.op, Input):
            others = _count_needed_only_by(network, layer)
            more = f" and the {others:,} layer{'s' * (others > 1)} that only it needs"
            fix = Removal(f"Remove it{more if others else ''}", (), layer.id)
            yield Problem(layer.id, "nothing reads its result", fix, warning=True)
    made_up = any(isinstance(each.op, Constant) and each.op.untrained for each in network.order)
    for layer in network.order if made_up else ():
        if layer.op.initializable and is_untrained(network, layer):
            yield Problem(layer.id, "its weights are untrained", warning=True)


def _count_needed_only_by(network: Network, end: Layer) -> int:
    """How many listed layers nothing would read without this one."""
    readers: dict[LayerId, int] = {}
    pending, count = [end], 0
    while pending:
        for source in (network.layers.get(port.layer) for port in pending.pop().inputs if port):
            if source is None or isinstance(source.op, Input):
                continue
            if source.id not in readers:
                readers[source.id] = sum(len(network.uses.get(port, ())) for port in source.ports)
            readers[source.id] -= 1
            if not readers[source.id]:
                pending.append(source)
                count += source.id in network.positions
    return count


def _mends(network: Network, layers: list[Layer]) -> bool:
    """Whether the last of these layers infers, in a network of just it and its inputs."""
    *constants, layer = layers
    known = {each.id for each in constants}
    stand_ins: list[Layer] = []
    inputs = []
    for port in layer.inputs:
        if port and port.layer not in known and (info := network.info(port)):
            tensor = replace(layer.outputs[0], dtype=info.dtype, quantization=info.quantization)
            stand_ins.append(Layer("", Input(info.shape, len(stand_ins)), (), (tensor,)))
            port = stand_ins[-1].port()
        inputs.append(port)
    trial = Network.of([*stand_ins, *constants, replace(layer, inputs=tuple(inputs))])
    return layer.id in trial.analysis.resolved


def _new_weights(network: Network, layer: Layer, x: TensorInfo) -> Fix | None:
    try:
        layers = with_new_weights(network, layer, x, {})
    except ModelError:
        return None
    return (
        Fix("Make untrained weights that fit", tuple(layers)) if _mends(network, layers) else None
    )


def _same_padding(network: Network, layer: Layer) -> Fix | None:
    padded = with_parameters(layer, padding=NamedPadding.SAME)
    caveat = "its kernel did not fit its map, and with `same` padding it computes something else"
    fix = InexactFix("Set padding to same", (padded,), caveat)
    return fix if _mends(network, [padded]) else None


def _cause(network: Network, layer: Layer, x: TensorInfo) -> str | None:
    op, weights = layer.op, network.info(layer.input(1))
    if isinstance(op, DetectionPostProcess):
        anchors = network.info(layer.input(2))
        if anchors and x.rank == 3 and anchors.size != 4 * x.shape[1]:
            return "the anchors were laid out for another size, so the model would need retraining"
    if isinstance(op, Weighted) and weights and _has_other_depth(op, x, weights):
        return "it would need retraining"
    if op.joins_inputs:
        return _sources(network, layer)
    return None


def _has_other_depth(op: Weighted, x: TensorInfo, weights: TensorInfo) -> bool:
    """Whether trained weights cannot take as many features as they get, in any groups."""
    if weights.rank != len(op.kernel_axes) + 2 or (op.kernel_axes and x.rank != weights.rank):
        return False
    features, depth = op.features(x.shape), weights.shape[op.depth_axis]
    if op.category is Category.DEPTHWISE:
        return not features or weights.shape[op.filter_axis] % features > 0
    return bool(depth and features % depth) if hasattr(op, "groups") else features != depth


def _sources(network: Network, layer: Layer) -> str | None:
    """Who gives which shape, where shapes collide."""
    ports = ports_in(layer, Role.DATA)
    givers = {info.shape: port.layer for port in reversed(ports) if (info := network.info(port))}
    if len(givers) < 2:
        return None
    for shape, layer_id in givers.items():
        if not network[layer_id].inputs and not isinstance(network[layer_id].op, Input):
            return (
                f"its constant of {format_shape(shape)} was made for another size, "
                "and would need replacing or retraining"
            )
    told = (f"{network.label(each)} gives {format_shape(shape)}" for shape, each in givers.items())
    return ", and ".join(reversed(list(told)[-3:]))
