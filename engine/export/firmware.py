"""Exports for a microcontroller: compiled for an Ethos-U, as a C array, or both."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from atrous.engine.backends import find_backend
from atrous.engine.backends.runtimes import vela
from atrous.engine.export.report import ExportReport
from atrous.engine.export.verify import export
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import RunConfig
from atrous.schema.errors import ModelError, naming
from atrous.schema.files import replacing
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

C_SUFFIXES = (".c", ".cc", ".cpp", ".h")
_BYTES_PER_LINE = 16
_MAX_ARRAY_BYTES = 2**26


def export_firmware(
    network: Network,
    path: str | os.PathLike[str],
    config: RunConfig | None = None,
    *,
    inputs: Sequence[Array] | None = None,
    verify: bool = True,
    progress: Progress = no_progress,
) -> ExportReport:
    """Export TFLite with static shapes, as a C array if the suffix is one of ``C_SUFFIXES``.

    With an ``ethos-u`` configuration it is compiled by Vela first. The checks are ``export``'s.
    """
    path, config = Path(path), config or RunConfig()
    is_array, backend = path.suffix.lower() in C_SUFFIXES, find_backend(config.backend)
    if not is_array and path.suffix.lower() != ".tflite":
        raise ModelError(f"its suffix is none of .tflite, {', '.join(C_SUFFIXES)}", path=path)
    setup = None
    if backend.uses_vela:
        backend.require_installed()
        setup = vela.resolve(config.device, config.vela)
    sizes = dynamic_dims(network)
    with replacing(path) as staged, naming(path), tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "model.tflite")
        try:
            static = bind(network, sizes, fix=True)
            report = export(static, plain, inputs=inputs, verify=verify, progress=progress)
        except ModelError as error:
            raise ModelError(error.fault) from error
        notes = [f"The dynamic dimension '{name}' is fixed at {n}." for name, n in sizes.items()]
        report, content = replace(report, notes=(*report.notes, *notes)), plain.read_bytes()
        if setup:
            waiting = partial(progress, 0, 0, "Compiling with Vela")
            compiled = vela.compile_model(plain, setup, waiting)
            report, content = _after_compiling(report, setup, compiled), compiled.content
        if is_array:
            name = _identifier(path.stem)
            with staged.open("w", encoding="ascii") as file:
                file.writelines(_c_source(name, content, is_header=path.suffix.lower() == ".h"))
            note = f"The array {name} holds the {len(content):,} bytes, and {name}_len that number."
            report = replace(report, notes=(*report.notes, note))
        else:
            staged.write_bytes(content)
        return replace(report, path=path, file_bytes=staged.stat().st_size)


def _after_compiling(
    report: ExportReport, setup: vela.VelaSetup, compiled: vela.Compilation
) -> ExportReport:
    count = len(compiled.reasons if compiled.has_subgraphs else compiled.on_cpu)
    reasons = "; ".join(dict.fromkeys(compiled.reasons.values()))
    fallbacks = f"Vela leaves {count} operator{'s' * (count != 1)} to the CPU: {reasons}."
    unchecked = "The checks are of the file before Vela: only an Ethos-U runs the compiled one."
    return replace(
        report,
        verified=False,
        skipped=f"{report.skipped} {unchecked}".strip(),
        warnings=(*report.warnings, *[fallbacks] * bool(count)),
        notes=(*report.notes, f"Compiled by {vela.title()} for {setup}."),
    )


def _identifier(stem: str) -> str:
    """A C name, which its ending keeps from being a keyword."""
    name = re.sub("[^A-Za-z0-9]+", "_", stem).strip("_")
    return f"{name}_tflite" if name[:1].isalpha() else f"model_{name}_tflite".replace("__", "_")


def _c_source(name: str, content: bytes, *, is_header: bool) -> Iterator[str]:
    """Source that is both C11 and C++11. The Ethos-U needs the alignment of 16 bytes."""
    if len(content) > _MAX_ARRAY_BYTES:
        raise ModelError(
            f"the model is larger than a C array's limit of {_MAX_ARRAY_BYTES >> 20} MiB"
        )
    yield "/* A TFLite model, written by Atrous. */\n"
    yield "#pragma once\n" * is_header
    yield "#ifndef __cplusplus\n#include <stdalign.h>\n#endif\n\n"
    storage = "static const" if is_header else "const"
    if not is_header:
        yield '#ifdef __cplusplus\nextern "C" {\n#endif\n'
        yield f"extern const unsigned char {name}[];\nextern const unsigned int {name}_len;\n"
        yield "#ifdef __cplusplus\n}\n#endif\n\n"
    yield f"alignas(16) {storage} unsigned char {name}[] = {{\n"
    for start in range(0, len(content), _BYTES_PER_LINE):
        yield f"  0x{content[start : start + _BYTES_PER_LINE].hex(' ').replace(' ', ', 0x')},\n"
    yield f"}};\n{storage} unsigned int {name}_len = {len(content)};\n"
