"""Where each tensor of a network lives while its layout changes, and other orders of its axes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port, Tensor
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import (
    Names,
    has_dynamic_dims,
    reworked_constant,
    same_type,
    stored_constant,
)
from atrous.schema.layers.geometry import NCHW_TO_NHWC, NHWC_TO_NCHW
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.reshaping import ExpandDims, Reshape, Reshaping, Transpose, inverse_order
from atrous.schema.passes.layout.permute import Order, chained, moves_channels, permuted
from atrous.schema.tensors import Array, Quantization

_SUFFIXES: dict[Order, str] = {NHWC_TO_NCHW: "nchw", NCHW_TO_NHWC: "nhwc"}


class Home(NamedTuple):
    """The tensor at ``port`` is the original one, transposed by ``order`` unless that is empty."""

    port: Port
    order: Order = ()


class Views:
    """Makes each order of each tensor at most once, and never by transposing a transposition."""

    def __init__(self, network: Network, builder: Builder, *, reshapes: bool) -> None:
        self._network, self._draft = network, builder
        self._names = Names(network.order)
        self._may_reshape = reshapes and not has_dynamic_dims(network, first_axis=1)
        self.homes: dict[Port, Home] = {}  # of the tensors that have moved
        self._roots: dict[Port, Home] = {}  # of the transpositions that stay
        self._made: dict[tuple[Port, Order], Port] = {}
        self._widened: dict[tuple[Port, Order], Port] = {}

    def home(self, port: Port) -> Home:
        return self.homes.get(port) or Home(port)

    def root(self, port: Port) -> Home:
        """The home of a tensor, looking through a transposition that produces it."""
        return self._roots.get(port) or self.home(port)

    def keep_transposition(self, port: Port, root: Home) -> None:
        self._roots[port] = root
        self._made.setdefault((root.port, inverse_order(root.order)), port)

    def get(self, port: Port, order: Order, reader: LayerId) -> Port:
        """The original tensor, transposed by ``order``; one of lower rank is broadcast first."""
        home, info = self.home(port), self._network.info(port)
        if order and info and info.rank < len(order):
            return self._widen(port, order, reader) if info.size > 1 else self.get(port, (), reader)
        if home.order == order:
            return home.port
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
        producer = self._draft[inputs[0].layer]
        name = self._names.fresh(f"{producer.name or producer.op.type_name}_{suffix}")
        return self._draft.add(op, *inputs, name=name, tensor=Tensor(name), before=reader)

    def renamed(self, tensor: Tensor, order: Order) -> Tensor:
        name = self._names.fresh(f"{tensor.name}_{_suffix(order)}") if tensor.name else ""
        return replace(tensor, name=name)

    def _make(self, port: Port, order: Order, root: Port, missing: Order, reader: LayerId) -> Port:
        if stored_constant(self._draft, root):
            return self._transpose_constant(root, missing, reader)
        info = self._network.info(port)
        if not (info and self.is_one_pixel(port, order or self.root(port).order)):
            return self.add(Transpose(missing), root, suffix=_suffix(missing), reader=reader)
        shape, producer = permuted(info.shape, order), self._draft[root.layer]
        source = producer.input(0) if isinstance(producer.op, Reshaping) else None
        if source and (given := self._network.info(source)) and same_type(given, info):
            if permuted(given.shape, self.home(source).order) == shape:
                return source
            root = source  # one Reshape does the work of both
        flat = Reshape((-1, *map(int, shape[1:])))
        return self.add(flat, root, suffix=_suffix(missing), reader=reader)

    def _widen(self, port: Port, order: Order, reader: LayerId) -> Port:
        if (port, order) not in self._widened:
            plain, info = self.get(port, (), reader), self._network.info(port)
            assert info
            if stored_constant(self._draft, plain):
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

    def _transpose_constant(self, port: Port, order: Order, reader: LayerId) -> Port:
        def rework(value: Array, scales: Quantization | None) -> tuple[Array, Quantization | None]:
            added = len(order) - value.ndim
            if scales and scales.axis is not None:
                scales = replace(scales, axis=scales.axis + added).transposed(order)
            wide = value.reshape((1,) * added + value.shape)
            return np.ascontiguousarray(wide.transpose(order)), scales

        return reworked_constant(self._draft, port, rework, reader)


def _suffix(order: Order) -> str:
    return _SUFFIXES.get(order, "transposed")
