"""The steps that a random graph is made of.

Each takes the graph and a tensor, adds a few nodes, and returns the names of their results. It need
not be careful: what ONNX Runtime refuses is taken back.
"""

from math import prod

import numpy as np
from onnx import TensorProto, helper

from support.fuzzing.graph import require

STEPS = []


def step(weight, kinds="f", *, empty=False):
    """Register a step for tensors of these NumPy kinds, and for empty ones if `empty`."""

    def register(function):
        def guarded(g, x):
            require(x.dtype.kind in kinds and (empty or not x.empty))
            return function(g, x)

        STEPS.append((guarded, weight))
        return function

    return register


def channels_of(x, ranks=(3, 4, 5)):
    require(x.rank in ranks and x.shape[1])
    return x.shape[1]


def operand(g, x):
    """A tensor that broadcasts with `x`: an earlier one, a new input or a constant."""
    shape = [size if size is not None and g.chance(0.6) else 1 for size in x.shape]
    shape = shape[g.between(0, x.rank) :] if g.chance() else shape
    if g.chance(0.4):
        return g.pick(*(v for v in g.values if (v.shape, v.dtype) == (x.shape, x.dtype)))
    if g.chance(0.2):
        return g.add_input(shape, x.dtype)
    if x.dtype.kind == "f":
        return g.normal(*shape)
    return np.asarray(g.rng.integers(-4, 5, shape)).astype(x.dtype)


def above_zero(g, x):
    return g.node("Add", g.node("Abs", x), 0.5)


def size_of(g, x, axis):
    """A dimension as a computed vector of one, as exporters write it."""
    shape = g.node("Shape", x)
    if g.chance():
        return g.node("Gather", shape, [axis])
    return g.moved("Unsqueeze", 13, g.node("Gather", shape, axis), "axes", [0])


def window(g, rank, *, dilated=True):
    count = rank - 2
    kernel = g.between(1, 4, count) if g.chance() else [g.pick(1, 2, 3, 3, 5)] * count
    attributes = {"kernel_shape": kernel, **g.some(strides=g.between(1, 3, count))}
    if g.chance(0.3):
        return attributes | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    if dilated and g.chance(0.3):
        attributes["dilations"] = g.between(1, 3, count)
    uneven, centred = [g.between(0, k - 1) for k in kernel * 2], [k // 2 for k in kernel * 2]
    return attributes | g.pick({}, {"pads": uneven}, {"pads": centred})


@step(14)
def convolution(g, x):
    channels, attributes = channels_of(x), window(g, x.rank)
    group = g.pick(1, 1, channels, *(n for n in (2, 3) if channels % n == 0))
    filters = group * g.between(1, 2) if group > 1 else g.pick(1, 2, 3, 4, 8, 17)
    shape = filters, channels // group, *attributes["kernel_shape"]
    if g.chance(0.2):
        del attributes["kernel_shape"]
    weights = g.normal(*shape, scale=prod(shape[1:]) ** -0.5)
    y = g.node("Conv", x, weights, g.pick(None, g.normal(filters)), group=group, **attributes)
    y = _batch_norm(g, y, filters) if g.chance(0.15) else y
    return g.node("Relu", y) if g.chance(0.3) else y


@step(4)
def transposed_convolution(g, x):
    channels, attributes = channels_of(x, (3, 4)), window(g, x.rank)
    group, each = g.pick(1, 1, 1, channels), g.between(1, 3)
    if "strides" in attributes and "auto_pad" not in attributes and g.chance():
        attributes["output_padding"] = [g.between(0, s - 1) for s in attributes["strides"]]
    weights = g.normal(channels, each, *attributes["kernel_shape"], scale=0.4)
    bias = g.pick(None, g.normal(each * group))
    return g.node("ConvTranspose", x, weights, bias, group=group, **attributes)


@step(8)
def pool(g, x):
    channels_of(x)
    kind = g.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "LpPool")
    if g.chance(0.2):
        return g.node(f"Global{kind}", x)
    attributes = window(g, x.rank, dilated=kind == "MaxPool" or g.opset >= 19)
    dilations = attributes.get("dilations", [1] * 3)
    for size, kernel, dilation in zip(x.least[2:], attributes["kernel_shape"], dilations):  # noqa: B905
        require(size > (kernel - 1) * dilation)  # ONNX leaves a larger window undefined
    if kind == "AveragePool":
        attributes |= g.some(count_include_pad=1)
    if "auto_pad" not in attributes and g.chance(0.3):
        attributes["ceil_mode"] = 1
    return g.node(kind, x, **attributes)


@step(5)
def resize(g, x):
    channels_of(x, (3, 4))
    scales = np.float32([1, 1, *(g.pick(0.5, 0.75, 1, 1.5, 2, 2, 3) for _ in x.shape[2:])])
    require((scales * x.least >= 1).all())
    mode = g.pick("nearest", "linear")
    if g.opset < 11:
        return g.node("Resize" if g.opset == 10 else "Upsample", x, scales, mode=mode)
    transforms = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
    attributes = g.some(
        coordinate_transformation_mode=g.pick(*transforms),
        nearest_mode=g.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    )
    attributes["mode"] = "cubic" if g.chance(0.05) else mode
    nothing = np.float32([]) if g.opset < 13 else None
    if g.chance():
        return g.node("Resize", x, nothing, scales, **attributes)
    sizes = g.between(1, 12, x.rank - 2)
    if x.shape[0] is None:
        sizes = g.node("Concat", size_of(g, x, 0), [x.shape[1], *sizes], axis=0)
    else:
        sizes = x.shape[:2] + sizes
    return g.node("Resize", x, nothing, nothing, sizes, **attributes)


@step(7)
def dense(g, x):
    require(x.rank and x.shape[-1])
    inner, units = x.shape[-1], g.pick(1, 2, 5, 8, 19)
    weights = g.normal(inner, units, scale=inner**-0.5)
    if x.rank == 2 and g.chance(0.7):
        turned, bias = g.chance(), g.pick(None, g.normal(units), g.normal(1, units), g.normal())
        attributes = g.some(alpha=0.5, beta=2.0) if g.chance(0.3) else {}
        weights = weights.T if turned else weights
        return g.node("Gemm", x, weights, bias, transB=int(turned), **attributes)
    if g.chance(0.1):
        return g.node("MatMul", x, weights[:, 0])
    y = g.node("MatMul", x, weights)
    return g.node("Add", y, g.normal(units)) if g.chance() else y


@step(3)
def matrix_product(g, x):
    require(x.rank >= 2)
    if g.chance(0.2) and x.shape[-2]:
        return g.node("MatMul", g.normal(3, x.shape[-2]), x)
    if g.chance(0.2):
        return g.node("Einsum", x, x, equation=g.pick("...ij,...kj->...ik", "...ij,...ij->...i"))
    turned = g.node("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
    scores = g.node("MatMul", x, turned)
    return g.node("MatMul", g.node("Softmax", scores, axis=x.rank - 1), x) if g.chance() else scores


@step(5)
def recurrent(g, x):
    require(x.rank == 3 and x.shape[2])
    kind, gates = g.pick(("LSTM", 4), ("LSTM", 4), ("GRU", 3), ("RNN", 1))
    direction = g.pick("forward", "forward", "reverse", "bidirectional")
    ways, units = 1 + (direction == "bidirectional"), g.between(1, 5)
    weights = [g.normal(ways, gates * units, size, scale=0.5) for size in (x.shape[2], units)]
    inputs = [x, *weights, g.pick(None, g.normal(ways, 2 * gates * units)), None]
    for _ in range(1 + (kind == "LSTM")):
        inputs.append(g.normal(ways, x.shape[1], units) if x.shape[1] and g.chance(0.3) else None)
    if kind == "LSTM" and g.chance(0.15):
        inputs.append(g.normal(ways, 3 * units, scale=0.5))
    count = g.between(1, 2 + (kind == "LSTM"))
    if x.shape[1] and g.chance(0.2):
        inputs[4] = np.int32(g.between(1, x.least[0], x.shape[1]))
    attributes = g.some(linear_before_reset=1) if kind == "GRU" else {}
    attributes |= g.some(clip=0.8) if g.chance(0.3) else {}
    made = g.node(
        kind, *inputs, outputs=count, hidden_size=units, direction=direction, **attributes
    )
    return g.pick(made, made[-1]) if count > 1 else made


def _batch_norm(g, x, channels):
    statistics = g.normal(channels), g.normal(channels), g.normal(channels), g.positive(channels)
    return g.node("BatchNormalization", x, *statistics, **g.some(epsilon=0.01))


@step(6)
def normalization(g, x):
    kind = g.pick("Batch", "Instance", "Group", "Layer", "Layer", "RMS", "Lp", "LRN")
    if kind == "Lp":
        return g.node("LpNormalization", x, axis=g.axis(x.rank), p=g.pick(1, 2))
    if kind in ("Layer", "RMS"):
        axis = g.pick(-1, g.axis(x.rank))
        require(None not in x.shape[axis:])
        scale, bias = g.normal(*x.shape[axis:]), g.normal(*x.shape[axis:])
        bias = bias if kind == "Layer" and g.chance() else None
        return g.node(f"{kind}Normalization", x, scale, bias, axis=axis, **g.some(epsilon=0.01))
    channels = channels_of(x, (2, 3, 4, 5))
    if kind == "Batch":
        return _batch_norm(g, x, channels)
    if kind == "LRN":
        return g.node("LRN", x, size=g.pick(1, 3, 5), **g.some(alpha=0.3, beta=0.5, bias=2.0))
    require(kind == "Instance" or g.opset >= 21)
    groups = {"num_groups": g.pick(1, 2, channels)} if kind == "Group" else {}
    return g.node(f"{kind}Normalization", x, g.normal(channels), g.normal(channels), **groups)


@step(4)
def softmax(g, x):
    return g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), x, **g.some(axis=g.axis(x.rank)))


@step(9, empty=True)
def activation(g, x):
    kind = g.pick(
        *("Relu", "Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish", "Mish", "Gelu"),
        *("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu", "Clip", "Clip"),
        *("PRelu", "SiLU"),
    )
    if kind == "Clip":
        low, high = g.pick((0.0, 6.0), (-1.0, 1.0), (-0.3, 0.8), (None, 0.5), (0.1, None))
        if g.opset < 11:
            return g.node("Clip", x, min=low, max=high)
        return g.node("Clip", x, low, high)
    if kind == "PRelu":
        return g.node(kind, x, g.normal(*(g.pick(size or 1, 1) for size in x.shape[1:]), scale=0.3))
    if kind == "SiLU":
        return g.node("Mul", x, g.node("Sigmoid", x))
    if kind == "Gelu":
        return g.node(kind, x, **g.some(approximate="tanh"))
    has_alpha = kind in ("LeakyRelu", "Elu", "Selu", "Celu", "HardSigmoid", "ThresholdedRelu")
    return g.node(kind, x, **(g.some(alpha=g.pick(0.1, 0.7, 1.5)) if has_alpha else {}))


@step(5, empty=True)
def function(g, x):
    if g.chance(0.3):
        return g.node(g.pick("Sqrt", "Log", "Reciprocal"), above_zero(g, x))
    kinds = "Abs Neg Exp Sin Cos Erf Floor Ceil Round Sign Sinh Cosh Identity Dropout"
    return g.node(g.pick(*kinds.split()), x)


@step(10, "fi", empty=True)
def arithmetic(g, x):
    kind = g.pick("Add", "Add", "Add", "Sub", "Mul", "Mul", "Max", "Min", "Sum", "Mean")
    operands = [x, operand(g, x)][:: g.pick(1, -1)]
    if kind in ("Max", "Min", "Sum", "Mean") and g.chance(0.3):
        operands.append(operand(g, x))
    return g.node(kind, *operands)


@step(3, "fi")
def division(g, x):
    if x.dtype.kind == "i":
        divisor = np.asarray(g.pick(-3, 2, 5), x.dtype)
        return (
            g.node("Div", x, divisor) if g.chance() else g.node("Mod", x, divisor, **g.some(fmod=1))
        )
    if g.chance(0.2):
        return g.node("Mod", x, g.pick(0.7, -1.3), fmod=1)
    if g.chance(0.3):
        return g.node("Pow", *g.pick((x, 2.0), (x, 3.0), (1.5, x)))
    if g.chance(0.2):
        return g.node("Pow", above_zero(g, x), g.pick(0.5, -0.5, 1.7))
    return g.node("Div", x, g.pick(3.0, -0.4) if g.chance() else above_zero(g, operand(g, x)))


@step(3, "fi", empty=True)
def comparison(g, x):
    kind = g.pick("Greater", "Less", "Equal", "GreaterOrEqual", "LessOrEqual")
    mask = g.node(kind, x, operand(g, x))
    return g.node("Where", mask, x, operand(g, x)) if g.chance(0.6) else mask


@step(10, "b")
def logic(g, x):
    if g.chance(0.3):
        return g.node("Where", x, g.normal(), g.normal(1))
    return (
        g.node("Not", x) if g.chance(0.3) else g.node(g.pick("And", "Or", "Xor"), x, operand(g, x))
    )


@step(2, "fib", empty=True)
def cast(g, x):
    types = TensorProto.FLOAT, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL
    return g.node("Cast", x, to=g.pick(*types) if x.dtype.kind == "f" else TensorProto.FLOAT)


@step(6, "fi")
def reduction(g, x):
    kinds = ["Sum", "Max", "Min"]
    if x.dtype.kind == "f":
        kinds += ["Mean", "Mean", "Mean", "Prod", "L1", "L2", "SumSquare", "LogSumExp"]
    kind = g.pick(*kinds)
    axes = g.axes(x.rank) if x.rank and g.chance(0.85) else None
    since = 13 if kind == "Sum" else 18
    return g.moved(f"Reduce{kind}", since, x, "axes", axes, **g.some(keepdims=0))


@step(2, "fi")
def scan(g, x):
    if g.chance(0.4):
        return g.node("CumSum", x, g.axis(x.rank), **g.some(exclusive=1, reverse=1))
    attributes = g.some(axis=g.axis(x.rank), keepdims=0)
    if g.chance(0.2):
        attributes["select_last_index"] = 1
    return g.node(g.pick("ArgMax", "ArgMin"), x, **attributes)


@step(6, "fib", empty=True)
def reshape(g, x):
    if g.chance(0.25):
        return g.node("Flatten", x, **g.some(axis=g.between(0, x.rank)))
    kept = g.between(0, x.rank)
    if g.chance(0.3):
        head = [size_of(g, x, axis) for axis in range(kept)]
        return g.node("Reshape", x, g.node("Concat", *head, g.pick([-1], [-1, 1], [2, -1]), axis=0))
    head = [size if size and g.chance(0.7) else 0 for size in x.shape[:kept]]
    return g.node(
        "Reshape", x, head + g.pick([-1], [-1], [], [2, -1], [-1, 3], [1, -1], [2, -1, 2])
    )


@step(4, "fib", empty=True)
def unit_axes(g, x):
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    if not ones or g.chance(0.3):
        return g.moved("Unsqueeze", 13, x, "axes", [g.axis(x.rank + 1)])
    every = len(g.sizes) == 1 and g.chance(0.3)
    return g.moved(
        "Squeeze", 13, x, "axes", None if every else [g.either_sign(g.pick(*ones), x.rank)]
    )


@step(5, "fib", empty=True)
def transpose(g, x):
    require(x.rank > 1)
    return g.node(
        "Transpose", x, perm=g.rng.permutation(x.rank).tolist() if g.chance(0.9) else None
    )


@step(5, "fib", empty=True)
def concatenate(g, x):
    axis = g.axis(x.rank)

    def beside(shape):
        return [size for index, size in enumerate(shape) if index != axis % x.rank]

    alike = [
        each
        for each in g.values
        if (each.rank, each.dtype, beside(each.shape)) == (x.rank, x.dtype, beside(x.shape))
    ]
    parts = [x, *(g.pick(*alike) for _ in range(g.pick(0, 1, 1, 1, 2)))]
    # Dynamic sizes may differ after all, which ONNX Runtime overlooks in an empty tensor.
    require(None not in beside(x.shape) or all(each is x or 0 not in each.shape for each in parts))
    if None not in beside(x.shape) and g.chance(0.3):
        shape = x.shape
        shape[axis] = g.between(0, 2)
        parts.insert(g.between(0, 1), g.normal(*shape).astype(x.dtype))
    return g.node("Concat", *parts, axis=axis)


@step(3, "fi")
def split(g, x):
    axis = g.axis(x.rank)
    require(size := x.shape[axis])
    if g.chance(0.3):
        count = g.pick(2, 3)
        return g.node(
            "Split", x, outputs=count, axis=axis, num_outputs=count if g.opset >= 18 else None
        )
    first = g.between(int(size > 1 and g.chance(0.9)), size - 1)
    return g.moved("Split", 13, x, "split", [first, size - first], outputs=2, axis=axis)


@step(6, "fib", empty=True)
def strided_slice(g, x):
    axes = g.axes(x.rank)[:2]
    ranges = []
    for size in (x.least[axis] for axis in axes):
        stride = g.pick(1, 1, 1, 2, 3, -1, -2) if g.opset > 9 else 1
        low, high = g.between(0, size // 2), g.between(size // 2, size)
        if stride > 0:
            ranges.append((g.pick(low, low - size), g.pick(high + 1, high, -1, 2**63 - 1), stride))
        else:
            ranges.append((g.pick(high, -1, 99), g.pick(low, -size - 1, -(2**63)), stride))
    starts, ends, strides = map(list, zip(*ranges, strict=True))
    if g.opset == 9:
        return g.node("Slice", x, starts=starts, ends=ends, axes=axes)
    return g.node("Slice", x, starts, ends, axes, None if set(strides) == {1} else strides)


@step(1, "fi")
def empty_slice(g, x):
    return g.node("Slice", x, [1], [1], [g.axis(x.rank)])


@step(5, "fi")
def pad(g, x):
    require(x.rank)
    mode = g.pick("constant", "constant", "constant", "reflect", "edge", "wrap")
    require(mode != "wrap" or g.opset >= 19)
    first = g.pick(0, max(x.rank - 2, 0))
    lowest = -1 if mode == "constant" and min(x.least[first:]) > 2 and g.chance(0.2) else 0
    limits = [2 if mode in ("constant", "edge") else min(size - 1, 2) for size in x.least]
    pads = [g.between(lowest, limits[axis]) * (axis >= first) for axis in [*range(x.rank)] * 2]
    value = g.pick(None, None, 1.5, -4.0) if mode == "constant" else None
    if g.opset < 11:
        return g.node("Pad", x, pads=pads, mode=mode, value=value)
    return g.node("Pad", x, pads, value and np.asarray(value).astype(x.dtype), mode=mode)


@step(4, "fi")
def gather(g, x):
    axis = g.axis(x.rank)
    size, kind = x.least[axis], g.pick(np.int64, np.int64, np.int32)
    lowest = -size if g.opset >= 11 and g.chance(0.3) else 0
    if g.chance(0.2):
        require(None not in x.shape)
        indices = g.rng.integers(lowest, size, x.shape).astype(kind)
        return g.node("GatherElements", x, indices, axis=axis)
    if g.chance(0.2):
        rows = g.rng.permutation(x.least[0])[:2].reshape(-1, 1)
        picked = g.node("GatherND", x, rows)
        return g.node("ScatterND", x, rows, g.node("Neg", picked)) if g.chance() else picked
    shape = g.pick((), (1,), (3,), (2, 2))
    if g.chance(0.2):
        return g.node("Gather", x, g.add_input(shape, kind, size), axis=axis)
    return g.node("Gather", x, np.asarray(g.rng.integers(lowest, size, shape), kind), axis=axis)


@step(6, "i")
def embedding(g, x):
    require(all(((each >= 0) & (each < 8)).all() for each in x.arrays))
    if g.chance(0.3):
        return g.node("OneHot", x, 8, np.float32([0, 1]), **g.some(axis=g.axis(x.rank + 1)))
    return g.node("Gather", g.normal(8, g.between(1, 6)), x)


@step(3, "fib")
def repeat(g, x):
    if x.rank and g.chance():
        return g.node("Tile", x, [g.pick(1, 1, 2, 3) for _ in x.shape])
    shape = [g.between(1, 3) if size == 1 else g.pick(1, size or 1) for size in x.shape]
    return g.node("Expand", x, g.pick([], [2]) + shape)


@step(3)
def blocks(g, x):
    channels = channels_of(x, (4,))
    if channels % 4 or g.chance(0.3):
        return g.node("SpaceToDepth", x, blocksize=g.pick(2, 2, 3))
    return g.node("DepthToSpace", x, blocksize=2, **g.some(mode="CRD"))


@step(2)
def from_shape(g, x):
    require(x.rank)
    if g.chance(0.3):
        return g.node("Trilu", x, g.pick(None, 1, -1), **g.some(upper=0))
    if g.chance():
        value = helper.make_tensor("value", TensorProto.FLOAT, [1], [0.5])
        return g.node("Add", x, g.node("ConstantOfShape", g.node("Shape", x), value=value))
    positions = g.node("Range", 0, g.node("Gather", g.node("Shape", x), x.rank - 1), 1)
    return g.node("Add", x, g.node("Cast", positions, to=TensorProto.FLOAT))


@step(3, "fi")
def top_k(g, x):
    axis = g.axis(x.rank)
    k = [g.between(1, x.least[axis])]
    return g.node("TopK", x, k, outputs=2, axis=axis, **g.some(largest=0))


@step(2)
def inverse_function(g, x):
    kind = g.pick("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh")
    if kind == "Acosh":
        return g.node(kind, g.node("Add", g.node("Abs", x), 1.1))
    return g.node(kind, x if kind in ("Atan", "Asinh") else g.node("Mul", g.node("Tanh", x), 0.9))


@step(6, "i")
def bitwise(g, x):
    if g.chance(0.2):
        return g.node("BitwiseNot", x)
    mask = np.asarray(g.between(-99, 99), x.dtype)
    return g.node(g.pick("BitwiseAnd", "BitwiseOr", "BitwiseXor"), x, mask)


@step(3)
def sampling(g, x):
    require(x.rank == 4 and x.shape[0])
    if g.chance(0.4):
        corners = g.rng.uniform(-1, max(x.least[2:]), (3, 2, 2)).astype(np.float32)
        regions = np.sort(corners, 1).reshape(3, 4), g.between(0, x.shape[0] - 1, 3)
        attributes = g.some(output_height=2, output_width=3, spatial_scale=0.7)
        return g.node("RoiAlign", x, *regions, sampling_ratio=g.between(0, 3), **attributes)
    modes = ("linear", "cubic") if g.opset >= 20 else ("bilinear", "bicubic")
    outside = g.pick("border", "reflection")
    attributes = g.some(mode=g.pick("nearest", *modes), padding_mode=outside, align_corners=1)
    grid = g.pick(g.normal, lambda *shape: g.add_input(shape))(x.shape[0], g.between(1, 4), 3, 2)
    return g.node("GridSample", x, grid, **attributes)


@step(2)
def spectrum(g, x):
    require(x.rank >= 2)
    signal, size = g.node("Unsqueeze", x, [-1]), g.between(1, x.least[1])
    if x.rank > 2:
        return g.node("DFT", signal, g.pick(None, size), **g.some(onesided=1))
    window = g.pick(None, g.positive(size))
    return g.node("STFT", signal, g.between(1, 3), window, size, **g.some(onesided=0))


@step(3)
def sized_by_data(g, x):
    """Which elements are found follows from constants, since no tolerance covers another count."""
    axis = g.axis(x.rank)
    size = x.least[axis]
    marks = g.rng.random(size) < 0.6
    marks[g.between(0, size - 1)] = True
    kind = g.pick("Compress", "NonZero", "NonMaxSuppression", "Unique")
    if kind == "Compress":
        return g.node(kind, x, marks, axis=axis)
    if kind == "NonZero":
        found = g.node("Reshape", g.node(kind, marks), [-1])
    elif kind == "Unique":
        found = g.node(kind, g.between(0, size - 1, 5), **g.some(sorted=0))
    else:
        boxes, scores = g.normal(1, size, 4), g.normal(1, 2, size)
        found = g.node("Gather", g.node(kind, boxes, scores, [3], np.float32([0.2])), 2, axis=1)
    return g.node("Gather", x, found, axis=axis)


@step(1, "fi")
def scatter_elements(g, x):
    require(None not in x.shape)
    axis = g.axis(x.rank)
    indices = g.rng.random(x.shape).argsort(axis)
    return g.node("ScatterElements", x, indices, g.node("Neg", x), axis=axis)
