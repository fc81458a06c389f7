"""A plan's nodes in order, with the transfers that carry tensors to where they are needed."""

from collections.abc import Mapping
from typing import NamedTuple

from atrous.engine.opencl import lowering
from atrous.engine.opencl.device import Limits
from atrous.engine.opencl.launches import Launch
from atrous.engine.planner import Node, Plan, Value
from atrous.engine.program import Step, StepKind
from atrous.schema.errors import ModelError
from atrous.schema.graph import LayerId
from atrous.schema.network import Network


class Task(NamedTuple):
    """A step, which either transfers ``value``, or computes ``node`` with or without launches."""

    step: Step
    about: LayerId  # the layer that messages name
    node: Node | None = None
    launches: tuple[Launch, ...] = ()
    value: Value | None = None

    @property
    def on_device(self) -> list[Value]:
        """The storages that it touches there, constants among them."""
        arguments = (each for launch in self.launches for each in launch.arguments)
        return [each.storage for each in (*arguments, self.value) if isinstance(each, Value)]


def schedule(
    network: Network, plan: Plan, limits: Limits, methods: Mapping[LayerId, str]
) -> list[Task]:
    scheduler = _Scheduler(network, plan)
    for node in plan.nodes:
        method = _forced_method(network, node, limits, methods)
        if lowering.refusal(node):
            scheduler.add_on_host(node)
        else:
            scheduler.add_on_device(node, *lowering.lower(node, method, limits))
    for value in plan.outputs:
        scheduler.download(value.storage, "download")
    return scheduler.tasks


def _forced_method(
    network: Network, node: Node, limits: Limits, methods: Mapping[LayerId, str]
) -> str:
    method = methods.get(node.layers[0], "") if node.layers else ""
    if method and method not in (allowed := lowering.choose(node, limits).alternatives):
        raise ModelError(
            f"{network.label(node.layers[0])}: opencl has no method '{method}' for it: "
            f"choose from {', '.join(allowed)}"
        )
    return method


class _Scheduler:
    def __init__(self, network: Network, plan: Plan) -> None:
        self.tasks: list[Task] = []
        self._inputs = set(plan.inputs)
        self._on_host, self._on_device = set(plan.inputs), set[Value]()
        layers = (layer.id for layer in network.input_layers)
        self._makers = dict(zip(plan.inputs, layers, strict=True))

    def add_on_device(self, node: Node, name: str, launches: list[Launch]) -> None:
        for value in node.operands:
            self._upload(value.storage)
        kind = StepKind.KERNEL if node.layers else StepKind.CONVERSION
        self._add(node, Step(node.layers, name, kind), tuple(launches))
        self._on_device.update(node.outputs)

    def add_on_host(self, node: Node) -> None:
        for value in node.operands:
            self.download(value.storage, f"download for {node.op.type_name}")
        self._add(node, Step(node.layers, "NumPy", StepKind.NUMPY), ())
        self._on_host.update(node.outputs)

    def download(self, value: Value, name: str) -> None:
        if not value.is_constant and value not in self._on_host:
            self._transfer(value, Step((), name, StepKind.DOWNLOAD))
            self._on_host.add(value)

    def _upload(self, value: Value) -> None:
        if not value.is_constant and value not in self._on_device:
            name = "upload" if value in self._inputs else "upload after NumPy"
            self._transfer(value, Step((), name, StepKind.UPLOAD))
            self._on_device.add(value)

    def _transfer(self, value: Value, step: Step) -> None:
        self.tasks.append(Task(step, self._makers[value], value=value))

    def _add(self, node: Node, step: Step, launches: tuple[Launch, ...]) -> None:
        about = node.layers[0] if node.layers else self._makers[node.x.storage]
        self._makers.update(dict.fromkeys(node.outputs, about))
        self.tasks.append(Task(step, about, node, launches))
