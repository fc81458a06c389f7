"""The solvers of the edits that need samples. See ``DataCommand``."""

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.calibration import without_held_out
from atrous.engine.compress.mixed_precision import AccuracyLimit
from atrous.engine.compress.pruning.pruner import Pruner, prune
from atrous.engine.compress.quantization import quantize
from atrous.engine.compress.refitting import refit
from atrous.schema.diagnosis import fix_all
from atrous.schema.diagnosis.channels import find_narrowing
from atrous.schema.edits.command import EditContext, EditResult
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.edits.pruning import FollowChannels, Prune, Refit
from atrous.schema.edits.quantization import QuantizeNetwork
from atrous.schema.errors import ModelError
from atrous.schema.ir.lineage import inherit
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
    samples = Samples(
        command.calibration, source, command.normalise or None, command.resize or None
    )
    return without_held_out(samples, int(command.hold_out or 0))


def solve_quantization(
    command: QuantizeNetwork, network: Network, context: EditContext
) -> EditResult:
    """The quantized network, with a ``Quantized`` as its report."""
    limit = None
    if command.max_drop is not None:
        data = calibration_samples(
            command.with_settings(calibration=command.data, hold_out=0), network, context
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


def solve_pruning(command: Prune, network: Network, context: EditContext) -> EditResult:
    """The pruned network, with a ``Pruned`` as its report."""
    result = prune(
        network,
        command.percent,
        _required_samples(command, network, context),
        layers=command.layers,
        multiple=int(command.multiple) if command.multiple else None,
        keep_layers=command.prune_by == "channels",
        progress=context.progress,
    )
    return EditResult(result.network, result)


def solve_refit(command: Refit, network: Network, context: EditContext) -> EditResult:
    """The refitted network, with a ``Refitted`` as its report."""
    samples = _required_samples(command, network, context)
    result = refit(network, context.original, samples, progress=context.progress)
    return EditResult(result.network, result)


def solve_following(command: FollowChannels, network: Network, context: EditContext) -> EditResult:
    """The network in which the later layers suit the fewer filters, with a ``Pruned``."""
    narrowing = find_narrowing(network)
    if narrowing is None:
        raise ModelError("no layer has lost filters that later layers still expect")
    whole = fix_all(narrowing.network) if narrowing.network.has_errors else narrowing.network
    samples = _required_samples(command, whole, context)
    result = Pruner(whole, samples, progress=context.progress).narrow(narrowing.filters)
    return EditResult(inherit(network, result.network, repaired=True), result)


def _required_samples(command: DataCommand, network: Network, context: EditContext) -> Samples:
    samples = calibration_samples(command, network, context)
    if samples is None:
        raise ModelError(f"{command.verb} needs a calibration folder of typical inputs")
    return samples
