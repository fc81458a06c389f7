"""Matrix products that read and write through strides, and attention as one node.

A transformer slices, scales and transposes its queries, keys and values on their way into a
product. Here those nodes become the strides of the product's operands, and move no data.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from atrous.engine.planner.fusion import as_scale_and_shift
from atrous.engine.planner.nodes import Node, Plan, Value, same_type
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.indexing import Slicing
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.reshaping import Reordering, inverse_order
from atrous.schema.tensors import FLOAT32, Dimensions


class Strided(NamedTuple):
    """Where a tensor's elements lie among those of a value. All three count in elements."""

    shape: Dimensions
    strides: Dimensions
    offset: int = 0

    @classmethod
    def dense(cls, shape: Dimensions) -> "Strided":
        """All of a value, in its own order."""
        return cls(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def transposed(self, order: Sequence[int]) -> "Strided":
        """With the axes in this order."""
        shape, strides = (tuple(each[axis] for axis in order) for each in self[:2])
        return Strided(shape, strides, self.offset)

    def sliced(self, parts: Sequence[slice | int]) -> "Strided":
        """A part of each axis. An index leaves an axis of size 1."""
        picked = (range(size)[part] for size, part in zip(self.shape, parts, strict=True))
        ranges = [range(each, each + 1) if isinstance(each, int) else each for each in picked]
        pairs = list(zip(ranges, self.strides, strict=True))
        return Strided(
            tuple(map(len, ranges)),
            tuple(each.step * stride for each, stride in pairs),
            self.offset + sum(each.start * stride for each, stride in pairs),
        )

    def broadcast(self, shape: Dimensions) -> "Strided":
        """Repeated to this shape."""
        own = (stride * (size > 1) for size, stride in zip(*self[:2], strict=True))
        return Strided(shape, (*[0] * (len(shape) - len(self.shape)), *own), self.offset)

    def reshaped(self, shape: Dimensions) -> "Strided | None":
        """With another shape; None if that joins axes that do not lie together."""
        axes = [axis for axis in zip(*self[:2], strict=True) if axis[0] > 1]
        strides, left, stride = [], 1, 0  # of a run of evenly spaced elements
        for size in reversed(shape):
            while left % size:
                outer_size, outer_stride = axes.pop()
                if left == 1:
                    stride = outer_stride
                elif outer_stride != left * stride:
                    return None
                left *= outer_size
            strides.append(stride)
            left, stride = left // size, stride * size
        return Strided(shape, tuple(reversed(strides)), self.offset)


@dataclass(frozen=True, eq=False)
class MatrixProduct(Node):
    """``scale * (a @ b)``, or with more inputs ``softmax(scale * (a @ b) + mask) @ values``.

    ``views`` has the matrices of each input, then those of the output, all with its batch axes.
    """

    views: tuple[Strided, ...] = field(kw_only=True)
    scale: float = 1.0

    @classmethod
    def of(cls, node: Node) -> "MatrixProduct":
        """A plain BatchMatMul in these terms."""
        if isinstance(node, cls):
            return node
        return _multiplying(node, [_Operand.whole(value) for value in node.operands[:2]])

    @property
    def is_attention(self) -> bool:
        """Whether there is a softmax and a second product."""
        return len(self.inputs) > 2

    @property
    def macs(self) -> int:
        """Those of both products."""
        a, b, *_, y = (view.shape for view in self.views)
        return math.prod(a) * b[-1] + self.is_attention * math.prod(y) * b[-1]


class _Operand(NamedTuple):
    """A tensor as ``scale`` times a view of ``value``, which spares making those ``bypassed``."""

    value: Value
    view: Strided
    scale: float = 1.0
    bypassed: tuple[Value, ...] = ()

    @classmethod
    def whole(cls, value: Value) -> "_Operand":
        return cls(value, Strided.dense(value.shape))


def _multiplying(node: Node, operands: Sequence[_Operand]) -> MatrixProduct:
    op, views = node.op, []
    assert isinstance(op, BatchMatMul)
    for operand, swapped in zip(operands, (op.transpose_x, op.transpose_y), strict=True):
        view = operand.view.broadcast((*node.y.shape[:-2], *operand.view.shape[-2:]))
        *batch, rows, columns = range(len(view.shape))
        views.append(view.transposed((*batch, columns, rows)) if swapped else view)
    return MatrixProduct(
        op,
        tuple(operand.value for operand in operands),
        node.outputs,
        node.layers,
        activation=node.activation,
        slope=node.slope,
        post_op=node.post_op,
        views=(*views, Strided.dense(node.y.shape)),
        scale=math.prod(operand.scale for operand in operands),
    )


def fuse_matrix_products(plan: Plan, has_kernel: Callable[[Node], bool]) -> Plan:
    """The plan with a ``MatrixProduct`` for each BatchMatMul that has a kernel as one."""
    if not any(isinstance(node.op, BatchMatMul) for node in plan.nodes):
        return plan
    fuser = _Fuser(plan)
    products: dict[Node, MatrixProduct] = {}
    spared = fuser.spared
    for node in reversed(plan.nodes):
        if _is_product(node) and node.y not in spared:
            for product, bypassed in filter(None, (fuser.attention(node), fuser.product(node))):
                if has_kernel(product):
                    products[node] = product
                    spared |= dict.fromkeys(bypassed, node)
                    break
    # A Splitter may stay for one piece while products read through the others. Its input stays too.
    made = {value for product in products.values() for value in product.outputs}
    read: set[Value] = set()
    dropped = set()
    for node in reversed(plan.nodes):
        if node not in products and all(y in spared and y not in read for y in node.outputs):
            dropped.add(node)
        else:
            read |= {value.storage for value in products.get(node, node).operands} - made
    for node in filter(dropped.__contains__, plan.nodes):
        heir = spared[node.y]
        products[heir] = replace(products[heir], layers=products[heir].layers + node.layers)
    return replace(plan, nodes=[products.get(x, x) for x in plan.nodes if x not in dropped])


def _is_product(node: Node) -> bool:
    filled = all(value.info.size for value in node.operands)
    return isinstance(node.op, BatchMatMul) and node.op.is_plain and filled


def _scaled_input(node: Node) -> tuple[Value, float] | None:
    """The input and the factor, if the node only multiplies by one number."""
    if not isinstance(node.op, ElementwiseBinary) or node.has_epilogue:
        return None
    x = node.operand(1) if node.x.is_constant else node.x
    if x.shape != node.y.shape or not x.shape or not x.info.dtype == node.y.info.dtype == FLOAT32:
        return None
    affine = as_scale_and_shift(node, x)
    if not affine or affine.shift.any() or (affine.scale != affine.scale[0]).any():
        return None
    return x, float(affine.scale[0])


_Fused = tuple[MatrixProduct, tuple[Value, ...]]  # and the tensors that it spares


class _Fuser:
    def __init__(self, plan: Plan) -> None:
        self.spared: dict[Value, Node] = {}  # each with the product that reads through it
        private = {value for value, count in plan.readers.items() if count == 1}
        self._makers = {y: node for node in plan.nodes for y in node.outputs if y in private}
        self._readers = {
            x.storage: node for node in plan.nodes for x in node.operands if x.storage in private
        }

    def product(self, node: Node) -> _Fused:
        return self._written_in_place(*self._reading(node))

    def attention(self, node: Node) -> _Fused | None:
        """If the node multiplies a softmax of another product, which may be scaled and masked."""
        softmax, op = self._makers.get(node.x), node.op
        assert isinstance(op, BatchMatMul)
        if not softmax or not isinstance(softmax.op, Softmax) or op.transpose_x:
            return None
        if softmax.op.axis not in (-1, node.x.info.rank - 1) or node.has_epilogue:
            return None
        scores, masks = self._operand(softmax.x), []
        adder = self._makers.get(softmax.x)
        if adder and adder.op == ElementwiseBinary(Binary.ADD) and not adder.has_epilogue:
            terms = sorted(adder.operands, key=lambda term: not self._first_product(term))
            scores, masks = self._operand(terms[0]), terms[1:]
            scores = scores._replace(bypassed=(*scores.bypassed, adder.y))
        first = self._makers.get(scores.value)
        if not first or not _is_product(first) or first.has_epilogue:
            return None
        shape = (*node.y.shape[:-1], node.x.shape[-1])
        in_order = scores.view.broadcast(shape) == Strided.dense(shape).broadcast(shape)
        if not in_order or not first.y.shape == scores.view.shape == shape:
            return None
        if (masks and softmax.op.beta != 1) or not same_type(first.y, node.x):
            return None
        inner, for_inner = self._reading(first)
        values = self._operand(node.operand(1), scaled=False)
        outer = _multiplying(node, [_Operand.whole(node.x), values])
        mask_views = (Strided.dense(mask.shape).broadcast(shape) for mask in masks)
        fused = replace(
            outer,
            inputs=(*inner.inputs, values.value, *masks),
            views=(*inner.views[:2], outer.views[1], *mask_views, outer.views[2]),
            scale=inner.scale * scores.scale * softmax.op.beta,
        )
        bypassed = *for_inner, first.y, *scores.bypassed, softmax.y, *values.bypassed
        return self._written_in_place(fused, bypassed)

    def _first_product(self, scores: Value) -> bool:
        maker = self._makers.get(self._operand(scores).value)
        return maker is not None and _is_product(maker)

    def _reading(self, node: Node) -> _Fused:
        a, b = operands = [self._operand(value) for value in node.operands[:2]]
        return _multiplying(node, operands), a.bypassed + b.bypassed

    def _operand(self, value: Value, *, scaled: bool = True) -> _Operand:
        """The value as a view of the earliest tensor that it is one of."""
        maker = self._makers.get(value.storage)
        if maker is None:
            return _Operand.whole(value)
        x, factor = (scaled and _scaled_input(maker)) or (maker.x, None)
        if factor is None and not isinstance(maker.op, Reordering | Slicing | Splitter):
            return _Operand.whole(value)
        for source in (self._operand(x, scaled=scaled), _Operand.whole(x)):
            view = _moved(source.view, maker, value.storage).reshaped(value.shape)
            if view and same_type(x, value):
                scale = source.scale * (1 if factor is None else factor)
                return _Operand(source.value, view, scale, (*source.bypassed, value.storage))
        return _Operand.whole(value)

    def _written_in_place(self, product: MatrixProduct, bypassed: tuple[Value, ...]) -> _Fused:
        """It writes its result where a Transpose that follows would put it."""
        mover = self._readers.get(product.y)
        if not mover or not isinstance(mover.op, Reordering) or not same_type(mover.x, mover.y):
            return product, bypassed
        target = Strided.dense(mover.y.shape).transposed(inverse_order(mover.op.order))
        view = target.reshaped(product.y.shape)
        if not view or product.has_epilogue or mover.y in self.spared:
            return product, bypassed
        moved = replace(product, outputs=mover.outputs, views=(*product.views[:-1], view))
        return moved, (*bypassed, mover.y)


def _moved(view: Strided, node: Node, output: Value) -> Strided:
    """The view of a node's output, given that of its input."""
    op = node.op
    if isinstance(op, Reordering):
        return view.transposed(op.order)
    if isinstance(op, Slicing):
        return view.sliced([part for part in op.subscript(view.shape) if part is not None])
    if isinstance(op, Splitter):
        index = node.outputs.index(output)
        start, parts = sum(op.sizes[:index]), [slice(None)] * len(view.shape)
        parts[op.axis] = slice(start, start + op.sizes[index])
        return view.sliced(parts)
    return view
