"""Operators that are defined by other nodes: the QLinear forms, and functions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, defs, helper

from atrous.schema.formats.onnx.protos import REJECTIONS, domain_of, operator_of

# Marks the pool of a QLinearAveragePool, whose ``count_include_pad`` divides by the whole window
# even where that reaches past the padding.
COUNTS_OVERHANG = "counts_overhang"


class _QLinear(NamedTuple):
    """Each operand is followed by its scale and zero point."""

    operator: str
    operands: tuple[int, ...]
    output_scale: int
    bias: int | None = None


_QLINEAR = {
    "QLinearConv": _QLinear("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _QLinear("MatMul", (0, 3), 6),
    "com.microsoft.QGemm": _QLinear("Gemm", (0, 3), 7, bias=6),
    "com.microsoft.QLinearConcat": _QLinear("Concat", (), 0),
    **{f"com.microsoft.QLinear{name}": _QLinear(name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        f"com.microsoft.QLinear{name}": _QLinear(name, (0,), 3)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def as_qdq(node: NodeProto) -> list[NodeProto]:
    """A QLinear node as DequantizeLinear, its operator and QuantizeLinear; any other as it is."""
    form = _QLINEAR.get(operator_of(node))
    flags = {attribute.name: attribute.i for attribute in node.attribute}
    if form is None or len(node.output) != 1:
        return [node]
    inputs, result = [*node.input, *[""] * 9], node.output[0]
    nodes: list[NodeProto] = []

    def step(operator: str, *operands: str, **attributes: int) -> str:
        name = f"{result}\0{len(nodes)}"
        nodes.append(helper.make_node(operator, operands, [name], node.name, **attributes))  # type: ignore[arg-type]
        return name

    axis = 0 if form.operator == "Conv" or flags.get("transB") else -1
    reals = [
        step("DequantizeLinear", *inputs[first : first + 3], axis=axis if first else -2)
        for first in form.operands or range(2, len(node.input), 3)
    ]
    if form.bias and inputs[form.bias]:
        scale = step("Mul", inputs[1], inputs[4])
        reals.append(step("DequantizeLinear", inputs[form.bias], scale, axis=-1))
    real = step(form.operator, *reals)
    nodes[-1].attribute.extend(node.attribute)
    if form.operator == "Softmax" and "axis" not in flags:
        nodes[-1].attribute.append(helper.make_attribute("axis", -1))
    if form.operator == "AveragePool":
        nodes[-1].attribute.append(helper.make_attribute(COUNTS_OVERHANG, 1))
    if form.operator == "Gemm" and "alpha" in flags:  # the bias is scaled too
        alpha = next(each.f for each in node.attribute if each.name == "alpha")
        nodes[-1].attribute.append(helper.make_attribute("beta", alpha))
    if inputs[form.output_scale]:
        step("QuantizeLinear", real, *inputs[form.output_scale : form.output_scale + 2])
    nodes[-1].output[0] = result
    return nodes


def integer_convolution(node: NodeProto, rank: int) -> FunctionProto:
    """ConvInteger as a Conv on 32-bit integers. ``rank`` is that of its weights."""
    nodes, operands = [], []
    for name, zero_point in zip("xw", [*node.input[2:], "", ""], strict=False):
        nodes.append(helper.make_node("Cast", [name], [f"{name}32"], to=TensorProto.INT32))
        operands.append(f"{name}_centred" if zero_point else f"{name}32")
        if zero_point:
            shape = [-1, *[1] * (rank - 1)] if name == "w" else [-1]
            nodes += [
                helper.make_node("Cast", [f"{name}0"], [f"{name}1"], to=TensorProto.INT32),
                helper.make_node("Reshape", [f"{name}1"], [f"{name}2"], shape=shape),
                helper.make_node("Sub", [f"{name}32", f"{name}2"], [f"{name}_centred"]),
            ]
    nodes.append(helper.make_node("Conv", operands, ["y"]))
    nodes[-1].attribute.extend(node.attribute)
    return FunctionProto(input=["x", "w", "x0", "w0"], output=["y"], node=nodes)


def standard_function(
    node: NodeProto, opset: int, types: Sequence[TypeProto | None]
) -> FunctionProto | None:
    """The body by which the standard defines an operator, if it has one."""
    if domain_of(node) or not defs.has(node.op_type, opset):
        return None
    schema: Any = defs.get_schema(node.op_type, opset)
    if schema.has_function:
        body = schema.function_body
    elif schema.has_context_dependent_function and all(types):
        versions = schema.context_dependent_function_opset_versions
        try:
            encoded = schema.get_context_dependent_function_with_opset_version(
                max((each for each in versions if each <= opset), default=min(versions)),
                node.SerializeToString(),
                [each.SerializeToString() for each in types if each],
            )
        except REJECTIONS:
            return None
        body = FunctionProto.FromString(encoded)
    else:
        return None
    defaults = (each.default_value for each in schema.attributes.values())
    body.attribute_proto.extend(default for default in defaults if default.name)
    return body if body.node else None


def called_nodes(function: FunctionProto, call: NodeProto) -> Iterator[NodeProto]:
    """The function's nodes, with the call's attributes and without the inputs that it omits."""
    given: Mapping[str, AttributeProto] = {
        each.name: each for each in (*function.attribute_proto, *call.attribute)
    }
    passed = dict(zip(function.input, call.input, strict=False))
    omitted = {name for name in function.input if not passed.get(name)}
    for node in function.node:
        bound = NodeProto(op_type=node.op_type, domain=node.domain, name=call.name)
        bound.input.extend("" if name in omitted else name for name in node.input)
        bound.output.extend(node.output)
        for attribute in node.attribute:
            if (
                value := given.get(attribute.ref_attr_name)
                if attribute.ref_attr_name
                else attribute
            ):
                bound.attribute.append(value)
                bound.attribute[-1].name = attribute.name
        yield bound
