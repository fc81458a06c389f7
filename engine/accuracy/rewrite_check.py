"""Running a network before and after a rewrite, to see that the rewrite kept its promise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from atrous.engine.inputs import sample_inputs
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import Session, require_runnable
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.passes.fold import fold_dilation
from atrous.schema.passes.stride.sampling import resampled_maps
from atrous.schema.tensors import FLOAT16, Array, TensorInfo, format_shape

# What rounding explains, as a share of the largest value, or in quantization steps.
_FLOAT32_SHARE, _FLOAT16_SHARE, _STEPS = 1e-4, 1e-2, 5


@dataclass(frozen=True)
class RewriteCheck:
    agrees: bool | None  # None if there was nothing to compare
    summary: str

    def __str__(self) -> str:
        return self.summary


@dataclass(frozen=True)
class _Gap:
    excess: float  # the difference over what rounding explains
    text: str


def check_rewrite(
    before: Network,
    after: Network,
    inputs: Sequence[Array] | None = None,
    progress: Progress = no_progress,
) -> RewriteCheck:
    """Compare the outputs or, if the output stride changed, the last maps that must still agree."""
    try:
        require_runnable(after)
        if [each.shape for each in before.inputs] != [each.shape for each in after.inputs]:
            return _check_it_runs(after, progress)
        require_runnable(before)
        arrays = sample_inputs(before) if inputs is None else inputs
        folded = fold_dilation(before), fold_dilation(after)
        if rates := resampled_maps(*folded):
            return _check_maps(*folded, rates, arrays, progress)
        return _check_outputs(before, after, arrays, progress)
    except ModelError as error:
        return RewriteCheck(None, f"Not checked: {error}.")


def _check_it_runs(network: Network, progress: Progress) -> RewriteCheck:
    progress(0, 1, "Running")
    outputs = Session(network, "reference").run(sample_inputs(network))
    if not all(np.isfinite(each).all() for each in outputs):
        return RewriteCheck(False, "At the new size, it gives values that are not finite.")
    shapes = ", ".join(format_shape(each.shape) for each in outputs)
    return RewriteCheck(None, f"It runs at the new size, and gives {shapes}.")


def _check_outputs(
    before: Network, after: Network, arrays: Sequence[Array], progress: Progress
) -> RewriteCheck:
    if [each.shape for each in before.outputs] != [each.shape for each in after.outputs]:
        return RewriteCheck(None, "Not checked: the outputs have other shapes than before.")
    progress(0, 2, "Running the old network")
    old = Session(before, "reference").run(arrays)
    progress(1, 2, "Running the new network")
    new = Session(after, "reference").run(arrays)
    infos = (before.info(layer.input(0)) for layer in before.output_layers)
    gaps = [_gap(*each) for each in zip(infos, old, new, strict=True)]
    return _verdict(gaps, "The outputs are as before", "The outputs have changed")


def _check_maps(
    before: Network,
    after: Network,
    rates: dict[Port, tuple[Fraction, ...]],
    arrays: Sequence[Array],
    progress: Progress,
) -> RewriteCheck:
    sessions = [Session(network, "reference", keep=rates) for network in (before, after)]
    for done, session in enumerate(sessions):
        progress(done, 2, "Running the new network" if done else "Running the old network")
        session.run(arrays)
    gaps = []
    for port, per_axis in rates.items():
        old = sessions[0].tensor(port)[tuple(slice(None, None, e.denominator) for e in per_axis)]
        new = sessions[1].tensor(port)[tuple(slice(None, None, e.numerator) for e in per_axis)]
        gaps.append(_gap(before.info(port), old, new))
    port, per_axis = next(reversed(rates.items()))
    step = max(max(each.numerator, each.denominator) for each in per_axis)
    fine, coarse = ("new", "old") if max(per_axis) > 1 else ("old", "new")
    where = f"At {after.label(port.layer)}, the {coarse} map"
    sampled = f"one row and column in {step} of the {fine} one"
    return _verdict(gaps, f"{where} is {sampled}", f"{where} should be {sampled}, but is not")


def _gap(info: TensorInfo | None, old: Array, new: Array) -> _Gap:
    if old.shape != new.shape:
        return _Gap(math.inf, f"{format_shape(old.shape)} against {format_shape(new.shape)}")
    first, second = old.astype(np.float64), new.astype(np.float64)
    alike = (first == second) | (np.isnan(first) & np.isnan(second))
    largest = float(
        np.nan_to_num(np.abs(first[~alike] - second[~alike]), nan=np.inf).max(initial=0)
    )
    if not largest:
        return _Gap(0, "exactly")
    if info and info.quantization:
        return _Gap(largest / _STEPS, f"by up to {largest:g} step{'s' * (largest > 1)}")
    share = largest / (float(np.abs(first[np.isfinite(first)]).max(initial=0)) or 1)
    allowed = _FLOAT16_SHARE if old.dtype == FLOAT16 else _FLOAT32_SHARE
    return _Gap(share / allowed, f"by up to {share:.1e} of the largest value")


def _verdict(gaps: Sequence[_Gap], agreeing: str, differing: str) -> RewriteCheck:
    worst = max(gaps, key=lambda gap: gap.excess, default=_Gap(0, "exactly"))
    if worst.excess > 1:
        return RewriteCheck(False, f"{differing}: they differ {worst.text}.")
    how = f"but for rounding, {worst.text}" if worst.excess else worst.text
    return RewriteCheck(True, f"{agreeing}, {how}.")
