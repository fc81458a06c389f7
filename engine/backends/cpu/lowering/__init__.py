"""From a plan's nodes to kernel calls. It is plain Python and NumPy, so it compiles nothing."""

from collections.abc import Sequence

from atrous.engine.backends.cpu.kernels.target import DOT
from atrous.engine.backends.cpu.lowering import blending, chains
from atrous.engine.backends.cpu.lowering.codes import is_byte
from atrous.engine.backends.cpu.lowering.images import Geometry
from atrous.engine.backends.cpu.lowering.in_place import place_parts
from atrous.engine.backends.cpu.lowering.methods import choose, lower_node
from atrous.engine.backends.cpu.lowering.widening import widened
from atrous.engine.backends.cpu.schedule import NumpyStage, Schedule
from atrous.engine.memory import live_bytes
from atrous.engine.planner import Node, Plan
from atrous.engine.planner.integers import IntegerProduct
from atrous.engine.program import Options, Step, StepKind
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.convolution import Convolution2d, TransposeConvolution2d
from atrous.schema.layers.reshaping import Reordering


def lower(network: Network, plan: Plan, options: Options) -> Schedule:
    schedule = Schedule(options.threads, options.methods, place_parts(plan))
    nodes = plan.nodes
    methods = [_method(network, node, options) for node in nodes]
    if "winograd" in methods:
        schedule.spare_bytes = _spare_bytes(network, nodes)
    index = 0
    while index < len(nodes):
        node, method = nodes[index], methods[index]
        chain, middle = _chain(schedule, plan, nodes[index : index + 3], methods[index : index + 3])
        if chain:
            steps = [_step(each, methods[index + at], ", by rows") for at, each in enumerate(chain)]
            chains.lower(schedule, chain, steps, middle)
        elif (
            method == "separable"
            and _feeds_next(plan, nodes, index)
            and blending.ends_in_planes(node, nodes[index + 1])
        ):
            chain = nodes[index : index + 2]
            schedule.begin(Step(node.layers + chain[1].layers, "separable, into NCHW"))
            blending.lower_into_planes(schedule, node, chain[1].y)
        elif method == "numpy":
            step = schedule.begin(Step(node.layers, "NumPy", StepKind.NUMPY))
            for value in (*node.operands, *node.outputs):
                if not value.is_constant:
                    schedule.address(value)
            schedule.stages.append(NumpyStage(step, node))
        else:
            schedule.begin(_step(node, method))
            lower_node(schedule, node, method)
            if not schedule.stages[-1]:  # a concatenation whose parts are all in place
                del schedule.stages[-1], schedule.steps[-1]
        index += len(chain) or 1
    return schedule


def _spare_bytes(network: Network, nodes: Sequence[Node]) -> dict[LayerId, int]:
    """What each node can take before the plan needs more than its live tensors do elsewhere."""
    live = live_bytes(network)
    ceiling = max(live.values())
    return {
        node.layers[0]: ceiling - max(map(live.__getitem__, node.layers))
        for node in nodes
        if node.layers
    }


def _method(network: Network, node: Node, options: Options) -> str:
    choice = choose(node)
    forced = options.methods.get(node.layers[0]) if node.layers else None
    if forced is None:
        return choice.method
    if forced not in choice.alternatives:
        raise ModelError(
            f"{network.label(node.layers[0])} cannot use the method '{forced}' on the CPU: "
            f"it has {', '.join(choice.alternatives)}"
        )
    return forced


def _step(node: Node, method: str, remark: str = "") -> Step:
    if isinstance(node.op, Reordering):
        return Step(node.layers, "transpose", StepKind.CONVERSION)
    if method == "widened" and (wide := widened(node)):
        return Step(node.layers, f"{choose(wide).method}, through float32")
    if isinstance(node, IntegerProduct):
        return Step(node.layers, f"gemm, {method} ({DOT.value})")
    numbers = f" 8-bit ({DOT.value})" if method == "gemm" else " 8-bit"
    return Step(node.layers, f"{method}{numbers if is_byte(node.x) else ''}{remark}")


def _chain(
    schedule: Schedule, plan: Plan, nodes: Sequence[Node], methods: Sequence[str]
) -> tuple[Sequence[Node], int]:
    """The nodes to run together by rows, if any, and the position of the depthwise one."""
    if "depthwise" not in methods[:2]:
        return (), 0
    middle = methods.index("depthwise")
    if isinstance(nodes[middle].op, TransposeConvolution2d):
        return (), 0

    def is_product(index: int) -> bool:
        return isinstance(nodes[index].op, Convolution2d) and methods[index] in ("direct", "gemm")

    if middle and not (is_product(0) and _feeds_next(plan, nodes, 0)):
        return (), 0
    projects = (
        _feeds_next(plan, nodes, middle)
        and is_product(middle + 1)
        and _is_pointwise(nodes[middle + 1])
    )
    chain = nodes[: middle + 1 + projects]
    return (chain, middle) if len(chain) > 1 and chains.pays(schedule, chain, middle) else ((), 0)


def _feeds_next(plan: Plan, nodes: Sequence[Node], index: int) -> bool:
    """Whether the next node, and nothing else, reads this one's result."""
    y = nodes[index].y
    return index + 1 < len(nodes) and nodes[index + 1].inputs[:1] == (y,) and plan.readers[y] == 1


def _is_pointwise(node: Node) -> bool:
    window = Geometry.of(node).window
    return window.kernel == window.stride == (1, 1) and window.image == window.output
