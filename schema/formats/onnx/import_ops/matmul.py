"""Matrix products. One by a constant matrix is a dense layer."""

from atrous.schema.formats.onnx.import_context import ImportContext, imports
from atrous.schema.formats.onnx.import_scope import UnsupportedError
from atrous.schema.ir.graph import Port
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.reduction import Reduce
from atrous.schema.layers.reshaping import ExpandDims, Squeeze, Transpose
from atrous.schema.tensors import INT32


def _product(
    node: ImportContext, x: Port, y: Port, flip_x: bool = False, flip_y: bool = False
) -> Port:
    """NumPy's ``matmul``, in which a vector is a matrix of one row or column."""
    row, column = node.rank(0, usual=2) == 1, node.rank(1, usual=2) == 1
    x = node.add(ExpandDims((0,)), x) if row else x
    y = node.add(ExpandDims((1,)), y) if column else y
    product = node.add(BatchMatMul(flip_x and not row, flip_y and not column), x, y)
    added = (-2,) * row + (-1,) * column
    return node.add(Squeeze(added), product) if added else product


@imports("MatMul", "Gemm")
def _matrix_product(node: ImportContext) -> Port:
    flip_x, flip_y, weights = node.flag("transA"), node.flag("transB"), node.static(1)
    if weights and weights.stored.ndim == 2 and weights.dtype.kind == "f" and not flip_x:
        matrix = node.scope.constants.port(weights, None if flip_y else (1, 0))
        rank = node.rank(usual=2 if node.operator == "Gemm" else 3)
        product = node.add(FullyConnected(keep_dims=rank != 2), node.input(), matrix)
    else:
        product = _product(node, node.input(0), node.input(1), flip_x, flip_y)
    product = node.scaled(product, node.number("alpha", 1.0))
    if not node.has(2) or not (beta := node.number("beta", 1.0)):
        return product
    stated = node.info(2)
    row = node.reordered(2, (-1,)) if stated and stated.shape[:-1] == (1,) else None
    return node.binary(Binary.ADD, product, node.scaled(row or node.input(2), beta))


@imports("MatMulInteger")
def _integer_product(node: ImportContext) -> Port:
    operands = []
    for index in range(2):
        operand = node.cast(node.input(index), INT32)
        if node.has(index + 2):
            zero_point = node.cast(node.input(index + 2), INT32)
            if index == 0 and node.rank(2, usual=0) == 1:  # one for each row
                zero_point = node.add(ExpandDims((1,)), zero_point)
            operand = node.binary(Binary.SUB, operand, zero_point)
        operands.append(operand)
    return _product(node, operands[0], operands[1])


@imports("Einsum")
def _einsum(node: ImportContext) -> Port:
    """Sums and transposes of one operand, and products of two over at most one shared axis."""
    terms, result = _einsum_labels(node)
    operands = []
    for index, term in enumerate(terms):
        wanted = result + "".join(terms[:index] + terms[index + 1 :])
        lonely = tuple(axis for axis, label in enumerate(term) if label not in wanted)
        operand = node.add(Reduce(lonely), node.input(index)) if lonely else node.input(index)
        operands.append((operand, "".join(label for label in term if label in wanted)))
    if len(operands) == 1:
        return _arranged(node, *operands[0], result)
    (x, left), (y, right) = operands
    summed = "".join(label for label in left if label not in result)
    if len(summed) != 1:
        x, y = (_arranged(node, *operand, result + summed) for operand in operands)
        product = node.binary(Binary.MUL, x, y)
        axes = tuple(range(-len(summed), 0))
        return node.add(Reduce(axes), product) if axes else product
    # One free axis of each operand makes the matrices, and all the others broadcast.
    row = next((label for label in reversed(left) if label not in right), "<")
    column = next((label for label in reversed(right) if label not in left), ">")
    batch = "".join(label for label in result if label not in (row, column))
    x = _arranged(node, x, left, batch + row + summed)
    product = node.add(BatchMatMul(), x, _arranged(node, y, right, batch + summed + column))
    if added := (-2,) * (row == "<") + (-1,) * (column == ">"):
        product = node.add(Squeeze(added), product)
    return _arranged(node, product, batch + (row + column).strip("<>"), result)


def _einsum_labels(node: ImportContext) -> tuple[list[str], str]:
    """A label for each axis of the operands and the result, with digits for an ellipsis."""
    given, arrow, result = node.text("equation", "").replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(node.proto.input):
        raise node.fault("its equation does not go with its inputs")
    covered = [node.rank(i) - len(term) + 3 if "..." in term else 0 for i, term in enumerate(terms)]
    if not arrow:
        single = (label for label in given if label.isalpha() and given.count(label) == 1)
        result = "..." + "".join(sorted(single))
    terms = [term.replace("...", _digits(n)) for term, n in zip(terms, covered, strict=True)]
    result = result.replace("...", _digits(max(covered)))
    if len(terms) > 2 or any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("it has a diagonal, or more than two operands")
    if len(set(result)) < len(result) or not set(result) <= set("".join(terms)):
        raise node.fault("its equation is not valid")
    return terms, result


def _digits(count: int) -> str:
    return "".join(map(str, range(count)))[::-1]


def _arranged(node: ImportContext, x: Port, labels: str, wanted: str) -> Port:
    """The tensor with its axes in the wanted order, and of size 1 where it has none."""
    order = tuple(labels.index(label) for label in wanted if label in labels)
    if order != tuple(range(len(labels))):
        x = node.add(Transpose(order), x)
    missing = tuple(axis for axis, label in enumerate(wanted) if label not in labels)
    return node.add(ExpandDims(missing), x) if missing else x
