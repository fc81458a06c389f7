"""Instruction sets other than this machine's: masked, emulated or cross-compiled."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from atrous.engine.backends.cpu.kernels import target

TESTS = Path(__file__).parents[3]
SSE = "+sse,+sse2"
AVX2 = f"{SSE},+sse3,+ssse3,+sse4.1,+sse4.2,+avx,+avx2,+fma"
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"
SUITES = [
    Path(__file__).with_name(f"test_{name}.py")
    for name in (
        "against_reference",
        "bytes",
        "small_operators",
        "epilogues",
        "matrices",
        "recurrent",
        "normalizations",
        "dilation",
    )
]
PYTEST = ("-m", "pytest", "-q", "-p", "no:pytest-qt", *SUITES)


def run_with(features, *arguments, cpu="x86-64"):
    return run_python(*arguments, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)


def run_python(*arguments, **settings):
    paths = os.pathsep.join(filter(None, (str(TESTS), os.environ.get("PYTHONPATH"))))
    environment = os.environ | settings | {"PYTHONPATH": paths}
    command = [sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("features", "lanes"), [(SSE, 4), (AVX2, 8), (AVX512, 16)], ids=["SSE2", "AVX2", "AVX-512"]
)
def test_narrower_instruction_sets_match_reference(features, lanes):
    wanted = set(features.split(","))
    if not wanted <= target.FEATURES:
        pytest.skip("this CPU cannot run it")
    if not {"+avx2", "+avx512f", "+avxvnni", "+avx512vnni"} & target.FEATURES - wanted:
        pytest.skip("the other tests run it")
    # With vectors as wide as this machine's, only the kernels with 8-bit dot products differ.
    products = "int8 and (convolution or three_by_three or transposed or dense or by_rows)"
    products += " or dynamically or integer_"
    chosen = products if lanes == target.LANES else ""
    run_with(features, *PYTEST, "-k", chosen)


@pytest.mark.slow
@pytest.mark.parametrize(
    "features", [f"{AVX512},+avx512vnni,+f16c", "+neon,+dotprod"], ids=["AVX-512 VNNI", "NEON"]
)
def test_emulated_instruction_sets_match_reference(features):
    if set(features.split(",")) <= target.FEATURES:
        pytest.skip("the other tests run it")
    if "+f16c" not in target.FEATURES:
        pytest.skip("the emulation needs x86's conversions of float16")
    run_python(*PYTEST, "-p", "support.emulated_cpu", EMULATED_FEATURES=features)


@pytest.mark.parametrize("found", [["ASIMDHP", "ASIMDDP"], []])
def test_dot_products_are_found_on_arm_although_llvm_is_silent(monkeypatch, found):
    seen = {"SIMD Extensions": {"baseline": ["NEON", "ASIMD"], "found": found}}
    monkeypatch.setattr(target.np, "show_config", lambda _: seen)
    monkeypatch.setattr(target, "get_host_cpu_features", lambda: "+crc")
    assert set(target.host_features()) == {"+crc", "+neon", *(["+dotprod"] if found else [])}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("triple", "features", "floats", "integers"),
    [
        ("aarch64-linux-gnu", "+neon,+dotprod", "fmla", "sdot"),
        ("aarch64-linux-gnu", "+neon", "fmla", "smull2?"),
        ("x86_64-linux-gnu", f"{AVX512},+avx512vnni", r"vfmadd\d+ps", "vpdpbusd"),
        ("x86_64-linux-gnu", f"{AVX2},+avxvnni", r"vfmadd\d+ps", r"\{vex\}\s+vpdpbusd"),
    ],
    ids=["NEON with sdot", "NEON", "AVX-512 VNNI", "AVX-VNNI"],
)
def test_inner_loops_are_vector_multiply_adds(triple, features, floats, integers):
    loops = json.loads(run_with("", "-m", "support.cross_compile", triple, features, cpu="generic"))
    for name, instruction in (("float", floats), ("8-bit", integers), ("depthwise", floats)):
        sums, blocks = loops[name]
        pattern = rf"^\s+{instruction}\s"
        inner = max(blocks, key=lambda block: len(re.findall(pattern, block, re.MULTILINE)))
        assert len(re.findall(pattern, inner, re.MULTILINE)) >= sums, name
        if name == "float":
            assert not re.search(r"\b(q\d+|[yz]mm\d+)\b.*(\[sp|\(%rsp\))", inner), "it spills"
    lookups = re.findall(r"^\s+(tbl|vpshufb)\s", "\n".join(loops["look-up"][1]), re.MULTILINE)
    assert len(lookups) >= 4
