"""Small ONNX and TFLite models of the rarer operators, with their inputs."""

import re
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
from onnx import helper

from atrous.schema import load
from support.fuzzing.graph import run_session, session_of
from support.onnx_models import integers, model_of, normal, stored
from support.tflite_models import ints, record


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
NO_BITS, NO_SIZES = "no Bitwise", "only known at run time"
LATE = {"armnn": NO_SIZES}
CORNERS = normal(2, 12, 2)
BOXES = {
    "x": np.concatenate([CORNERS, CORNERS + 1 + normal(2, 12, 2, seed=1) ** 2], 2),
    "xs": normal(2, 3, 12),
}
BOXES["x"][0, :2, 2] = BOXES["x"][0, :2, 0]  # two have no area
REGIONS = {
    "x": normal(2, 3, 7, 6),
    "xr": np.float32([[0.3, 1, 9, 8.2], [-5, -4, 7.1, 19], [4, 4, 4.5, 4.2]]),
    "xi": np.int64([1, 0, 1]),
}
WORDS = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 3, 5), np.int32)
REPEATS = np.float32([3, 1, 3, -2, 1, 3, 7])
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
    *(case(f"y = {name}(x)", x=np.tanh(normal(3, 8))) for name in ("Asin", "Acos", "Atanh")),
    *(case(f"y = {name}(x)", x=normal(3, 8) * 9) for name in ("Atan", "Asinh")),
    case("y = Acosh(x)", x=1 + normal(3, 8) ** 2),
    *(
        case(f"y = Bitwise{name}(x, x1)", 18, armnn=NO_BITS, x=WORDS, x1=WORDS[1, ::-1].copy())
        for name in ("And", "Or", "Xor")
    ),
    case("y = BitwiseAnd(x, m)", 18, armnn=NO_BITS, x=integers(np.uint8, 9), m=np.uint8(0xA5)),
    case("y = BitwiseNot(x)", 18, armnn=NO_BITS, x=integers(np.int16, 9)),
    case("y = BitwiseXor(x, x)", 18, "64 bits", "Bitwise", x=integers(np.int64, 3)),
    *(
        case(
            f'y = BitShift <direction="{side}"> (x, n)',
            armnn=NO_BITS,
            x=integers(np.uint8, 2, 4),
            n=np.uint8([0, 1, 4, 7]),
        )
        for side in ("LEFT", "RIGHT")
    ),
    case(
        "y = NonMaxSuppression(x, xs, n, iou, least)",
        **BOXES | LATE,
        n=[3],
        iou=np.float32([0.3]),
        least=np.float32([0.2]),
    ),
    case("y = NonMaxSuppression <center_point_box=1> (x, xs, n)", **BOXES | LATE, n=[2**62]),
    case(
        "k = NonMaxSuppression(x, xs, n, iou, least) i = Gather <axis=1> (k, two) "
        "y = Gather <axis=1> (x, i)",
        **BOXES | LATE,
        n=[5],
        iou=0.5,
        least=9.0,
        two=2,
    ),
    case("p = Relu(x) y = NonZero(p)", **LATE, x=normal(2, 3, 4)),
    case(
        "p = Relu(x) n = NonZero(p) t = Transpose(n) v = GatherND(x, t) s = Shape(v) "
        "k = Min(s, most) y, y1 = TopK(v, k) y2 = CumSum(v, zero)",
        **LATE,
        x=normal(3, 4),
        most=[10],
        zero=0,
    ),
    case("y = Compress <axis=1> (x, xc)", **LATE, x=normal(2, 4), xc=np.array([1, 0, 1], bool)),
    case("y, y1, y2, y3 = Unique(x)", **LATE, x=REPEATS),
    case("y, y1, y2, y3 = Unique <sorted=0> (x)", **LATE, x=REPEATS.astype(np.int64)),
    *(
        case(
            f'y = GridSample <mode="{mode}", padding_mode="{outside}", align_corners={align}> '
            "(x, xg)",
            x=normal(2, 3, 4, 5),
            xg=normal(2, 3, 6, 2),
        )
        for mode, outside, align in (
            ("bilinear", "zeros", 0),
            ("bilinear", "reflection", 1),
            ("nearest", "border", 0),
            ("bicubic", "reflection", 0),
            ("bicubic", "border", 1),
        )
    ),
    case("y = GridSample(x, xg)", 20, x=normal(1, 2, 3, 4, 5), xg=normal(1, 2, 3, 2, 3) / 2),
    case(
        "y = RoiAlign <sampling_ratio=2, output_height=2, output_width=3, spatial_scale=0.5> "
        "(x, xr, xi)",
        **REGIONS,
    ),
    case('y = RoiAlign <mode="max", sampling_ratio=1, output_width=2> (x, xr, xi)', 13, **REGIONS),
    case("y = RoiAlign <output_height=3> (x, xr, xi)", 17, "samples", "samples", **REGIONS),
    case("y = STFT(x, step, w, n)", x=normal(2, 40, 1), step=5, w=normal(16), n=16),
    case('y = STFT <onesided=0> (x, step, "", n)', x=normal(1, 30, 2), step=7, n=12),
    case("y = DFT <onesided=1> (x, n)", x=normal(2, 6, 3, 1), n=8),
    case('y = DFT <inverse=1> (x, "", axis)', 20, x=normal(2, 3, 5, 2), axis=-2),
    case(
        'y = ScatterElements <axis=1, reduction="add"> (x, xi, xu)',
        x=normal(3, 4),
        xi=np.int64([[0, -1, 0], [2, 1, 3]]),
        xu=normal(2, 3),
        armnn="no ScatterNd",
    ),
    case("y = ReverseSequence(x, xn)", x=normal(4, 3, 2), xn=np.int64([4, 1, 3])),
    case(
        "y = Conv <group=2, pads=[1,0,1,0,1,1], strides=[1,2,1]> (x, w, b)",
        x=normal(1, 4, 3, 5, 4),
        w=normal(6, 2, 2, 3, 2),
        b=normal(6),
    ),
    case(
        "y = ConvTranspose <strides=[2,1,3], pads=[1,0,0,0,1,1], output_padding=[1,0,2]> (x, w, b)",
        x=normal(2, 3, 2, 3, 2),
        w=normal(3, 2, 3, 2, 2),
        b=normal(2),
    ),
    case(
        "y = ConvTranspose <group=2, dilations=[2,1,1], strides=[1,2,2]> (x, w)",
        x=normal(1, 4, 2, 3, 2),
        w=normal(4, 3, 2, 2, 1),
    ),
]


SCORED = [BOXES["x"][1], normal(12)]
LIMITS = [np.int32(6), np.float32(0.3), np.float32(-0.5)]
SIGNED = integers(np.int32, 2, 3)
# The operator, its inputs, its constants, its options and the types of its outputs.
TFLITE_CASES = [
    ("TOPK_V2", [normal(2, 6)], [np.int32(3)], None, "float32 int32"),
    ("ATAN2", [normal(4, 5), normal(4, 5, seed=1)], [], None, "float32"),
    ("BITWISE_XOR", [SIGNED], [ints(7, -1, 900)], None, "int32"),
    ("RIGHT_SHIFT", [SIGNED], [ints(0, 3, 31)], None, "int32"),
    ("WHERE", [normal(3, 4) > 0], [], None, "int64"),
    ("NON_MAX_SUPPRESSION_V4", SCORED, LIMITS, None, "int32 int32"),
    ("NON_MAX_SUPPRESSION_V5", SCORED, [*LIMITS, np.float32(0)], None, "int32 float32 int32"),
    ("CUMSUM", [normal(2, 5, 3)], [np.int32(1)], record("CumsumOptions"), "float32"),
    ("CUMSUM", [SIGNED], [np.int32(-1)], record("CumsumOptions", exclusive=1, reverse=1), "int32"),
    (
        "GATHER",
        [normal(2, 3, 4, 2), np.int32([[[0, 3]], [[2, 2]]])],
        [],
        record("GatherOptions", axis=2, batchDims=1),
        "float32",
    ),
    (
        "REVERSE_SEQUENCE",
        [normal(2, 3, 4)],
        [ints(4, 2)],
        record("ReverseSequenceOptions", seqDim=2, batchDim=0),
        "float32",
    ),
]
