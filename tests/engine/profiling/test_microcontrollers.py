"""Ethos-U and tflite-micro as devices, against what the tools say when they are run by hand."""

import csv
import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from atrous.app.cli import main
from atrous.engine import BACKENDS, Cancelled, RunConfig, VelaOptions, Workload
from atrous.engine.export import export_firmware
from atrous.engine.profiling import (
    Limits,
    Verdict,
    compare,
    profile,
    suggest_fix,
    sweep,
    write_report,
)
from atrous.schema import ModelError, load, save
from atrous.schema.edits import SetInputShapes, SetIoType, SetParameters
from atrous.schema.layers.activation import Function
from support.devices import int8_network, needs_micro, needs_vela
from support.networks import small_classifier
from support.shared import MODELS, needs_shared

U55, MICRO = RunConfig("ethos-u", device="u55-128"), RunConfig("tflite-micro")
INT8, WITH_SQRT, FLOAT = int8_network(), int8_network(Function.SQRT), small_classifier()
OWN_SYSTEM = """
[System_Config.Mine]
core_clock=100e6
axi0_port=Sram
axi1_port=OffChipFlash
Sram_clock_scale=1.0
OffChipFlash_clock_scale=0.125
[Memory_Mode.Only]
const_mem_area=Axi1
arena_mem_area=Axi0
cache_mem_area=Axi0
"""


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names(network, layers):
    return [network[each].name for each in layers]


def by_hand(tmp_path, network, accelerator="u55-128", system="U55_High_End_Embedded", *more):
    """Vela's summary, and its file."""
    save(network, "hand.tflite")
    words = f"hand.tflite --accelerator-config ethos-{accelerator} --config Arm/vela.ini"
    words += f" --system-config Ethos_{system} --memory-mode Shared_Sram --output-dir out"
    command = [sys.executable, "-m", "ethosu.vela", *words.split(), *more]
    subprocess.run(command, check=True, capture_output=True)
    (summary,) = csv.DictReader(next(tmp_path.glob("out/*summary*")).read_text().splitlines())
    return summary, (tmp_path / "out/hand_vela.tflite").read_bytes()


@needs_vela
@pytest.mark.parametrize(
    ("config", "words"),
    [
        (U55, ()),
        (
            RunConfig(
                "ethos-u",
                device="Ethos-U85-256",
                vela=VelaOptions(None, "ethos_u85_sys_flash_low", "Shared_Sram", True),
            ),
            ("u85-256", "U85_SYS_Flash_Low", "--optimise", "Size"),
        ),
    ],
)
def test_the_figures_and_the_compiled_file_are_velas_own(tmp_path, config, words):
    found, (summary, compiled) = profile(Workload(INT8, config)), by_hand(tmp_path, INT8, *words)
    assert found.cycles == int(summary["cycles_total"]) == sum(each.cycles for each in found.steps)
    assert found.time_ms == pytest.approx(1e3 * float(summary["inference_time"]))
    assert found.memory_bytes == 1024 * float(summary["sram_memory_used"])
    assert found.flash_bytes == 1024 * float(summary["off_chip_flash_memory_used"])
    assert (found.estimated, found.fallbacks) == (True, ())
    steps = [names(INT8, each.layers) for each in found.steps]
    assert steps == [["conv", "relu"], ["depthwise", "activation"], ["softmax"]]
    assert names(INT8, found.removed) == ["flatten"]
    report = export_firmware(INT8, "npu.tflite", config, verify=False)
    assert (tmp_path / "npu.tflite").read_bytes() == compiled
    assert not report.verified


@needs_vela
@needs_shared
@pytest.mark.parametrize("name", ["int8.tflite", "int8-armnn.armnn", "int8_onnx.onnx"])
def test_every_format_gives_the_same_cycles(name, capsys):
    assert (
        main(["profile", str(MODELS / f"tiny_vww_{name}"), "--backend", "ethos-u", "--json"]) == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert (found["cycles"], found["memory_bytes"], found["fallbacks"]) == (220_870, 74_480, [])


@needs_vela
@needs_shared
def test_a_loop_gets_no_figures_of_its_body_alone():
    found = profile(Workload(load(MODELS.parent / "cases/models/while.tflite"), U55))
    assert [each.operator for each in found.fallbacks] == ["FULLY_CONNECTED", "WHILE"]
    assert (found.time_ms, found.cycles, found.memory_bytes) == (None, None, None)


@needs_vela
def test_a_fallback_has_velas_reason_and_is_never_free(tmp_path):
    found = compare(Workload(INT8, U55), Workload(WITH_SQRT, U55))
    assert {WITH_SQRT[each.layer].name for each in found.after.fallbacks} == {"activation"}
    assert "Unsupported opType" in found.after.fallbacks[0].reason
    assert (found.difference.is_comparable, found.difference.verdict) == (False, Verdict.NONE)
    assert "cannot be compared" in found.warnings[-1]
    assert Limits(time_ms=100).fits(found.after) is None
    assert Limits(time_ms=1e-6).fits(found.after) is False
    for suffix in ("html", "csv", "json"):
        write_report(found, f"report.{suffix}")
        assert not re.search(r"\bnan\b", (tmp_path / f"report.{suffix}").read_text(), re.I)


@pytest.mark.parametrize(
    ("config", "network", "verb"),
    [
        pytest.param(U55, WITH_SQRT, "replace", marks=needs_vela),
        pytest.param(U55, SetIoType("float32").apply(INT8), "io-type", marks=needs_vela),
        pytest.param(MICRO, int8_network(Function.GELU), "replace", marks=needs_micro),
    ],
)
def test_the_suggested_fix_removes_the_fallback(config, network, verb):
    found = profile(Workload(network, config))
    fix = suggest_fix(found, found.fallbacks[0])
    assert fix.verb == verb
    assert profile(Workload(fix.apply(network), config)).fallbacks == ()


@needs_vela
def test_times_are_compared_only_while_the_cpus_work_stays_the_same():
    baseline = Workload(WITH_SQRT, U55)
    (dilated,) = sweep(baseline, "depthwise", ["dilation=3"])
    assert dilated.comparison.difference.ratio > 1
    larger = SetInputShapes((1, 32, 32, 4)).apply(WITH_SQRT)
    assert not compare(baseline, Workload(larger, U55)).difference.is_comparable


@needs_vela
def test_a_float_model_has_no_time_and_meets_no_limit_on_it(capsys):
    save(FLOAT, "float.onnx")
    save(INT8, "int8.tflite")
    assert (
        main(["profile", "float.onnx", "--backend", "ethos-u", "--json", "--max-time", "1s"]) == 1
    )
    found = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert (found["median_ms"], found["cycles"], found["fits"]) == (None, None, None)
    assert found["memory_bytes"] == found["peak_activation_bytes"] > 0
    assert found["flash_bytes"] > found["weight_bytes"]
    stem = next(each for each in found["fallbacks"] if each["layer"] == "stem")
    assert load("float.onnx").listed[stem["position"]].name == "stem"
    assert "Float32" in stem["reason"]
    words = ["compare", "int8.tflite", "float.onnx", "--backend", "ethos-u", "--max-slowdown", "5"]
    assert main(words) == 1
    out = capsys.readouterr().out
    assert "no verdict. The times cannot be compared" in out
    assert "Try: atrous edit --quantize int8\n" in out


@needs_vela
def test_a_configuration_of_ones_own(tmp_path):
    path = tmp_path / "my system.INI"
    path.write_bytes(OWN_SYSTEM.replace("\n", "\r\n").encode("utf-8-sig"))
    found = profile(Workload(INT8, replace(U55, vela=VelaOptions(path))))
    assert found.time_ms == pytest.approx(found.cycles / 100e3)
    assert "Mine, Only" in found.whose


@needs_vela
@pytest.mark.parametrize(
    ("words", "text", "message"),
    [
        ("--device u56-128", "", "no Ethos-U 'u56-128': choose from u55-32"),
        ("--memory-mode big", "", "no memory mode 'big': choose from Sram_Only"),
        ("--vela-config gone.ini", "", "gone.ini: cannot read it"),
        ("--vela-config own.ini", "clock=1", "own.ini: it is no configuration for Vela"),
        ("--vela-config own.ini", OWN_SYSTEM + "[Memory_Mode.B]", "more than one memory mode"),
        ("--vela-config own.ini", OWN_SYSTEM.replace("=Sram", "=Tape"), "Vela cannot compile"),
        ("--backend cpu --optimize-size", "", "need --backend ethos-u"),
    ],
)
def test_a_wrong_choice_is_named(tmp_path, capsys, words, text, message):
    save(INT8, "a.tflite")
    (tmp_path / "own.ini").write_text(text)
    assert main(["profile", "a.tflite", "--backend", "ethos-u", *words.split()]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("name", "package"), [("ethos-u", "ethos-u-vela"), ("tflite-micro",) * 2])
def test_a_missing_extra_names_its_remedy(monkeypatch, name, package):
    monkeypatch.setitem(BACKENDS, name, replace(BACKENDS[name], package="not_installed"))
    with pytest.raises(ModelError, match=f"pip install {package}"):
        profile(Workload(INT8, RunConfig(name)))


@needs_vela
def test_cancel_ends_vela():
    before = set(psutil.Process().children())

    def cancel(done, total, doing):
        if set(psutil.Process().children()) - before:
            raise Cancelled

    with pytest.raises(Cancelled):
        profile(Workload(SetParameters("conv", {"dilation": 2}).apply(INT8), U55), None, cancel)
    assert set(psutil.Process().children()) <= before


@needs_micro
def test_the_arena_is_the_librarys_own(tmp_path):
    save(INT8, "hand.tflite")
    script = (
        "from tflite_micro import runtime;"
        "runtime.Interpreter.from_file('hand.tflite', arena_size=2**20).print_allocations()"
    )
    log = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    found = profile(Workload(INT8, MICRO))
    assert found.memory_bytes == int(re.search(r"total (\d+) bytes", log)[1])
    assert found.flash_bytes == (tmp_path / "hand.tflite").stat().st_size
    assert (found.time_ms, found.cycles, found.runnable) == (None, None, True)


@needs_micro
def test_every_operator_that_tflite_micro_lacks_is_named(capsys):
    gelu = SetParameters(["relu", "activation"], {"function": "Gelu"}).apply(INT8)
    save(gelu, "gelu.tflite")
    assert main(["profile", "gelu.tflite", "--backend", "tflite-micro", "--json"]) == 1
    out, err = capsys.readouterr()
    found = json.loads(out, parse_constant=pytest.fail)
    assert [each["layer"] for each in found["fallbacks"]] == ["relu", "activation"]
    assert (found["memory_bytes"], found["fits"]) == (None, False)
    assert "gelu.tflite: layer 'relu' (Activation, @2): tflite-micro cannot run this GELU" in err


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize(("file", "name"), [("8-bit net.h", "model_8_bit_net"), ("int.c", "int")])
def test_a_c_array_compiles_to_the_models_bytes(tmp_path, file, name):
    save(INT8, "a.tflite")
    assert main(["convert", "a.tflite", file, "--no-verify"]) == 0
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "{file}"\nint main(void) {{'
        f"fwrite({name}_tflite, 1, {name}_tflite_len, stdout); return (size_t){name}_tflite % 16;}}"
    )
    subprocess.run(["cc", "-std=c11", "-Wall", "-Werror", "main.c", "-o", "main"], check=True)
    assert subprocess.check_output(["./main"]) == (tmp_path / "a.tflite").read_bytes()
