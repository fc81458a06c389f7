"""The shaders' sources. They depend on types and the device, and never on a geometry."""

import re
from importlib import resources

from atrous.engine.backends.gpu.device import Library, Limits
from atrous.engine.backends.gpu.lowering.definitions import preamble

_LAYERS = (
    *("unary", "binary", "batch_norm", "move", "pool", "resize"),
    *("reduce", "softmax", "normalize_lines", "find_extreme", "matmul", "attention"),
)
_METHODS = ("direct", "gemm", "depthwise")
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def sources(library: Library, limits: Limits) -> dict[str, str]:
    """The GLSL ES 3.10 of each kernel in a library."""
    start = f"#version 310 es\n{preamble(library, limits)}{_read('common.glsl')}"
    names = _LAYERS if library is Library.LAYERS else (*_METHODS, "gemm_finish")
    texts = {name: _read(f"{name}.comp") for name in names}
    if library in (Library.FLOAT32, Library.FLOAT16):
        texts |= {f"{name}_plain": f"#define PLAIN\n{texts[name]}" for name in _METHODS}
    return {name: start + text for name, text in texts.items()}


def _read(name: str) -> str:
    """A file, with those that it includes. Its comments go, since GLSL ES 3.10 may want ASCII."""
    text = (resources.files("atrous.engine.backends.gles") / "shaders" / name).read_text("utf-8")
    return _INCLUDE.sub(lambda match: _read(match[1]), re.sub("//.*", "", text))
