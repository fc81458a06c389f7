"""A plan's nodes in order, with the transfers that carry tensors to where they are needed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.gpu import lowering
from atrous.engine.backends.gpu.device import LINE, Limits
from atrous.engine.backends.gpu.lowering.launches import Beside, Launch
from atrous.engine.planner import Node, Plan, Value
from atrous.engine.program import Step, StepKind
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.tensors import UINT8, TensorInfo

TOO_LARGE_REMEDY = "Make the input smaller, or choose another device or the cpu backend"
_MOST_ELEMENTS = 2**31 - 2**16  # kernels index with int, and their last work-group overshoots


class Task(NamedTuple):
    """A step, which either transfers ``value``, or computes ``node`` with or without launches."""

    step: Step
    node: Node | None = None
    launches: tuple[Launch, ...] = ()
    value: Value | None = None

    @property
    def on_device(self) -> list[Value]:
        """The storages that it touches there, constants among them."""
        arguments = (each for launch in self.launches for each in launch.arguments)
        tensors = (each.value if isinstance(each, Beside) else each for each in arguments)
        return [each.storage for each in (*tensors, self.value) if isinstance(each, Value)]

    @property
    def tables(self) -> list[Value]:
        """Its tables, as tensors of bytes."""
        arguments = (each for launch in self.launches for each in launch.arguments)
        arrays = (each for each in arguments if isinstance(each, np.ndarray))
        return [Value(TensorInfo((each.nbytes,), UINT8)) for each in arrays]


def schedule(
    network: Network, plan: Plan, limits: Limits, backend: str, methods: Mapping[LayerId, str]
) -> list[Task]:
    """The tasks of one run, in order."""
    scheduler = _Scheduler(network, plan, limits)
    for node in plan.nodes:
        method = _forced_method(network, node, limits, backend, methods)
        if lowering.refusal(node, limits):
            scheduler.add_on_host(node)
        else:
            scheduler.add_on_device(node, method)
    for value in plan.outputs:
        scheduler.download(value.storage, "download")
    return scheduler.tasks


def _forced_method(
    network: Network, node: Node, limits: Limits, backend: str, methods: Mapping[LayerId, str]
) -> str:
    method = methods.get(node.layers[0], "") if node.layers else ""
    if method and method not in (allowed := lowering.choose(node, limits).alternatives):
        raise network.error(
            node.layers[0],
            f"{backend} has no method '{method}' for it: choose from {', '.join(allowed)}",
        )
    return method


def mebibytes(size: int) -> str:
    """A size in bytes, for a message."""
    return f"{size / 2**20:,.1f} MiB"


class _Scheduler:
    def __init__(self, network: Network, plan: Plan, limits: Limits) -> None:
        self._network, self._limits = network, limits
        self.tasks: list[Task] = []
        self._inputs = set(plan.inputs)
        self._on_host, self._on_device = set(plan.inputs), set[Value]()
        layers = (layer.id for layer in network.input_layers)
        self._makers = dict(zip(plan.inputs, layers, strict=True))  # for messages

    def add_on_device(self, node: Node, method: str) -> None:
        about = self._note_maker(node)
        self._require_room(about, (*node.operands, *node.outputs))
        name, launches = lowering.lower(node, method, self._limits)
        kind = StepKind.KERNEL if node.layers else StepKind.CONVERSION
        task = Task(Step(node.layers, name, kind), node, tuple(launches))
        self._require_room(about, task.on_device)  # packed weights are larger
        self._require_room(about, task.tables)
        for value in node.operands:
            self._upload(value.storage)
        self.tasks.append(task)
        self._on_device.update(node.outputs)

    def add_on_host(self, node: Node) -> None:
        for value in node.operands:
            self.download(value.storage, f"download for {node.op.type_name}")
        self._note_maker(node)
        self.tasks.append(Task(Step(node.layers, "NumPy", StepKind.NUMPY), node))
        self._on_host.update(node.outputs)

    def download(self, value: Value, name: str) -> None:
        if not value.is_constant and value not in self._on_host:
            self.tasks.append(Task(Step((), name, StepKind.DOWNLOAD), value=value))
            self._on_host.add(value)

    def _upload(self, value: Value) -> None:
        if not value.is_constant and value not in self._on_device:
            name = "upload" if value in self._inputs else "upload after NumPy"
            self.tasks.append(Task(Step((), name, StepKind.UPLOAD), value=value))
            self._on_device.add(value)

    def _note_maker(self, node: Node) -> LayerId:
        maker = node.layers[0] if node.layers else self._makers[node.x.storage]
        self._makers.update(dict.fromkeys(node.outputs, maker))
        return maker

    def _require_room(self, layer: LayerId, values: Iterable[Value]) -> None:
        largest = self._limits.largest_buffer
        for info in (value.info for value in values):
            if info.size > _MOST_ELEMENTS:
                excess = f"has more than the {_MOST_ELEMENTS:,} elements that kernels can index"
            elif info.nbytes > largest - LINE:
                excess = f"takes {mebibytes(info.nbytes)}; the device allows {mebibytes(largest)}"
            else:
                continue
            raise self._network.error(layer, f"a tensor of {info} {excess}. {TOO_LARGE_REMEDY}")
