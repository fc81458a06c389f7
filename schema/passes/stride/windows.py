"""Giving a convolution or pool a new geometry."""

from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

from atrous.schema.analysis.axis_mapping import window_of
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.geometry import Sliding, Window
from atrous.schema.layers.operation import Operation
from atrous.schema.layers.pooling import Pooling, PoolKind, Rounding
from atrous.schema.passes.padding import padding_for


class Line(NamedTuple):
    """How a kernel slides along one axis. The padding at the end is whatever gives ``output``."""

    image: int
    kernel: int
    stride: int
    dilation: int
    before: int
    output: int

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        return max((self.output - 1) * self.stride + self.span - self.image - self.before, 0)

    def outputs_with(self, after: int) -> int:
        return (self.image + self.before + after - self.span) // self.stride + 1


def has_windows(op: Operation) -> TypeGuard[Sliding]:
    """Whether each output reads a window of the input, whose stride can become a dilation."""
    return isinstance(op, Sliding) and op.reads_windows


def lines_of(window: Window) -> list[Line]:
    """The window, axis by axis."""
    sizes = (
        window.image,
        window.kernel,
        window.stride,
        window.dilation,
        window.before,
        window.output,
    )
    return [Line(*map(int, each)) for each in zip(*sizes, strict=True)]


def with_lines(network: Network, layer: Layer, lines: list[Line]) -> Layer:
    """The layer with this geometry."""
    resolved, op = network.analysis.resolved[layer.id], layer.op
    assert isinstance(op, Sliding)
    assert isinstance(resolved.op, Sliding)
    image, kernel, stride, dilation, *_ = zip(*lines, strict=True)
    values: dict[str, Any] = {"stride": stride, "dilation": dilation}
    if isinstance(op, Pooling):
        # Overhang from rounding up was never counted, and padding now takes its place.
        counted = op.count_padding and any(resolved.op.padding)
        if counted and op.kind is not PoolKind.MAX and _overhangs(window_of(resolved)):
            raise ModelError(
                f"{network.label(layer.id)} counts its padding but not its overhang, which no "
                "other stride can repeat: set its rounding to Floor, or count_padding to false"
            )
        padded = any(line.before or line.after for line in lines)
        values |= {"size": kernel, "rounding": Rounding.FLOOR}
        values["count_padding"] = counted if padded else op.count_padding
    op = replace(op, **values)
    shapes = op.layout.shape(1, image, 1), _weights_shape(network, layer)
    pads = [side for line in lines for side in (line.before, line.after)]
    op = replace(op, padding=padding_for(network, op, *shapes, pads))
    return layer if op == layer.op else replace(layer, op=op)


def _overhangs(window: Window) -> bool:
    pairs = zip(lines_of(window), window.after, strict=True)
    return any(line.after > after for line, after in pairs)


def _weights_shape(network: Network, layer: Layer) -> tuple[int, ...]:
    weights = network.info(layer.input(1))
    return weights.shape if weights else ()
