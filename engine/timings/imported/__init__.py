"""Profiles that other runtimes made, laid over our network."""

import json
import math
import os
from pathlib import Path

from atrous.engine.text_files import read_text
from atrous.engine.timings.imported import armnn, litert, onnxruntime
from atrous.engine.timings.imported.mapping import KernelMap
from atrous.engine.timings.imported.mismatch import mismatches
from atrous.engine.timings.imported.recording import Recording
from atrous.engine.timings.profile import Profile
from atrous.schema.errors import ModelError, naming
from atrous.schema.ir.network import Network

MAX_PROFILE_BYTES = 2**28
_READERS = (armnn, onnxruntime, litert)


def looks_like_profile(path: str | os.PathLike[str]) -> bool:
    """Whether a file is a profile. A file of labels may have the same suffix."""
    try:
        text = read_text(path, MAX_PROFILE_BYTES)
    except ModelError:
        return False
    return any(reader.SIGN.search(text) for reader in _READERS)


def import_profile(network: Network, path: str | os.PathLike[str]) -> Profile:
    """Read a profile of this network, alone or within a log. Another model's raises ModelError."""
    with naming(path):
        reasons = []
        for recording in _read(read_text(path, MAX_PROFILE_BYTES)):
            kernels = KernelMap(network, recording)
            if (reason := next(mismatches(kernels, recording), None)) is None:
                return _profile(kernels, recording, Path(path).name)
            reasons.append(reason)
        raise ModelError(f"it is a profile of another model: {reasons[0]}")


def _read(text: str) -> list[Recording]:
    reader = next((each for each in _READERS if each.SIGN.search(text)), None)
    if reader is None:
        raise ModelError("it is no profile of Arm NN, LiteRT's benchmark_model or ONNX Runtime")
    try:
        recordings: list[Recording] = reader.read(text)
    except json.JSONDecodeError as error:
        raise ModelError(f"it is cut or damaged at line {error.lineno}: {error.msg}") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ModelError("it is damaged: an event lacks its name, time or unit") from None
    timings = (
        timing for each in recordings for timing in (each.total, *(k.timing for k in each.kernels))
    )
    if not all(
        0 <= timing.min_ms <= timing.median_ms + timing.spread_ms < math.inf for timing in timings
    ):
        raise ModelError("it is damaged: a time is negative or no number")
    return recordings


def _profile(kernels: KernelMap, recording: Recording, file: str) -> Profile:
    steps, notes = kernels.steps(), list(recording.notes)
    if guesses := sum(step.guessed for step in steps):
        notes.append(
            f"{guesses} of the {len(steps)} kernels were matched to layers by order and type. "
            "They are marked as guesses."
        )
    untimed = kernels.without_kernel()
    if recording.is_cut and untimed:
        first = kernels.network.label(min(untimed, key=kernels.network.positions.__getitem__))
        notes.append(
            f"The table is cut off, as logcat cuts a long message: {len(untimed)} layers have no "
            f"time, from {first} on. Save it with --op_profiling_output_file instead."
        )
    return Profile(
        kernels.network,
        recording.total,
        steps,
        frozenset() if recording.is_cut else untimed,
        recording.runtime,
        recording.device,
        recording.threads,
        imported_from=file,
        notes=tuple(notes),
    )
