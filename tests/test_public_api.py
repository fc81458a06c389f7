"""The public API is documented, light to import, and all that the command line uses."""

import ast
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC = [
    "atrous.schema",
    "atrous.schema.edits",
    "atrous.engine",
    "atrous.engine.accuracy",
    "atrous.engine.compress",
    "atrous.engine.export",
    "atrous.engine.profiling",
    "atrous.engine.search",
]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{each.name}" for each in node.names)
        elif isinstance(node, ast.Import):
            yield from (each.name for each in node.names)


def test_the_command_line_uses_only_public_names():
    names = {f"{package}.{name}" for package in PUBLIC for name in import_module(package).__all__}
    used = {name for path in (ROOT / "app" / "cli").glob("*.py") for name in imported_names(path)}
    inner = {name for name in used if name.startswith(("atrous.schema", "atrous.engine"))}
    assert inner
    assert inner - names - set(PUBLIC) == set()


@pytest.mark.parametrize("package", PUBLIC)
def test_every_public_name_is_documented(package):
    text = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("python.md", "export.md"))
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", text))))
    assert set(import_module(package).__all__) - words == set()


def test_importing_it_loads_no_compiler_runtime_or_toolkit():
    script = f"import sys, {', '.join(PUBLIC)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"numba", "onnx", "onnxruntime", "ai_edge_litert", "pyopencl", "OpenGL", "PySide6"}
    assert "atrous.engine.profiling" in loaded
    assert heavy.isdisjoint(loaded)
