"""The builder: a mutable network, with which importers, edits and passes make a new one."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Port, Tensor, Use, execution_order
from atrous.schema.ir.inference import Outcome, Problem, Resolved, infer_in_graph
from atrous.schema.ir.network import Lineage, Network, Source
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.operation import Operation
from atrous.schema.tensors import FLOAT32, Dimensions, DType, Quantization, TensorInfo


class Builder:
    """A network under construction, which infers its tensors as they are asked for.

    Each change costs time in proportion to itself, so a rewrite of every layer stays linear.
    """

    def __init__(self, base: Network | None = None) -> None:
        self.source: Source | None = base.source if base else None
        self._lineage = base.lineage if base else Lineage()
        self._outcomes: dict[LayerId, Outcome] = {}
        self.layers: dict[LayerId, Layer] = {}
        self._uses: defaultdict[Port, dict[Use, None]] = defaultdict(dict)
        # New layers that stand just before an older one, not at the end.
        self._placed_before: dict[LayerId, LayerId] = {}
        for layer in base.layers.values() if base else ():
            self.put(layer)

    def __getitem__(self, layer_id: LayerId) -> Layer:
        return self.layers[layer_id]

    def readers(self, port: Port) -> list[Use]:
        """The input slots that read a tensor."""
        return list(self._uses.get(port, ()))

    def info(self, port: Port | None) -> TensorInfo | None:
        """The derived tensor; None if unconnected, or behind a broken or opaque layer."""
        if port is None or port.layer not in self.layers:
            return None
        self._outcome(port.layer)
        return self._known(port)

    def resolved(self, layer_id: LayerId) -> Resolved | None:
        """The layer with all its sizes known; None if it is broken or opaque, or behind such."""
        return self._outcome(layer_id).resolved

    def problem(self, layer_id: LayerId) -> Problem | None:
        """What inference finds wrong with the layer itself."""
        return self._outcome(layer_id).problem

    def put(self, layer: Layer, *, before: LayerId | None = None) -> Layer:
        """Add a layer, or replace the one with its identity."""
        if layer.id in self.layers:
            self._unlink(self.layers[layer.id])
        elif len(self.layers) >= limits.MAX_LAYERS:
            raise ModelError(f"the network has more than the limit of {limits.MAX_LAYERS} layers")
        elif before is not None:
            self._placed_before[layer.id] = self._placed_before.get(before, before)
        self._forget(layer)
        self.layers[layer.id] = layer
        for port, use in layer.reads:
            self._uses[port][use] = None
        return layer

    def add(
        self,
        op: Operation,
        *inputs: Port | None,
        name: str = "",
        tensor: Tensor | None = None,
        origin: Any = None,
        before: LayerId | None = None,
    ) -> Port:
        """Add a layer that has one output, and return that output."""
        layer = Layer(name, op, inputs, (tensor or Tensor(),), origin)
        return self.put(layer, before=before).port()

    def constant(
        self,
        value: ArrayLike,
        quantization: Quantization | None = None,
        *,
        name: str = "",
        before: LayerId | None = None,
    ) -> Port:
        array = np.asarray(value)
        tensor = Tensor(name, array.dtype, quantization)
        return self.add(Constant(array), name=name, tensor=tensor, before=before)

    def input(
        self,
        shape: Dimensions,
        dtype: DType = FLOAT32,
        quantization: Quantization | None = None,
        *,
        name: str = "",
    ) -> Port:
        op = Input(shape, self._free_binding_id(Input))
        return self.add(op, name=name, tensor=Tensor(name, dtype, quantization))

    def output(self, port: Port, *, name: str = "") -> Layer:
        return self.put(Layer(name, Output(self._free_binding_id(Output)), (port,), ()))

    def update(self, layer_id: LayerId, **changes: Any) -> Layer:
        """Change fields of a layer, which keeps its identity."""
        return self.put(replace(self.layers[layer_id], **changes))

    def connect(self, use: Use, port: Port | None) -> None:
        """Make an input slot read this tensor."""
        inputs = list(self.layers[use.layer].inputs)
        inputs += [None] * (use.slot + 1 - len(inputs))
        inputs[use.slot] = port
        self.update(use.layer, inputs=tuple(inputs))

    def redirect(self, old: Port, new: Port | None) -> None:
        """Make the readers of ``old`` read ``new``, except the layer that produces ``new``."""
        for use in self.readers(old):
            if new is None or use.layer != new.layer:
                self.connect(use, new)

    def remove(self, layer_id: LayerId) -> None:
        """Remove a layer; whatever still reads it becomes unconnected."""
        for port in self.layers[layer_id].ports:
            self.redirect(port, None)
        self._unlink(self.layers.pop(layer_id))
        self._outcomes.pop(layer_id, None)

    def prune(self, ports: Iterable[Port | None]) -> None:
        """Remove the producers of these tensors if nothing reads them, and so on upstream."""
        pending = list(ports)
        while pending:
            port = pending.pop()
            layer = self.layers.get(port.layer) if port else None
            if layer is None or isinstance(layer.op, Input):
                continue
            if not any(self._uses.get(output) for output in layer.ports):
                self.remove(layer.id)
                pending += layer.inputs

    def finish(self) -> Network:
        """The network as built so far."""
        ahead: defaultdict[LayerId, dict[LayerId, Layer]] = defaultdict(dict)
        anchored, stored = [], dict[LayerId, Layer]()
        for layer in self.layers.values():
            anchor = self._placed_before.get(layer.id)
            if anchor is not None and anchor in self.layers:
                ahead[anchor][layer.id] = layer
            else:
                anchored.append(layer)
        for layer in anchored:
            if layer.id in ahead:
                stored.update(ahead[layer.id])
            stored[layer.id] = layer
        return Network(stored, self.source, self._lineage)

    def _outcome(self, layer_id: LayerId) -> Outcome:
        if layer_id not in self._outcomes:
            for layer in execution_order(self.layers, [self[layer_id]], self._outcomes):
                given = tuple(map(self._known, layer.inputs))
                self._outcomes[layer.id] = infer_in_graph(layer, given, self.layers, self._outcomes)
        return self._outcomes[layer_id]

    def _known(self, port: Port | None) -> TensorInfo | None:
        outcome = self._outcomes.get(port.layer) if port else None
        outputs = outcome.outputs if outcome else ()
        return outputs[port.output] if port and port.output < len(outputs) else None

    def _forget(self, changed: Layer) -> None:
        """Drop what was inferred for a layer, and for those that depend on it."""
        if not self._outcomes:
            return
        self._outcomes.pop(changed.id, None)
        pending = [*changed.ports, *self.layers.get(changed.id, changed).ports]
        while pending:
            for use in self._uses.get(pending.pop(), ()):
                if self._outcomes.pop(use.layer, None):
                    pending += self[use.layer].ports

    def _unlink(self, layer: Layer) -> None:
        for port, use in layer.reads:
            del self._uses[port][use]

    def _free_binding_id(self, kind: type[Input] | type[Output]) -> int:
        ops = (layer.op for layer in self.layers.values())
        return 1 + max((op.binding_id for op in ops if isinstance(op, kind)), default=-1)
