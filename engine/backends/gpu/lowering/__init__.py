"""From the planner's nodes to launches: which have a kernel, and by which method.

Each GPU backend has the same kernels, which take the same arguments.
"""

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.lowering import convolution, layers, matrices, movement
from atrous.engine.backends.gpu.lowering.launches import Work
from atrous.engine.backends.gpu.lowering.structures import is_loadable, is_real
from atrous.engine.planner import Node
from atrous.engine.planner.nodes import same_type
from atrous.engine.program import MethodChoice
from atrous.schema.layers.blocks import SpaceToBatchNd
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.normalization import BatchNormalization, LayerNormalization
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.tensors import FLOAT16, FLOAT32, INT32, INT64, TensorInfo

NUMPY = "numpy"
_WITHOUT_KERNEL = (Binary.FLOOR_DIV, Binary.FLOOR_MOD, Unary.LOGICAL_NOT)
_WITH_TABLES = (BatchNormalization, LayerNormalization, Gather)  # made of their constants


def refusal(node: Node, limits: Limits) -> str | None:
    """Why the node has no kernel on a device."""
    op = node.op
    others = *convolution.PRODUCTS, *movement.MOVEMENTS, BatchMatMul
    if type(op) not in layers.LOWERINGS and not isinstance(op, others):
        return f"there is no kernel for {op.type_name}"
    if not all(value.info.size for value in (*node.operands, *node.outputs)):
        return "it has an empty tensor"
    return _for_types(node, limits) or _for_parameters(node) or _for_device(node, limits)


def _for_types(node: Node, limits: Limits) -> str | None:
    for info in _computed_with(node):
        if not is_real(info):
            per_axis = info.quantization and len(info.quantization.scales) > 1
            return f"its kernel does not take {'per-axis ' if per_axis else ''}{info.dtype.name}"
    if isinstance(node.op, ArgMinMax) and node.y.info.dtype not in (INT32, INT64):
        return "its kernel gives only int32 and int64 indices"
    for info in () if limits.takes_integers else (node.x.info, *_computed_with(node)):
        if info.dtype not in (FLOAT32, FLOAT16):
            return f"this backend's kernels do not take {info.dtype.name}"
    return None


def _for_parameters(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ElementwiseBinary | ElementwiseUnary) and op.operation in _WITHOUT_KERNEL:
        return f"there is no kernel for {op.operation}"
    if isinstance(op, Reducing) and not layers.are_neighbours(node.x.shape, op.axes):
        return "its axes do not lie together in memory"
    if isinstance(op, _WITH_TABLES) and _computed_weights(node):
        return f"its {'indices' if isinstance(op, Gather) else 'factors'} are computed in the run"
    if isinstance(op, LayerNormalization) and not layers.has_factors_per_line(op, node):
        return "its gamma or beta varies outside the axes that it normalizes"
    takes_slopes = isinstance(op, convolution.PRODUCTS) and not _computed_weights(node)
    if node.slope is not None and not takes_slopes:
        return "its kernel takes no PReLU"
    if (node.residual or node.post_op) and not isinstance(op, convolution.PRODUCTS):
        return "its kernel takes no second tensor"
    return None


def _for_device(node: Node, limits: Limits) -> str | None:
    if isinstance(node.op, BatchMatMul):
        return matrices.refusal(node, limits)
    if (node.residual or node.post_op) and limits.bindings < 5:
        return "a second tensor needs a fifth buffer"
    if isinstance(node.op, convolution.PRODUCTS):
        too_long = convolution.is_too_long(node, limits)
    else:
        too_long = layers.shortest_walk(node, limits) > limits.longest_walk
    return "its loops would be longer than the device's may be" if too_long else None


def _computed_weights(node: Node) -> list[TensorInfo]:
    return [value.info for value in node.inputs[1:] if value and not value.is_constant]


def _computed_with(node: Node) -> list[TensorInfo]:
    """The tensors that the kernel reads or writes as real numbers."""
    op, x, y = node.op, node.x.info, node.y.info
    if isinstance(op, (*convolution.PRODUCTS, BatchNormalization, LayerNormalization)):
        return [x, y, *_computed_weights(node)]
    if isinstance(op, Cast) and is_loadable(x):
        return [y]
    if isinstance(op, ArgMinMax):
        return [x]
    values = (node.x, node.y) if isinstance(op, Gather) else (*node.operands, *node.outputs)
    copies = isinstance(op, movement.MOVEMENTS) and not isinstance(op, Pad | SpaceToBatchNd)
    if copies and all(same_type(value, node.x) for value in values):
        return []
    return [value.info for value in values]


def choose(node: Node, limits: Limits) -> MethodChoice:
    """The method for a node, and the reason."""
    if why := refusal(node, limits):
        return MethodChoice(False, NUMPY, f"{why}, so it runs on the CPU", (NUMPY,))
    if isinstance(node.op, convolution.PRODUCTS):
        return convolution.choice(node, limits)
    name = lower(node, "", limits).name
    return MethodChoice(True, name, "it is the only kernel for this layer", (name,))


def lower(node: Node, method: str, limits: Limits) -> Work:
    """A node's launches. An empty ``method`` leaves the choice open."""
    if isinstance(node.op, convolution.PRODUCTS):
        return convolution.lower(node, method or convolution.choice(node, limits).method, limits)
    if isinstance(node.op, movement.MOVEMENTS):
        return movement.lower(node, limits)
    if isinstance(node.op, BatchMatMul):
        return matrices.lower(node, limits)
    return layers.LOWERINGS[type(node.op)](node.op, node, limits)
