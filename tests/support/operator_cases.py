"""Small ONNX models of the rarer operators, with inputs and ONNX Runtime's outputs."""

import re
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from onnx import helper

from atrous.schema import load
from support.fuzzing.graph import run_session, session_of
from support.onnx_models import integers, model_of, normal, stored


@dataclass
class Case:
    """Nodes in ONNX's text syntax. Arrays named x... are inputs, and tensors named y... outputs."""

    text: str
    arrays: dict
    opset: int = 17
    refused: dict = field(default_factory=dict)  # by format, a part of the reason

    def __str__(self):
        return re.sub(r"\W+", "_", self.text)[:90]

    def opened(self, folder):
        fed = {name: array for name, array in self.arrays.items() if name.startswith("x")}
        constants = {name: array for name, array in self.arrays.items() if name not in fed}
        model = model_of(f"() => () {{ {self.text} }}", self.opset, **constants)
        model.graph.input.extend(map(_declared, fed, fed.values()))
        names = [name for node in model.graph.node for name in node.output if name[:1] == "y"]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
        inputs = list(fed.values())
        expected = run_session(session_of(model), inputs)
        for value, array in zip(model.graph.output, expected, strict=True):
            value.CopyFrom(_declared(value.name, array, [None] * array.ndim))
        network = load(stored(folder, model))
        found = {"model": model, "network": network, "inputs": inputs, "expected": expected}
        return SimpleNamespace(name=str(self), refused=self.refused, **found)


def _declared(name, array, shape=None):
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    return helper.make_tensor_value_info(name, kind, shape or array.shape)


def case(text, opset=17, tflite=None, armnn=None, **arrays):
    refused = {name: why for name, why in (("tflite", tflite), ("armnn", armnn)) if why}
    return Case(text, arrays, opset, refused)


def cell(gates, passes=1):
    """A sequence of 4 steps and 3 items, and the weights of a recurrent layer with 2 units."""
    rows = 2 * gates
    weights = {"w": normal(passes, rows, 5), "r": normal(passes, rows, 2)}
    return {"x": normal(4, 3, 5), **weights, "b": normal(passes, 2 * rows)}


BOTH = 'hidden_size=2, direction="bidirectional"'
LENGTHS = np.int32([4, 1, 3])
CASES = [
    case("y, y1 = TopK(x, k)", x=normal(2, 3, 7), k=[3]),
    case("y, y1 = TopK <axis=0, largest=0> (x, k)", x=normal(5, 2, 3), k=[5]),
    case("y, y1 = TopK <axis=1> (x, k)", x=np.float32([[1, 3, -np.inf, 3, -np.inf, 1]]), k=[6]),
    case("y, y1 = TopK <largest=0> (x, k)", x=integers(np.int64, 2, 9), k=[1]),
    case("y, y1 = TopK <k=2> (x)", 9, x=normal(6)),
    case("y, y1 = RNN <hidden_size=2> (x, w, r, b)", **cell(1)),
    case("y, y1 = GRU <hidden_size=2, clip=0.7> (x, w, r, b)", **cell(3)),
    case(
        f"y, y1 = GRU <{BOTH}, linear_before_reset=1> (x, w, r, b, xn, xh)",
        **cell(3, 2),
        xn=LENGTHS,
        xh=normal(2, 3, 2),
    ),
    case(
        'y = GRU <hidden_size=2, direction="reverse", activations=["HardSigmoid", "LeakyRelu"], '
        "activation_alpha=[0.3, 0.1], activation_beta=[0.4]> (x, w, r, b)",
        **cell(3),
    ),
    case(
        f"y, y1, y2 = LSTM <{BOTH}, clip=1.5> (x, w, r, b, n, xh, xc, p)",
        **cell(4, 2),
        n=LENGTHS,
        xh=normal(2, 3, 2),
        xc=normal(2, 3, 2, seed=1),
        p=normal(2, 6),
    ),
    case("y, y1, y2 = LSTM <hidden_size=2, input_forget=1> (x, w, r, b)", **cell(4)),
    case(
        "y, y1 = LSTM <hidden_size=2> (x, xw, xr)",
        x=normal(4, 3, 5),
        xw=normal(1, 8, 5),
        xr=normal(1, 8, 2),
    ),
    case(
        f"y, y1 = com.microsoft.DynamicQuantizeLSTM <{BOTH}> "
        '(x, w, r, b, "", "", "", "", s, z, s, z)',
        **cell(4, 2) | {"w": integers(np.int8, 2, 5, 8) // 2, "r": integers(np.int8, 2, 2, 8) // 2},
        s=np.abs(normal(2, 8)) / 50,
        z=np.zeros((2, 8), np.int8),
    ),
]
