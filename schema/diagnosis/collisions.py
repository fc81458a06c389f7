"""Blaming a clash of two branches' shapes on the layer whose edit resized one of them."""

from dataclasses import replace

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Problem
from atrous.schema.ir.lineage import is_repaired, last_without_errors
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Input
from atrous.schema.tensors import format_shape


def at_edited_layers(network: Network, repaired: Network, problems: list[Problem]) -> list[Problem]:
    """The problems of ``repaired`` (``network`` after shape repair), moved to their causes."""
    valid = last_without_errors(network)
    if valid is None:
        return problems
    culprits = _culprits(valid, network, repaired)
    return [_moved(repaired, problem, culprits.get(problem.layer)) for problem in problems]


def _culprits(valid: Network, network: Network, repaired: Network) -> dict[LayerId, Layer]:
    """For each layer, the first edit before it whose change of shape reaches it."""
    found: dict[LayerId, Layer] = {}
    for layer in repaired.order:
        old, new = valid.info(layer.port()), repaired.info(layer.port())
        if layer.id not in valid.layers:
            old = repaired.info(layer.input(0))
        if old and new and old.shape == new.shape:
            continue
        if causes := [found[port.layer] for port in layer.inputs if port and port.layer in found]:
            found[layer.id] = causes[-1]
        elif old and new and layer.id in network.layers and _was_edited(valid, network, layer.id):
            found[layer.id] = layer
    return found


def _was_edited(valid: Network, network: Network, layer_id: LayerId) -> bool:
    was, now = valid.layers.get(layer_id), network[layer_id]
    changed = was is None or (was.op, was.inputs[1:]) != (now.op, now.inputs[1:])
    return changed and not (is_repaired(network, layer_id) or isinstance(now.op, Input))


def _moved(network: Network, problem: Problem, culprit: Layer | None) -> Problem:
    join = network[problem.layer]
    connected = all(map(network.info, join.inputs)) and len(join.inputs) > 1
    if not (culprit and connected and join.op.joins_inputs):
        return problem
    info = network.info(culprit.port())
    if problem.fix or info is None:
        return problem
    message = f"its output of {format_shape(info.shape)} breaks {network.label(join.id)}"
    return replace(problem, layer=culprit.id, message=f"{message}: {problem.message}")
