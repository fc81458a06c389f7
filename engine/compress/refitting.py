"""Refitting an edited network to the one that it was made from, and the report on it."""

from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.calibration import Calibration, split_samples
from atrous.engine.compress.fidelity import Fidelity, decibels
from atrous.engine.compress.quantization import quantize_like
from atrous.engine.compress.reconstruction import Changes, reconstruct
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import require_runnable
from atrous.schema.diagnosis.channels import as_refitted
from atrous.schema.errors import ModelError
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.passes.fold import fold_normalization
from atrous.schema.passes.quantize.dequantize import dequantize
from atrous.schema.passes.quantize.weights import with_filters

QUANTIZED_AGAIN = "It was quantized again, to the precision that it had"
_ENOUGH_ASIDE = 24
_NO_NOISE = 1e-10


@dataclass(frozen=True)
class Refitted:
    """A refitted network, and its signal to noise against the original on the samples set aside."""

    network: Network
    layers: int  # that got new weights; 0 if the old ones were better
    before_db: float
    after_db: float  # with the new weights, whether or not they were kept
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        """The report, for people."""
        done = f"Refitted {self.layers} layers" if self.layers else "Kept the old weights"
        change = f"{self.before_db:.1f} dB before the refit, {self.after_db:.1f} dB after"
        return [done, f"Signal to noise on the samples set aside: {change}", *self.notes]


def refit(
    network: Network, original: Network, samples: Samples, *, progress: Progress = no_progress
) -> Refitted:
    """An edited network with weights that bring its results nearer to those of ``original``.

    The network itself comes back if its own weights do better on the samples set aside.
    """
    real, teacher = in_float(network), in_float(original)
    fit, aside, notes = divide(samples, real, progress)
    with threadpool_limits(1, "blas"):
        fidelity = Fidelity(teacher, aside, progress)
        fidelity.require_comparable(real)
        before = fidelity.noise(real, "Running the edited model")
        if before < _NO_NOISE:
            note = "The edits have not changed the results"
            return Refitted(network, 0, decibels(before), decibels(before), (note,))
        filters = reconstruct(real, teacher, fit, aside, Changes(), progress)
        result = with_filters(real, filters)
        after = fidelity.noise(result, "Running the refitted model")
    if after < before and (stored := quantize_like(result, network, samples, progress)):
        # Quantizing again has an error of its own, which the gain has to exceed.
        result = stored.network
        after = fidelity.noise(dequantize(result), "Running the refitted model")
        notes.insert(0, QUANTIZED_AGAIN)
    if not after < before:
        result, filters = network, {}
    else:
        result = as_refitted(inherit(network, result))
    report = len(filters), decibels(before), decibels(after), tuple(notes)
    return Refitted(result, *report)


def in_float(network: Network) -> Network:
    """The network as it is pruned and refitted: in float32, with its normalizations folded."""
    real = fold_normalization(dequantize(network))
    require_runnable(real)
    return real


def divide(samples: Samples, network: Network, progress: Progress) -> Calibration:
    """The samples to fit and to judge by. Fitting needs many, so fewer are set aside than usual."""
    fit, aside, notes = split_samples(samples, network, progress)
    if not aside:
        reason = f"it has {len(fit)} usable samples, and fitting weights needs at least 8"
        raise ModelError(reason, path=samples.folder)
    count = max(_ENOUGH_ASIDE, len(aside) // 2)
    fitted = samples.only((*fit.names, *aside.names[count:]))
    return Calibration(fitted, samples.only(aside.names[:count]), notes)
