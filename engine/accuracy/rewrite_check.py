"""Checking a rewrite, by running the network before and after it."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.accuracy.tolerance import Difference, Tolerance, beyond, largest
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import require_runnable
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.stride.sampling import resampled_maps
from atrous.schema.tensors import Array, format_shape

Rates = dict[Port, tuple[Fraction, ...]]


@dataclass(frozen=True)
class RewriteCheck:
    """The outcome of a check.

    ``agrees`` is False if the rewrite changed the results or broke the network. It is None if
    nothing could be compared: the network did not run before either, or has a new input size.
    """

    agrees: bool | None
    summary: str

    def __str__(self) -> str:
        return self.summary


def check_rewrite(
    before: Network,
    after: Network,
    inputs: Sequence[Array] | None = None,
    progress: Progress = no_progress,
) -> RewriteCheck:
    """Compare the outputs or, if the output stride changed, the last maps that must still agree."""
    if after.analysis.problems and not before.analysis.problems:
        problem = after.analysis.problems[0]
        return _broken(after.error(problem.layer, problem.message).fault)
    try:
        require_runnable(after)
        if [each.shape for each in before.inputs] != [each.shape for each in after.inputs]:
            return _check_it_runs(after, progress)
        require_runnable(before)
        folded = fold_dilation(before), fold_dilation(after)
        if rates := resampled_maps(*folded):
            before, after = folded
        arrays = sample_inputs(before) if inputs is None else inputs
        running = partial(progress, 0, 2, "Running the old network")
        old = ReferenceRun(before, arrays, running, list(rates))
        expected = _subsampled(old.results, rates, old=True)
    except ModelError as error:
        return RewriteCheck(None, f"Not checked: {error.fault}.")
    try:
        running = partial(progress, 1, 2, "Running the new network")
        actual = _subsampled(ReferenceRun(after, arrays, running, list(rates)).results, rates)
    except ModelError as error:
        return _broken(error.fault)
    if len(actual) != len(expected):
        return _broken(f"it has {len(actual)} outputs, not {len(expected)}")
    tolerance = Tolerance(before, list(rates))
    found = tolerance.compare(expected, actual)
    if wrong := beyond(found):
        noise = tolerance.compare(expected, _subsampled(old.perturbed, rates, old=True))
        wrong = beyond(found, noise)
    return _outcome(largest(wrong or found), not wrong, *_claims(after, rates))


def _broken(reason: str) -> RewriteCheck:
    return RewriteCheck(False, f"The network no longer runs: {reason}.")


def _check_it_runs(network: Network, progress: Progress) -> RewriteCheck:
    run = ReferenceRun(network, sample_inputs(network), partial(progress, 0, 1, "Running"))
    try:
        outputs = run.results
    except ModelError as error:
        return _broken(error.fault)
    if not all(np.isfinite(each).all() for each in outputs):
        return RewriteCheck(False, "At the new size, it gives values that are not finite.")
    shapes = ", ".join(format_shape(each.shape) for each in outputs)
    return RewriteCheck(None, f"It runs at the new size, and gives {shapes}.")


def _subsampled(maps: Sequence[Array], rates: Rates, *, old: bool = False) -> Sequence[Array]:
    """The positions of each map that the other network has too."""
    if not rates:
        return maps
    return [
        values[
            tuple(
                slice(None, None, each.denominator if old else each.numerator) for each in per_axis
            )
        ]
        for values, per_axis in zip(maps, rates.values(), strict=True)
    ]


def _claims(after: Network, rates: Rates) -> tuple[str, str]:
    """What to say if the check passes, and if it fails."""
    if not rates:
        return "The outputs are as before", "The outputs have changed"
    port, per_axis = next(reversed(rates.items()))
    step = max(max(each.numerator, each.denominator) for each in per_axis)
    fine, coarse = ("new", "old") if max(per_axis) > 1 else ("old", "new")
    where = f"At {after.label(port.layer)}, the {coarse} map"
    sampled = f"one row and column in {step} of the {fine} one"
    return f"{where} is {sampled}", f"{where} should be {sampled}, but is not"


def _outcome(worst: Difference, agrees: bool, agreeing: str, differing: str) -> RewriteCheck:
    if not agrees:
        return RewriteCheck(False, f"{differing}: they differ by up to {worst}; {worst.limit}.")
    if worst.excess > 1 and not worst.is_slight:
        return RewriteCheck(None, f"Not checked: rounding alone changes the results by {worst}.")
    how = f"but for rounding, by up to {worst}" if worst.excess else "exactly"
    return RewriteCheck(True, f"{agreeing}, {how}.")
