"""Write, read back, run, and only then replace the old file."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from atrous.engine.accuracy.tolerance import Gap, Judge
from atrous.engine.export.report import ExportReport
from atrous.engine.export.subprocess_runtime import POLL_SECONDS, RUNTIMES
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import Progress, no_progress
from atrous.engine.session import Session, require_runnable
from atrous.schema.errors import ModelError
from atrous.schema.formats import format_of, load, saving
from atrous.schema.ir.network import Binding, Network
from atrous.schema.layers.boundary import Opaque, Output
from atrous.schema.layers.elementwise import Binary
from atrous.schema.tensors import Array, Dimensions, Symbol, format_shape

_STAGES = 5
_DIVISIONS = (Binary.DIV, Binary.FLOOR_DIV, Binary.FLOOR_MOD)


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
    with saving(network, path, release) as (staged, notes):
        report = ExportReport(Path(path), notes=tuple(notes))
        progress(1, _STAGES, "Reading back")
        try:
            report = _check(network, staged, inputs, report, progress, verify=verify)
        except ModelError as error:
            cause = str(error).replace(f"{staged}: ", "the written file is faulty: ")
            raise ModelError(f"not saved: {cause}") from error
        progress(_STAGES, _STAGES, "Saving")
    return report


def _check(
    network: Network,
    staged: Path,
    inputs: Sequence[Array] | None,
    report: ExportReport,
    progress: Progress,
    *,
    verify: bool,
) -> ExportReport:
    written = load(staged)
    if format_of(staged) == "armnn":
        written = _with_outputs_by_binding(written, network)
    _check_structure(network, written)
    if obstacle := _obstacle(network) if verify else "the runs were skipped":
        return replace(report, skipped=f"Read back and checked for structure only: {obstacle}.")
    running = partial(progress, 2, _STAGES, "Running the network")
    arrays, expected = _sample_run(network, written, inputs, running)
    judge, fed = Judge(network, expected), list(map(_as_taken, arrays, written.inputs))

    actual = _run(written, fed, partial(progress, 3, _STAGES, "Running the written file"))
    del written  # its weights need not be in memory beside the other runtime's
    gap = judge.worst_gap("Atrous", _alike(actual, expected, "Atrous"), in_steps=judge.quantized)
    if gap.too_large:
        raise ModelError(_describe(gap))
    report = replace(report, checks=(gap.check,))
    if not any(np.isfinite(each).any() for each in expected):
        report = replace(report, warnings=("the input gave no finite output to compare.",))

    runtime = RUNTIMES.get(format_of(staged))
    if runtime is None:
        return report
    if not runtime.installed:
        return replace(report, skipped=f"Not run in {runtime.name}, which is not installed.")
    waiting = partial(progress, 4, _STAGES, f"Running it in {runtime.name}")
    waiting()
    actual = _alike(runtime.run(staged, fed, waiting), expected, runtime.title)
    gap = judge.worst_gap(runtime.title, actual, in_steps=judge.runtimes_may_round)
    if gap.too_large and not judge.runtimes_may_round:
        raise ModelError(_describe(gap))
    if gap.too_large:
        warning = f"{runtime.title} differs by more than rounding usually explains."
        report = replace(report, warnings=(*report.warnings, warning))
    return replace(report, checks=(*report.checks, gap.check))


def _describe(gap: Gap) -> str:
    return f"run in {gap.check.runtime}, the written file is off: {gap.check}; {gap.rule}"


def _with_outputs_by_binding(written: Network, network: Network) -> Network:
    """Arm NN knows outputs by binding id, and 20.08 needs some of them listed first."""
    places = {binding.binding_id: place for place, binding in enumerate(network.outputs)}
    outputs = sorted(written.outputs, key=lambda binding: places.get(binding.binding_id, -1))
    others = (layer for layer in written.layers.values() if not isinstance(layer.op, Output))
    return Network.of((*others, *(written[each.layer] for each in outputs)), written.source)


def _check_structure(network: Network, written: Network) -> None:
    try:
        written.require_valid()
    except ModelError as error:
        raise ModelError(f"the written file is faulty: {error}") from error
    if _opaque_kinds(written) != _opaque_kinds(network):
        raise ModelError("the written file does not have the network's opaque layers")
    for kind, ours, theirs in (
        ("input", network.inputs, written.inputs),
        ("output", network.outputs, written.outputs),
    ):
        if len(ours) != len(theirs):
            raise ModelError(f"the written file has {len(theirs)} {kind}s, not {len(ours)}")
        for our, their in zip(ours, theirs, strict=True):
            if not _binds_alike(our, their, _is_open(network)):
                raise ModelError(
                    f"in the written file, {kind} '{our.name}' is {_type(their)}, not {_type(our)}"
                )


def _opaque_kinds(network: Network) -> Counter[str]:
    return Counter(layer.op.kind for layer in network.order if isinstance(layer.op, Opaque))


def _is_open(network: Network) -> bool:
    return any(isinstance(size, Symbol) for each in network.inputs for size in each.shape or ())


def _binds_alike(ours: Binding, theirs: Binding, dynamic_dims: bool) -> bool:
    if ours.shape is None or theirs.shape is None:
        return True
    # A file does not hold the values that stand in for open sizes, and may lack scalars.
    shapes = ours.shape or (1,), theirs.shape or (1,)
    fits = len(shapes[0]) == len(shapes[1]) if dynamic_dims else shapes[0] == shapes[1]
    return fits and ours.dtype == theirs.dtype


def _type(binding: Binding) -> str:
    return f"{format_shape(binding.shape or ())} {binding.dtype}"


def _obstacle(network: Network) -> str:
    try:
        require_runnable(network)
    except ModelError as error:
        return str(error)
    return ""


def _sample_run(
    network: Network, written: Network, given: Sequence[Array] | None, waiting: Callable[[], None]
) -> tuple[list[Array], list[Array]]:
    """Inputs that both networks take, and the outputs of the one in memory."""
    arrays = _made_up_inputs(network) if given is None else list(given)
    if len(arrays) == len(network.inputs):
        arrays = list(map(_fit_batch, arrays, network.inputs, written.inputs))
    outputs = _run(network, arrays, waiting)
    if given is None and not all(np.isfinite(each).all() for each in outputs):
        # Roots and logarithms need positive numbers.
        arrays = [np.asarray(np.abs(each)) if each.dtype.kind == "f" else each for each in arrays]
        outputs = _run(network, arrays, waiting)
    return arrays, outputs


def _made_up_inputs(network: Network) -> list[Array]:
    """Runtimes stop at an integer division by 0, so a network that has one gets no zeros."""
    arrays = sample_inputs(network)
    divides = any(
        getattr(each.op, "operation", None) in _DIVISIONS and each.outputs[0].dtype.kind in "iu"
        for each in network.analysis.resolved.values()
    )
    return [np.where(each, each, np.ones_like(each)) for each in arrays] if divides else arrays


def _fit_batch(array: Array, ours: Binding, theirs: Binding) -> Array:
    """The first items alone, if the file's format has fixed an open batch."""
    if ours.shape and theirs.shape and np.ndim(array):
        was_fixed = isinstance(ours.shape[0], Symbol) and not isinstance(theirs.shape[0], Symbol)
        return array[: theirs.shape[0]] if was_fixed else array
    return array


def _as_taken(array: Array, binding: Binding) -> Array:
    stored = np.asarray(array, binding.dtype)
    scalar: set[Dimensions | None] = {(), (1,)}
    return (
        stored.reshape(binding.shape or ()) if {stored.shape, binding.shape} == scalar else stored
    )


def _run(network: Network, inputs: Sequence[Array], waiting: Callable[[], None]) -> list[Array]:
    """On the reference backend, which needs no compiling and no second copy of the weights."""
    waiting()
    session = Session(network, "reference")
    # On a busy machine, BLAS threads that wait for each other make the run many times slower.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as worker:
        run = worker.submit(session.run, inputs)
        try:
            while not wait([run], POLL_SECONDS).done:
                waiting()
        finally:
            session.cancel()
    return run.result()


def _alike(actual: Sequence[Array], expected: Sequence[Array], runtime: str) -> list[Array]:
    for position, (got, wanted) in enumerate(zip(actual, expected, strict=True)):
        if (got.shape or (1,), got.dtype) != (wanted.shape or (1,), wanted.dtype):
            raise ModelError(
                f"run in {runtime}, output {position} is {format_shape(got.shape)} {got.dtype}, "
                f"not {format_shape(wanted.shape)} {wanted.dtype}"
            )
    return [got.reshape(wanted.shape) for got, wanted in zip(actual, expected, strict=True)]
