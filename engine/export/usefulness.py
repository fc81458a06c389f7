"""Warnings about a network that can be exported faithfully, and still be of no use."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.accuracy.tensors import output_ports
from atrous.engine.export.original import Original
from atrous.engine.export.report import Findings
from atrous.engine.inputs import sample_inputs
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.elementwise import Comparison
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.layers.stored_cast import StoredCast
from atrous.schema.layers.variables import Variable
from atrous.schema.passes.initialization import is_untrained
from atrous.schema.tensors import Array, TensorInfo

_USE_QUANTIZE = "A new type alone does not quantize a network: `atrous edit --quantize` does."
# These give the same answer to all noise, in a network that works.
_DECISIONS = (ArgMinMax, Comparison, DetectionPostProcess, Cast)


def check_weights_and_types(network: Network, findings: Findings) -> None:
    """Warn of untrained weights, and of floats that a type change cuts down to whole numbers."""
    untrained = [layer for layer in network.order if is_untrained(network, layer)]
    if untrained:
        more = f" and {len(untrained) - 1} more" * (len(untrained) > 1)
        findings.warnings.append(
            f"the weights of {network.label(untrained[0].id)}{more} are untrained."
        )
    if warning := type_change_warning(network):
        findings.doubt(warning)


def type_change_warning(network: Network) -> str:
    """Names the first layer that cuts floats down to 8 or 16 bits with no scale, if one does."""
    for layer_id, layer in network.analysis.resolved.items():
        if (
            not isinstance(layer.op, Cast | StoredCast)
            and any(map(_is_unscaled, layer.outputs))
            and any(each and each.dtype.kind == "f" for each in layer.inputs)
        ):
            return (
                f"{network.label(layer_id)} computes with floats, but gives "
                f"{layer.outputs[0].dtype} with no scale. {_USE_QUANTIZE}"
            )
    return ""


def check_outputs_vary(
    run: ReferenceRun, original: Original, findings: Findings, waiting: Callable[[], None]
) -> None:
    """Warn of outputs that are undefined, or that no input changes: they prove little."""
    network = run.network
    if not any(np.isfinite(each).any() for each in run.results):
        findings.doubt("the input gave no finite output to compare.")
        return
    if any(isinstance(layer.op, Variable) for layer in network.order):
        return  # an input may take many runs to reach the outputs
    variable = _variable_outputs(network)
    constant = _unchanged(run, variable, waiting)
    if constant:
        ports = list(map(partial(_before_decisions, network), output_ports(network), run.results))
        constant = _unchanged(ReferenceRun(network, run.inputs, waiting, ports), constant, waiting)
    if not constant or (constant != variable and original.is_unedited):
        return
    names = ", ".join(f"'{network.output_layers[each].name}'" for each in constant)
    subject = f"outputs {names} do" if len(constant) > 1 else f"output {names} does"
    warning = f"{subject} not depend on the input: very different ones gave the same values."
    if _has_unscaled_integers(network) and not _has_unscaled_integers(original.network):
        warning += f" {_USE_QUANTIZE}"
    (findings.doubt if constant == variable else findings.warnings.append)(warning)


def _is_unscaled(info: TensorInfo) -> bool:
    return info.dtype.kind in "iu" and info.dtype.itemsize <= 2 and not info.quantization


def _has_unscaled_integers(network: Network | None) -> bool:
    return network is not None and any(map(_is_unscaled, network.analysis.tensors.values()))


def _variable_outputs(network: Network) -> list[int]:
    """The positions of the outputs that are computed from an input's values, and not empty."""
    reached = {layer.port() for layer in network.input_layers}
    for layer in network.order:
        if reached.intersection(layer.inputs):
            infos = ((port, network.info(port)) for port in layer.ports)
            reached.update(port for port, info in infos if info and info.value is None)
    return [
        position
        for position, port in enumerate(output_ports(network))
        if port in reached and (info := network.info(port)) and info.size
    ]


def _before_decisions(network: Network, port: Port, output: Array) -> Port:
    """The tensor of scores that an output's classes, masks or boxes are picked from."""
    op, source = network[port.layer].op, network[port.layer].input(0)
    passes_on = op.moves_data and not op.variadic
    saturates = isinstance(op, Softmax) and len(np.unique(output)) > 1
    if source and (passes_on or saturates or isinstance(op, _DECISIONS)):
        info = network.info(source)
        if info and info.value is None:
            return _before_decisions(network, source, output)
    return port


def _unchanged(
    run: ReferenceRun, positions: Sequence[int], waiting: Callable[[], None]
) -> list[int]:
    """Those of the results that stay the same for every other input tried."""
    same = list(positions)
    for inputs in _other_inputs(run.network) if same else ():
        with suppress(ModelError):  # an index may be out of range
            results = ReferenceRun(run.network, inputs, waiting, run.ports).results
            same = [at for at in same if np.array_equal(results[at], run.results[at], True)]
        if not same:
            break
    return same


def _other_inputs(network: Network) -> Iterator[list[Array]]:
    """Other noise, a ramp, its reverse, and noise in the range of raw pixels."""
    noise = sample_inputs(network, seed=1)
    yield noise
    ramps = [np.sort(each, axis=None) for each in noise]
    for step in (1, -1):
        yield [ramp[::step].reshape(each.shape) for ramp, each in zip(ramps, noise, strict=True)]
    if type_change_warning(network):
        return  # its integers stand for the floats that it took before
    # A quantized network that expects raw pixels rounds smaller floats away.
    kinds = "fiu" if any(each.quantization for each in network.analysis.tensors.values()) else "iu"
    yield [np.asarray(np.abs(each) * 127) if each.dtype.kind in kinds else each for each in noise]
