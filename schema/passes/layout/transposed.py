"""The transposed forms of a network's tensors, made as a change of layout needs them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    Names,
    has_dynamic_dims,
    same_type,
)
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.conversion import Conversion
from atrous.schema.layers.geometry import NCHW_TO_NHWC, NHWC_TO_NCHW
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.permutation import Order, chained, moves_channels, permuted
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Reshaping, Transpose, inverse_order

_MOST_CONVERSIONS = 4
_SUFFIXES: dict[Order, str] = {NHWC_TO_NCHW: "nchw", NCHW_TO_NHWC: "nhwc"}


class Transposed(NamedTuple):
    """The tensor at ``port`` is the original one, transposed by ``order`` unless that is empty."""

    port: Port
    order: Order = ()


class TransposedTensors:
    """Makes each order of each tensor at most once, and never by transposing a transposition."""

    def __init__(self, network: Network, builder: Builder, *, reshapes: bool) -> None:
        self._network, self._builder = network, builder
        self._names = Names(network.order)
        self._may_reshape = reshapes and not has_dynamic_dims(network, first_axis=1)
        self.moved: dict[Port, Transposed] = {}  # the tensors that are written in another form
        self._roots: dict[Port, Transposed] = {}  # of the transpositions that stay
        self._made: dict[tuple[Port, Order], Port] = {}
        self._widened: dict[tuple[Port, Order], Port] = {}

    def current(self, port: Port) -> Transposed:
        """The form in which a tensor's producer now writes it."""
        return self.moved.get(port) or Transposed(port)

    def root(self, port: Port) -> Transposed:
        """The current form of a tensor, looking through a transposition that produces it."""
        return self._roots.get(port) or self.current(port)

    def keep_transposition(self, port: Port, root: Transposed) -> None:
        """Note that a Transpose of ``root``, which stays, writes this tensor."""
        self._roots[port] = root
        self._made.setdefault((root.port, inverse_order(root.order)), port)

    def get(self, port: Port, order: Order, reader: LayerId) -> Port:
        """The original tensor, transposed by ``order``; one of lower rank is broadcast first."""
        current, info = self.current(port), self._network.info(port)
        if order and info and info.rank < len(order):
            return (
                self._widen(port, order, reader) if info.size != 1 else self.get(port, (), reader)
            )
        if current.order == order:
            return current.port
        root = self.root(port)
        missing = chained(inverse_order(root.order), order)
        if not missing:
            return root.port
        if (root.port, missing) not in self._made:
            self._made[root.port, missing] = self._make(port, order, root.port, missing, reader)
        return self._made[root.port, missing]

    def is_one_pixel(self, port: Port, order: Order) -> bool:
        """Whether this move of the channels leaves the elements where they are."""
        info = self._network.info(port)
        if not (info and self._may_reshape and moves_channels(order)):
            return False
        if info.quantization and info.quantization.axis is not None:
            return False
        channels = info.shape[-1] if order[1] == info.rank - 1 else info.shape[1]
        return info.size == info.shape[0] * channels > 0

    def add(self, op: Operation, *inputs: Port, suffix: str, reader: LayerId) -> Port:
        """A new layer before ``reader``, named after its first input's producer."""
        producer = self._builder[inputs[0].layer]
        name = self._names.fresh(f"{producer.name or producer.op.type_name}_{suffix}")
        return self._builder.add(op, *inputs, name=name, tensor=Tensor(name), before=reader)

    def renamed(self, tensor: Tensor, order: Order) -> Tensor:
        """The tensor under a new name that tells its order."""
        name = self._names.fresh(f"{tensor.name}_{_suffix(order)}") if tensor.name else ""
        return replace(tensor, name=name)

    def _make(self, port: Port, order: Order, root: Port, missing: Order, reader: LayerId) -> Port:
        if self._is_constant(root):
            return self._transpose_constant(root, missing, reader)
        info = self._network.info(port)
        shape = permuted(info.shape, order) if info else ()
        # The way from the root may also take in a Transpose of the network's own.
        long_axes = [missing[at] for at, size in enumerate(shape) if size != 1 or at == 0]
        stays = long_axes == sorted(long_axes)
        if not (info and stays and self.is_one_pixel(port, order or self.root(port).order)):
            return self.add(Transpose(missing), root, suffix=_suffix(missing), reader=reader)
        producer = self._builder[root.layer]
        source = producer.input(0) if isinstance(producer.op, Reshaping) else None
        if source and (given := self._network.info(source)) and same_type(given, info):
            if permuted(given.shape, self.current(source).order) == shape:
                return source
            root = source  # one Reshape does the work of both
        flat = Reshape((-1, *map(int, shape[1:])))
        return self.add(flat, root, suffix=_suffix(missing), reader=reader)

    def _widen(self, port: Port, order: Order, reader: LayerId) -> Port:
        if (port, order) not in self._widened:
            plain, info = self.get(port, (), reader), self._network.info(port)
            assert info
            if self._is_constant(plain):
                wide = self._transpose_constant(plain, order, reader)
            else:
                added = len(order) - info.rank
                kept = [axis for axis in order if axis >= added]
                if kept != sorted(kept):
                    op = Transpose(tuple(axis - added for axis in kept))
                    plain = self.add(op, plain, suffix="transposed", reader=reader)
                ones = tuple(place for place, axis in enumerate(order) if axis < added)
                wide = self.add(ExpandDims(ones), plain, suffix=_suffix(order), reader=reader)
            self._widened[port, order] = wide
        return self._widened[port, order]

    def _is_constant(self, port: Port | None) -> bool:
        """Whether it is a constant, perhaps compressed and widened by conversions."""
        for _ in range(_MOST_CONVERSIONS + 1):
            layer = self._builder.layers.get(port.layer) if port else None
            if not (layer and isinstance(layer.op, Conversion)):
                return layer is not None and isinstance(layer.op, Constant)
            port = layer.input(0)
        return False

    def _transpose_constant(self, port: Port, order: Order, reader: LayerId) -> Port:
        """A transposed copy of the stored values, behind copies of their conversions."""
        layer, info = self._builder[port.layer], self._builder.info(port)
        assert info
        added, scales = len(order) - info.rank, layer.outputs[0].quantization
        if scales and scales.axis is not None:
            scales = replace(scales, axis=scales.axis + added).transposed(order)
        tensor = replace(layer.outputs[0], quantization=scales, stale_shape=None)
        op, inputs = (
            layer.op,
            [self._transpose_constant(x, order, reader) for x in layer.inputs if x],
        )
        if isinstance(op, Constant):
            wide = op.value.reshape((1,) * added + op.value.shape)
            op = replace(op, value=np.ascontiguousarray(wide.transpose(order)))
        return self._builder.add(op, *inputs, name=layer.name, tensor=tensor, before=reader)


def _suffix(order: Order) -> str:
    return _SUFFIXES.get(order, "transposed")
