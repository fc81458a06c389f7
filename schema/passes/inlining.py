"""Inlining: a control-flow layer whose course is known becomes the layers that it would run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from atrous.schema import limits
from atrous.schema.ir.dynamic_dims import bind, dynamic_dims
from atrous.schema.ir.graph import LayerId, Port, new_layer_id
from atrous.schema.ir.inference import Resolved
from atrous.schema.ir.network import Network
from atrous.schema.ir.subgraphs import Subgraph
from atrous.schema.layers.boundary import Constant, Input, Opaque, Output
from atrous.schema.layers.control import Body, ControlFlow, Interpreter, Scan
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import Identity
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.rewriter import Result, Rewriter, is_a
from atrous.schema.tensors import Array, Symbol, TensorInfo

WHY_NOT_INLINED = (
    f"its course depends on the data, or takes more than {limits.MAX_UNROLLED} iterations"
)


def has_control_flow(network: Network) -> bool:
    """Whether any layer runs a subgraph."""
    return any(isinstance(layer.op, ControlFlow) for layer in network.layers.values())


def inline(network: Network) -> Network:
    """The network with all inlined that can be; the same object if nothing can."""
    legalization = Legalization(network, "")
    legalization.apply(Inlining())
    return legalization.network


class Inlining:
    """The rule that inlines a call, a known branch or a loop of known count.

    The course must be the same for all sizes of the dynamic dimensions, unless they are ``final``.
    """

    def __init__(self, *, final: bool = False) -> None:
        self._final, self._sizes = final, OtherSizes(Network())

    def __call__(self, rw: Rewriter[Operation]) -> Result | None:
        if not is_a(rw, ControlFlow) or rw.op.course.decisions is None:
            return None
        if self._sizes.network is not rw.network:
            self._sizes = OtherSizes(rw.network)
        others = [] if self._final else self._sizes.resolved(rw.layer.id)
        if any(_steps(each.op) != _steps(rw.op) for each in others):
            return None
        inliner = _Inliner(rw, resizable=not self._final and bool(dynamic_dims(rw.network)))
        results = rw.op.execute(inliner, rw.operands)
        return list(inliner.named(results))


class OtherSizes:
    """A network at other sizes of its dynamic dimensions, which shows what follows them."""

    def __init__(self, network: Network) -> None:
        self.network = network

    @cached_property
    def _networks(self) -> list[Network]:
        sizes = dynamic_dims(self.network)
        groups = dict.fromkeys([*((name,) for name in list(sizes)[:6]), tuple(sizes)])
        trials = (
            {name: sizes[name] * factor + step for name in names}
            for names in filter(None, groups)
            for factor, step in ((1, 1), (2, 0), (1, 256), (0, 1))
        )
        return [bind(self.network, trial) for trial in trials]

    def resolved(self, layer: LayerId) -> list[Resolved]:
        """The layer at each of the sizes at which it is valid."""
        return list(filter(None, (network.resolved(layer) for network in self._networks)))

    def body_inputs(self, layer: LayerId) -> list[TensorInfo]:
        """What a layer's subgraphs are given, with symbols and no values where those vary."""
        layers = [self.network.analysis.resolved[layer], *self.resolved(layer)]
        op = layers[0].op
        assert isinstance(op, ControlFlow)
        names: dict[tuple[int, ...], str] = {}

        def size(sizes: tuple[int, ...]) -> int:
            if len(set(sizes)) == 1:
                return int(sizes[0])
            return Symbol(names.setdefault(sizes, f"size{len(names)}"), sizes[0])

        found = []
        for seen in zip(*(op.body_inputs(each.inputs) for each in layers), strict=True):
            first, values = seen[0], [each.value for each in seen]
            shapes = (each.shape for each in seen if each.rank == first.rank)
            info = first.with_shape(tuple(map(size, zip(*shapes, strict=True))))
            is_fixed = all(each is first.value for each in values) or (
                len({each.tobytes() if each is not None else None for each in values}) == 1
            )
            found.append(replace(info, value=first.value) if is_fixed else info)
        return found


def _steps(op: Operation) -> object:
    assert isinstance(op, ControlFlow)
    return op.length if isinstance(op, Scan) else op.course.decisions


class _Inliner(Interpreter[Port]):
    """Copies subgraphs into the network, taking the decisions that inference found."""

    def __init__(self, rw: Rewriter[ControlFlow], *, resizable: bool) -> None:
        self._rw, self._builder, self._resizable = rw, rw.builder, resizable
        self._decisions = iter(rw.op.course.decisions or ())
        self._calls = 0
        self._constants: dict[LayerId, LayerId] = {}  # all iterations share the weights

    def call(self, body: Body, inputs: Sequence[Port], carried: int = 0) -> list[Port]:
        assert isinstance(body, Subgraph)
        rw, infos = self._rw, list(filter(None, map(self._builder.info, inputs)))
        computed = [
            slot
            for slot, port in enumerate(inputs)
            if self._resizable and not isinstance(self._builder[port.layer].op, Constant)
        ]
        varying = {*range(carried), *computed}
        network, slots = body.instance(infos, varying, resizable=self._resizable)
        ports = {
            layer.port(): inputs[at] for layer, at in zip(network.input_layers, slots, strict=True)
        }
        self._calls += 1
        stem = rw.layer.name or rw.op.type_name
        stem += f"/{self._calls}" if carried else ""
        for layer in network.order:
            if isinstance(layer.op, Opaque):
                rw.refuse(f"in subgraph '{body.name}', {layer.op.explanation}")
            if isinstance(layer.op, Input | Output):
                continue
            copied = self._constants.get(layer.id)
            if copied is None:
                copy = replace(
                    layer,
                    id=(copied := new_layer_id()),
                    name=f"{stem}/{layer.name or layer.op.type_name}",
                    inputs=tuple(port and ports[port] for port in layer.inputs),
                    outputs=tuple(replace(each, name="") for each in layer.outputs),
                    origin=None,
                )
                rw.added.append(self._builder.put(copy, before=rw.layer.id).id)
                if isinstance(layer.op, Constant) and layer.op.value.size > 64:
                    self._constants[layer.id] = copied
            ports.update((port, Port(copied, port.output)) for port in layer.ports)
        return [ports[port] for layer in network.output_layers if (port := layer.inputs[0])]

    def holds(self, condition: Port) -> bool:
        return next(self._decisions)

    def is_within(self, index: int, count: Port) -> bool:
        return next(self._decisions)

    def constant(self, value: Array) -> Port:
        return self._rw.constant(value)

    def apply(self, op: Operation, *inputs: Port) -> Port:
        return self._rw.add(op, *inputs)

    def named(self, results: Sequence[Port]) -> Iterator[Port]:
        """The results, each as a tensor of its own with the name of the output that it replaces."""
        rw = self._rw
        for port, tensor, info in zip(results, rw.layer.outputs, rw.outputs, strict=True):
            layer = self._builder[port.layer]
            is_own = layer.id in rw.added and not layer.outputs[port.output].name
            if not is_own or isinstance(layer.op, Constant):
                layer = self._builder[rw.add(Identity(), port, like=info).layer]
                port = layer.port()
            outputs = list(layer.outputs)
            outputs[port.output] = replace(outputs[port.output], name=tensor.name)
            self._builder.update(layer.id, outputs=tuple(outputs))
            yield port
