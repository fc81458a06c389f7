"""Which nodes have a kernel, by which method, and their launches."""

from atrous.engine.backends.gpu.device import Limits
from atrous.engine.backends.gpu.launches import Lowering, Work
from atrous.engine.backends.opencl import convolution, layers, movement
from atrous.engine.backends.opencl.structures import is_loadable, is_real, storage
from atrous.engine.planner import Node
from atrous.engine.planner.nodes import same_type
from atrous.engine.program import MethodChoice
from atrous.schema.layers.blocks import SpaceToBatchNd
from atrous.schema.layers.conversion import Cast
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary, ElementwiseUnary, Unary
from atrous.schema.layers.joining import Pad
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.layers.reduction import ArgMinMax, Reducing
from atrous.schema.tensors import INT32, INT64, TensorInfo

NUMPY = "numpy"
_WITHOUT_KERNEL = (Binary.FLOOR_DIV, Binary.FLOOR_MOD, Unary.LOGICAL_NOT)


def refusal(node: Node) -> str | None:
    """Why the node has no kernel."""
    op = node.op
    if type(op) not in layers.LOWERINGS and not isinstance(
        op, (*convolution.PRODUCTS, *movement.MOVEMENTS)
    ):
        return f"there is no kernel for {op.type_name}"
    if isinstance(op, ElementwiseBinary | ElementwiseUnary) and op.operation in _WITHOUT_KERNEL:
        return f"there is no kernel for {op.operation}"
    if not all(value.info.size for value in (*node.operands, *node.outputs)):
        return "it has an empty tensor"
    if isinstance(op, Reducing) and not layers.are_neighbours(node.x.shape, op.axes):
        return "its axes do not lie together in memory"
    if isinstance(op, ArgMinMax) and node.y.info.dtype not in (INT32, INT64):
        return "its kernel gives only int32 and int64 indices"
    if isinstance(op, BatchNormalization) and _computed_weights(node):
        return "its statistics are computed during the run"
    takes_slopes = isinstance(op, convolution.PRODUCTS) and not _computed_weights(node)
    if node.slope is not None and not takes_slopes:
        return "its kernel takes no PReLU"
    for info in _computed_with(node):
        if not is_real(info):
            per_axis = info.quantization and len(info.quantization.scales) > 1
            return f"its kernel does not take {'per-axis ' if per_axis else ''}{info.dtype.name}"
    return None


def _computed_weights(node: Node) -> list[TensorInfo]:
    return [value.info for value in node.inputs[1:] if value and not value.is_constant]


def _computed_with(node: Node) -> list[TensorInfo]:
    """The tensors that the kernel reads or writes as real numbers."""
    op, x, y = node.op, node.x.info, node.y.info
    if isinstance(op, (*convolution.PRODUCTS, BatchNormalization)):
        return [x, y, *_computed_weights(node)]
    if isinstance(op, Cast) and is_loadable(x):
        return [y]
    if isinstance(op, ArgMinMax):
        return [x]
    values = *node.operands, *node.outputs
    copies = isinstance(op, movement.MOVEMENTS) and not isinstance(op, Pad | SpaceToBatchNd)
    if copies and all(same_type(value, node.x) for value in values):
        return []
    return [value.info for value in values]


def choose(node: Node, limits: Limits) -> MethodChoice:
    """The method for a node, and the reason."""
    if why := refusal(node):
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
    return layers.LOWERINGS[type(node.op)](node.op, node, limits)


LOWERING = Lowering("opencl", refusal, choose, lower, storage)
