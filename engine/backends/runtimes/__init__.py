"""Other runtimes as backends, fed by our exporters."""

from importlib.util import find_spec

from atrous.engine.backends import BACKENDS

_PACKAGES = {"opencl": "pyopencl", "onnxruntime": "onnxruntime", "litert": "ai_edge_litert"}


def installed_backends() -> list[str]:
    """The backends whose packages are there. None is imported."""
    return [name for name in BACKENDS if name not in _PACKAGES or find_spec(_PACKAGES[name])]
