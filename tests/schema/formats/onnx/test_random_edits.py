"""Whatever is done to a network, the saved file computes what the network does."""

import contextlib
import random

import numpy as np
import onnx
import pytest

from atrous.schema import ModelError, load
from atrous.schema.diagnosis import fix_all
from atrous.schema.edits import commands
from atrous.schema.edits.parameters import settings_of
from atrous.schema.edits.references import reference, tensor_reference
from atrous.schema.layers.parameters import format_value
from support.onnx_models import assert_written_rightly, integers, model_of, normal, stored

FLOAT = """(float[{batch},4,12,12] x) => (float[?,?] y, float[?,?,?] z) {{
    c = Conv <pads=[1,1,1,1]> (x, w, b)
    n = BatchNormalization (c, b, b, b, positive)
    r = Relu (n)
    shared = Identity (w)
    d = Conv <auto_pad="SAME_UPPER"> (r, shared)
    a = Add (r, d)
    left, right = Split <axis=1> (a)
    k = Concat <axis=1> (right, left)
    p = AveragePool <kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]> (k)
    grown = ConvTranspose <strides=[2,2], group=2> (p, w)
    i = InstanceNormalization (p, b, positive)
    root = Constant <value = float {{1.41421356}}> ()
    e = Div (i, root)  f = Erf (e)  g = Add (f, one)  h = Mul (i, g)  gelu = Mul (h, half)
    mean = GlobalAveragePool (gelu)
    flat = Flatten (mean)
    dense = Gemm <transB=1> (flat, matrix, b)
    y = Softmax (dense)
    rows = Reshape (grown, shape)
    line = Conv <pads=[1,1]> (rows, w1)
    z = LeakyRelu (line)
}}"""
QUANTIZED = """(float[{batch},4,12,12] x) => (float[?,?,?,?] y, int8[?,?,?,?] q3) {{
    q0 = QuantizeLinear (x, s, zero)  f0 = DequantizeLinear (q0, s, zero)
    wf = DequantizeLinear <axis=0> (wq, scales)
    c = Conv <pads=[1,1,1,1]> (f0, wf)  r = Relu (c)
    q1 = QuantizeLinear (r, t, zero)  f1 = DequantizeLinear (q1, t, zero)
    a = Add (f0, f1)
    q2 = QuantizeLinear (a, u, zero)  f2 = DequantizeLinear (q2, u, zero)
    p = MaxPool <kernel_shape=[2,2]> (f2)
    q3 = QuantizeLinear (p, u, zero)
    y = Sigmoid (f1)
}}"""
CONSTANTS = {
    "w": normal(4, 4, 3, 3) / 6,
    "w1": normal(2, 8, 3) / 5,
    "b": normal(4),
    "positive": normal(4) ** 2 + 1,
    "matrix": normal(4, 4),
    "shape": [0, 8, -1],
    "one": 1.0,
    "half": 0.5,
    "wq": integers(np.int8, 4, 4, 3, 3),
    "scales": np.float32([0.0011, 0.0023, 0.0017, 0.0013]),
    "s": 0.0131,
    "t": 0.0217,
    "u": 0.0293,
    "zero": np.int8(-5),
}
GEOMETRY = ("stride", "dilation", "padding", "layout", "kind", "rounding", "count_padding", "axis")
INSERTED = ("Activation", "Pooling2d", "Convolution2d", "Resize", "Pad", "Softmax", "Transpose")


def random_step(network, dice):
    inner = [layer for layer in network.listed if layer.outputs and layer.inputs]
    layer, other = dice.choice(inner), dice.choice(inner)
    name, source = reference(network, layer.id), tensor_reference(network, other.port())
    settings = [each for each in settings_of(layer).values() if each.name in GEOMETRY]
    if settings and dice.random() < 0.7:
        setting = dice.choice(settings)
        value = dice.choice(setting.choices or ([True] if setting.scalar is bool else [1, 2, 3]))
        return commands.SetParameters((name,), (f"{setting.name}={format_value(value)}",))
    return dice.choice(
        [
            commands.Remove((name,)),
            commands.Insert(dice.choice(INSERTED), source),
            commands.Connect(source, name),
            commands.Duplicate((name,)),
            commands.MarkOutput(source),
            commands.Rename(name, other.name),
            commands.Reinitialise((name,)),
            commands.Fold(),
            commands.ConvertLayout("NHWC"),
            commands.SetInputShapes((f"2,4,{dice.randint(9, 14)},10",)),
        ]
    )


def edited(network, dice):
    for _ in range(dice.randint(1, 4)):
        with contextlib.suppress(ModelError):
            changed = fix_all(random_step(network, dice).apply(network))
            network = network if changed.analysis.problems else changed
    return network


def original(graph, opset, batch, folder):
    model = model_of(graph.format(batch=batch), opset, **CONSTANTS)
    return load(stored(folder, onnx.shape_inference.infer_shapes(model)))


@pytest.mark.parametrize(
    ("graph", "opset", "batch"),
    [(FLOAT, 9, 1), (FLOAT, 13, "N"), (QUANTIZED, 13, 1), (QUANTIZED, 21, "N")],
    ids=["float-9", "float-13", "quantized-13", "quantized-21"],
)
def test_random_edits_are_saved_faithfully(graph, opset, batch, tmp_path):
    network = original(graph, opset, batch, tmp_path)
    # A rounding that falls the other way moves a quantized model's float output too.
    tolerance = 2e-2 if graph is QUANTIZED else 1e-4
    versions = {edited(network, random.Random(seed)): None for seed in range(25)}
    assert len(versions) > 15
    for changed in versions:
        assert_written_rightly(changed, tmp_path / "saved.onnx", float32=tolerance, steps=2)
