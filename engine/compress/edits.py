"""The solvers of the edits that need samples. See ``DataCommand``."""

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.mixed_precision import AccuracyLimit
from atrous.engine.compress.quantization import quantize
from atrous.schema.edits.command import EditContext, EditResult
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.edits.quantization import QuantizeNetwork
from atrous.schema.ir.network import Network


def preprocessed_for(network: Network, context: EditContext) -> Network:
    """The network that settles the preprocessing: the original, unless the inputs are new."""
    old, new = ([layer.id for layer in each.input_layers] for each in (context.original, network))
    return context.original if old == new and not context.original.has_errors else network


def calibration_samples(
    command: DataCommand, network: Network, context: EditContext
) -> Samples | None:
    """The samples that an edit names, if it names any."""
    if not command.calibration:
        return None
    source = preprocessed_for(network, context)
    return Samples(command.calibration, source, command.normalise or None, command.resize or None)


def solve_quantization(
    command: QuantizeNetwork, network: Network, context: EditContext
) -> EditResult:
    """The quantized network, with a ``Quantized`` as its report."""
    limit = None
    if command.max_drop is not None:
        data = calibration_samples(
            command.with_settings(calibration=command.data), network, context
        )
        limit = AccuracyLimit(
            command.max_drop, data, command.labels or None, command.promote == "int16"
        )
    result = quantize(
        network,
        command.precision,
        calibration_samples(command, network, context),
        keep_float=command.keep_float,
        keep_16_bit=command.keep_16_bit,
        limit=limit,
        progress=context.progress,
    )
    return EditResult(result.network, result)
