"""``export``: write, read back, run, and only then replace the old file."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.accuracy.tolerance import Tolerance, beyond, largest
from atrous.engine.backends.runtimes.child_process import RuntimeImportError
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.export.comparing import off_error, record_comparison, record_if_reordered
from atrous.engine.export.original import Original
from atrous.engine.export.report import Check, ExportReport, Findings
from atrous.engine.export.runtime_check import RuntimeCheck
from atrous.engine.export.samples import Sample, choose_samples, resizable_dims
from atrous.engine.export.structure import read_back
from atrous.engine.export.usefulness import (
    check_outputs_vary,
    check_weights_and_types,
    type_change_warning,
)
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import require_memory
from atrous.schema.errors import ModelError
from atrous.schema.formats import format_of, saving
from atrous.schema.ir.network import Network
from atrous.schema.layers.random import RandomOperation
from atrous.schema.tensors import Array

_STAGES = 5


def export(
    network: Network,
    path: str | os.PathLike[str],
    *,
    release: str | None = None,
    inputs: Sequence[Array] | None = None,
    verify: bool = True,
    progress: Progress = no_progress,
) -> ExportReport:
    """Save a network as ``save`` does, but check the file before it replaces anything.

    The file is read back and, with ``verify``, run on ``inputs`` (by default, random ones) here
    and in its own runtime. A failure raises ModelError, and ``progress`` may raise Cancelled;
    either leaves the old file.
    """
    progress(0, _STAGES, "Writing")
    findings = Findings()
    with saving(network, path, release) as (staged, notes):
        file_bytes = sum(each.stat().st_size for each in staged.parent.iterdir())
        check_weights_and_types(network, findings)
        progress(1, _STAGES, "Reading back")
        try:
            if obstacle := _obstacle(network) if verify else "the runs were skipped":
                read_back(network, staged)
                findings.skipped.append(f"Read back and checked for structure only: {obstacle}.")
            else:
                original = Original(network)
                samples = _check_in_atrous(network, staged, inputs, original, findings, progress)
                _check_in_runtime(staged, samples, original, findings, progress)
        except ModelError as error:
            likely = f". A likely cause: {cause}" if (cause := type_change_warning(network)) else ""
            raise ModelError(f"not saved: {error.fault}{likely}") from error
        progress(_STAGES, _STAGES, "Saving")
    return findings.report(Path(path), notes, file_bytes)


def _obstacle(network: Network) -> str:
    """Why no runtime should be asked to run the network, if there is a reason."""
    if random := next((x for x in network.order if isinstance(x.op, RandomOperation)), None):
        return f"{network.label(random.id)} draws other numbers in each runtime"
    try:
        require_memory(network)
    except ModelError as error:
        return error.fault
    return ""


def _check_in_atrous(
    network: Network,
    staged: Path,
    inputs: Sequence[Array] | None,
    original: Original,
    findings: Findings,
    progress: Progress,
) -> list[Sample]:
    """Compare the file as read back with the network, and return the inputs used.

    The file's weights are freed on return, before another runtime loads them.
    """
    written = read_back(network, staged)
    running = partial(progress, 2, _STAGES, "Running the network")
    samples = choose_samples(network, written, inputs, running)
    if len(samples) == 1 and resizable_dims(network, written):
        findings.skipped.append("Checked at one size only: the network takes no other one tried.")
    if samples[0].is_runnable:
        check_outputs_vary(samples[0].run, original, findings, running)
        running = partial(progress, 3, _STAGES, "Running the written file")
        for sample in samples:
            _compare(sample, written, findings, running)
    else:
        obstacle = samples[0].run.obstacle
        findings.skipped.append(f"Read back and checked for structure only: {obstacle}.")
    return samples


def _compare(
    sample: Sample, written: Network, findings: Findings, waiting: Callable[[], None]
) -> None:
    network, expected = sample.run.network, sample.run.results
    try:
        outputs = ReferenceRun(written, sample.file_inputs, waiting).results
    except ModelError as error:
        where = f" at {sample.size}" * bool(sample.size)
        raise ModelError(f"the written file does not run{where}: {error.fault}") from error
    # `read_back` has checked the types, of which Arm NN narrows some.
    actual = [got.astype(wanted.dtype) for got, wanted in zip(outputs, expected, strict=True)]
    tolerance = Tolerance(network)
    found = tolerance.compare(expected, actual)
    if beyond(found) and record_if_reordered(findings, "Atrous", sample, tolerance, actual):
        return
    if beyond(found) and (
        wrong := beyond(found, tolerance.compare(expected, sample.run.perturbed))
    ):
        worst = largest(wrong)
        raise off_error(Check.of("Atrous", network, worst, sample.size), worst)
    record_comparison(findings, "Atrous", sample, found)


def _check_in_runtime(
    staged: Path, samples: list[Sample], original: Original, findings: Findings, progress: Progress
) -> None:
    runtime = RUNTIMES.get(format_of(staged))
    if runtime is None:
        return
    if not runtime.is_installed():
        remedy = f"pip install {runtime.package}"
        findings.skipped.append(f"Not run in {runtime.name}, which is not installed: {remedy}")
        return
    waiting = partial(progress, 4, _STAGES, f"Running it in {runtime.name}")
    try:
        RuntimeCheck(staged, samples, original, findings, waiting).check()
    except RuntimeImportError as error:
        findings.skipped.append(f"Not run in {runtime.name}, which cannot be loaded: {error}.")
