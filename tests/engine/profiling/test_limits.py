"""A device's budget, and the peak of memory that it is held against."""

import json

import pytest

from atrous.app.cli import main
from atrous.engine import footprint
from atrous.engine.profiling import Limits, Usage
from atrous.schema import ModelError, load, save
from atrous.schema.layers.elementwise import ElementwiseBinary
from support.estimator import estimate
from support.networks import SeededBuilder, small_classifier
from support.shared import MODELS, needs_shared


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (("3ms", "256KiB", "4MB"), (3, 262_144, 4_000_000)),
        ((" 250 µs", "1.5 mib", "300kb"), (0.25, 1_572_864, 300_000)),
        (("0.5S", "1000", " "), (500, 1000, None)),
        (("50%", "25 %", None), (4, 250, None)),
    ],
)
def test_limits_as_people_type_them(texts, expected):
    assert Limits.parse(*texts, Usage(8.0, 1000, 2000)) == Limits(*expected)


@pytest.mark.parametrize("text", ["256k", "1,5MB", "-1MB", "0", "3ms", "nan", "50%"])
def test_an_unclear_limit_is_refused(text):
    with pytest.raises(ModelError, match=f"the limit '{text}' is"):
        Limits.parse(memory=text)


def test_without_the_devices_own_sizes_the_networks_count(tmp_path, capsys):
    network = small_classifier()
    found, own = estimate(network), footprint(network)
    assert Limits(found.time_ms, own.peak_bytes, own.weight_bytes).fits(found) is True
    assert Limits(memory_bytes=own.peak_bytes - 1).fits(found) is False
    assert Limits(flash_bytes=own.weight_bytes - 1).fits(found) is False
    save(network, tmp_path / "a.armnn")
    words = [
        "profile",
        str(tmp_path / "a.armnn"),
        "--backend",
        "reference",
        "--runs",
        "1",
        "--json",
    ]
    assert main([*words, "--max-memory", "1MB", "--max-size", "1kB"]) == 1
    record = json.loads(capsys.readouterr().out)
    assert record["exceeded"] == [
        f"flash is {own.weight_bytes:,} bytes, and the limit is 1,000 bytes"
    ]
    assert [record[key] for key in ("cycles", "memory_bytes", "fallbacks")] == [None, None, []]


@pytest.mark.parametrize("shared_with_sum", [False, True])
def test_a_fused_activation_needs_no_tensor_of_its_own(shared_with_sum):
    net = SeededBuilder()
    x = net.input((1, 4, 4, 1), name="x")
    wide = net.conv(x, 1, 8, name="wide")
    y = net.relu6(wide, "relu")
    if shared_with_sum:
        y = net.add(ElementwiseBinary(), wide, y, name="sum")
    network = net.returning(net.conv(y, 8, 2, name="narrow"))
    memory = footprint(network)
    held = {network[layer].name: size for layer, size in memory.held_at_peak.items()}
    unfused = {"wide": 512, "relu": 512, "sum": 512}
    assert held == (unfused if shared_with_sum else {"wide": 512, "narrow": 128})
    assert memory.peak_bytes == sum(held.values())
    assert memory.live[network.listed[-1].id] == 128


@needs_shared
def test_mobilenets_peak_is_the_head_of_tflite_micros_arena():
    assert footprint(load(MODELS / "mobilenet_v2_int8.tflite")).peak_bytes == 1_505_280
    assert footprint(load(MODELS / "mobilenet_v2_f32_onnx.onnx")).peak_bytes == 4 * 1_505_280
