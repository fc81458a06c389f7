"""Which kernels run a node, and why. The choice depends on shapes and the CPU alone."""

import math
from collections.abc import Callable
from typing import NamedTuple

from atrous.engine.backends.cpu.lowering import (
    attention,
    blending,
    bytewise,
    dense,
    depthwise,
    detection,
    elementwise,
    epilogue,
    indexing,
    integers,
    matmul,
    movement,
    normalization,
    recurrent,
    reductions,
    rows,
    scalars,
    volumes,
    weights,
    widening,
    winograd,
)
from atrous.engine.backends.cpu.lowering.codes import is_byte
from atrous.engine.backends.cpu.lowering.images import Geometry
from atrous.engine.backends.cpu.schedule import Schedule
from atrous.engine.planner import Node
from atrous.engine.planner.integers import ComputedQuantize, IntegerProduct
from atrous.engine.program import MethodChoice
from atrous.schema.layers.convolution import DepthwiseConvolution2d, TransposeConvolution2d
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.reduction import Reducing
from atrous.schema.layers.reshaping import Identity

_MOST_PHASES = 256  # of a transposed convolution, each of which is a product of its own
_WINOGRAD_MARGIN = 0.85  # the estimates are rough, and it rounds worse


class Family(NamedTuple):
    """A method, with the layers that it can run and their lowering."""

    method: str
    operations: tuple[type, ...]
    supports: Callable[[Node], bool]
    lower: Callable[[Schedule, Node], None]


_EPILOGUE = Family("element-wise", (), epilogue.supports, epilogue.lower)
_ATTENTION = Family("attention", (), attention.supports, attention.lower)
_INTEGERS = Family("dynamic 8-bit", (), integers.supports, integers.lower)
_FAMILIES = [  # the first that supports a node runs it
    Family("look-up", (Identity,), lambda node: bool(node.table), bytewise.look_up),
    Family("element-wise", elementwise.OPERATIONS, elementwise.supports, elementwise.lower),
    Family("element-wise", scalars.OPERATIONS, scalars.supports, scalars.lower),
    Family("indexing", indexing.OPERATIONS, indexing.supports, indexing.lower),
    Family("reduction", (Reducing,), reductions.supports, reductions.lower),
    Family("copy", movement.OPERATIONS, movement.supports, movement.lower),
    Family("separable", blending.OPERATIONS, blending.supports, blending.lower),
    Family("row-wise", rows.OPERATIONS, rows.supports, rows.lower),
    Family("gemm", (BatchMatMul,), matmul.supports, matmul.lower),
    Family("row-wise", normalization.OPERATIONS, normalization.supports, normalization.lower),
    Family("recurrent", recurrent.OPERATIONS, recurrent.supports, recurrent.lower),
    Family("direct", volumes.OPERATIONS, volumes.supports, volumes.lower),
    Family("suppression", (DetectionPostProcess,), detection.supports, detection.lower),
]


def _family(node: Node) -> Family | None:
    if isinstance(node, IntegerProduct | ComputedQuantize):
        return _INTEGERS
    if epilogue.supports(node):
        return _EPILOGUE
    if attention.is_attention(node):
        return _ATTENTION
    fitting = [each for each in _FAMILIES if isinstance(node.op, each.operations)]
    return next(
        (each for each in fitting[:-1] if each.supports(node)), next(reversed(fitting), None)
    )


def has_kernel(node: Node) -> bool:
    return has_own_kernel(node) or bool((wide := widening.widened(node)) and has_own_kernel(wide))


def has_own_kernel(node: Node) -> bool:
    """Whether a kernel takes the node's tensors as they are stored."""
    if not all(value.info.size for value in (*node.operands, *node.outputs)):
        return False
    if family := _family(node):
        return family.supports(node)
    if not isinstance(node.op, weights.OPERATIONS):
        return False
    op = node.op
    is_transposed = isinstance(op, TransposeConvolution2d)
    if node.residual and (
        is_transposed or isinstance(op, DepthwiseConvolution2d) or getattr(op, "groups", 1) > 1
    ):
        return False
    if isinstance(op, TransposeConvolution2d) and math.prod(op.stride) > _MOST_PHASES:
        return False
    if node.activation and elementwise.formula_of(node.activation) is None:
        return False
    return weights.has_usable_types(node)


def choose(node: Node) -> MethodChoice:
    if not has_own_kernel(node):
        if has_kernel(node):
            reason = "its types have no kernel, so they are converted to float32 and back"
            return MethodChoice(True, "widened", reason, ("widened",))
        known = isinstance(node.op, weights.OPERATIONS) or _family(node)
        what = "these types, parameters or run-time weights" if known else "this layer type"
        return MethodChoice(False, "numpy", f"there is no tuned kernel for {what}", ("numpy",))
    if family := _family(node):
        return MethodChoice(True, family.method, "the one kernel for this layer", (family.method,))
    if depthwise.supports(node):
        return MethodChoice(True, "depthwise", "each channel has its own filter", ("depthwise",))
    if is_byte(node.x):
        return MethodChoice(True, "gemm", "8-bit inputs are packed for dot products", ("gemm",))
    geometry = Geometry.of(node)
    if geometry.window.kernel == (1, 1):
        return MethodChoice(True, "gemm", "a 1×1 kernel is a matrix product", ("direct", "gemm"))
    if not winograd.is_possible(node):
        reason = "it needs no copy of the input; Winograd takes only plain 3×3 kernels of stride 1"
        return MethodChoice(True, "direct", reason, ("direct", "gemm"))
    shape = geometry.pixels, geometry.outputs, 9 * geometry.inputs
    direct = dense.best_tile(*shape).cycles(*shape) * dense.share_of_taps(geometry.window)
    share = winograd.cycles(geometry) / direct
    reason = f"Winograd is estimated to take {share:.0%} of the direct method's time"
    method = "winograd" if share < _WINOGRAD_MARGIN else "direct"
    return MethodChoice(True, method, reason, ("direct", "gemm", "winograd"))


def lower_node(schedule: Schedule, node: Node, method: str) -> None:
    if method == "widened":
        widening.lower(schedule, node, lambda wide: lower_node(schedule, wide, choose(wide).method))
    elif family := _family(node):
        family.lower(schedule, node)
    elif isinstance(node.op, TransposeConvolution2d) and method != "depthwise":
        dense.lower_transposed(schedule, node)
    else:
        by_method = {"depthwise": depthwise.lower, "winograd": winograd.lower}
        by_method.get(method, dense.lower)(schedule, node)
