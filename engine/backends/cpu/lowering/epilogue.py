"""Activations, PReLU and gates: after a product, or as float32 layers of their own."""

import math
from collections.abc import Iterator

import numpy as np

from atrous.engine.backends.cpu.kernels import address, bytewise, epilogue
from atrous.engine.backends.cpu.kernels.elementwise import Code
from atrous.engine.backends.cpu.kernels.epilogue import ROWS, Finish
from atrous.engine.backends.cpu.kernels.target import LANES
from atrous.engine.backends.cpu.lowering.codes import bounds, is_float
from atrous.engine.backends.cpu.lowering.elementwise import Formula, formula_of
from atrous.engine.backends.cpu.lowering.images import Image
from atrous.engine.backends.cpu.schedule import Call, Schedule
from atrous.engine.planner import Node
from atrous.engine.planner.fusion import as_scale_and_shift, per_channel
from atrous.schema.layers.activation import Activation, Prelu
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.normalization import BatchNormalization
from atrous.schema.tensors import Array

_SHORT_ROW = 8 * LANES


class Epilogue:
    """The calls that finish a node's output, for any of its pixels and channels."""

    def __init__(self, schedule: Schedule, node: Node, how: Finish, channels: int) -> None:
        self.schedule, self.step = schedule, len(schedule.steps) - 1
        self.channels, self.item_bytes = channels, node.y.info.dtype.itemsize
        self.table = schedule.hold(node.table.entries) if node.table else 0
        if node.post_op:
            how = how._replace(
                operand=schedule.address(node.post_op.operand),
                operand_pitch=self.channels * 4,
                multiplies=node.post_op.operation is Binary.MUL,
            )
        self.how = how._replace(length=self.channels)

    @classmethod
    def of(cls, schedule: Schedule, node: Node) -> "Epilogue | None":
        """Of a product, whose own kernel clamps. None if that is all."""
        formula = formula_of(node.activation) if node.activation else None
        if formula and formula.code is Code.IDENTITY:
            formula = None
        if not (formula or node.post_op or node.table) and node.slope is None:
            return None
        return cls(schedule, node, _function(schedule, node, formula, node.slope), node.y.shape[-1])

    def pixels(
        self, image: Image, first: int, last: int, low: int = 0, high: int | None = None
    ) -> Iterator[Call]:
        """For these pixels of an image whose rows follow each other, and channels low to high."""
        how = self._at(image.address, image.pitch)._replace(first=first, last=last)
        if high is not None:
            fields = "source", "target", "slope", "operand"
            moved = {
                name: at + low * self.item_bytes for name in fields if (at := getattr(how, name))
            }
            how = how._replace(length=high - low, **moved)
        return self.calls(how)

    def rows(self, image: Image, first: int, last: int) -> Iterator[Call]:
        """For these rows of an image, which may wrap around."""
        line = image.width * image.pitch
        breaks = np.flatnonzero(np.diff(image.rows[first:last]) != line) + first + 1
        for start, stop in zip([first, *breaks], [*breaks, last], strict=True):
            how = self._at(image.address + int(image.rows[start]), image.pitch)
            if how.operand:
                how = how._replace(operand=how.operand + start * image.width * how.operand_pitch)
            yield from self.calls(how._replace(last=(stop - start) * image.width))

    def listed(self, image: Image, table: int, first: int, last: int) -> Call:
        """For the pixels whose numbers are these entries of a table."""
        how = self._at(image.address, image.pitch)
        return self._call(how._replace(numbers=table, first=first, last=last))

    def whole(self, source: Image, target: Image) -> None:
        """All of the output, as a stage of its own."""
        how = self._at(target.address, target.pitch)
        how = how._replace(source=source.address, source_pitch=source.pitch)
        count = len(target.rows) * target.width
        self.schedule.stage(
            [
                [call for a, b in task for call in self.calls(how._replace(first=a, last=b))]
                for task in self.schedule.shares(count, count * self.channels * 8 / LANES, ROWS)
            ]
        )

    def calls(self, how: Finish) -> Iterator[Call]:
        """Rows with no gaps and nothing per channel are cut anew, to fill the vectors."""
        if self.table:
            yield self._look_up(how)
            return
        pitches = {how.source_pitch, how.target_pitch, how.operand_pitch or how.source_pitch}
        count = (how.last - how.first) * how.length
        is_full = how.length % LANES == 0 and how.length >= _SHORT_ROW and count >= 16 * how.length
        if is_full or how.slope or how.scale or pitches != {how.length * 4}:
            yield self._call(how)
            return
        start, length = how.first * how.length, count // (ROWS * LANES) * LANES
        for rows, each in ((ROWS, length), (1, count - ROWS * length)):
            if each:
                yield self._call(
                    how._replace(
                        first=0,
                        last=rows,
                        length=each,
                        source=how.source + start * 4,
                        target=how.target + start * 4,
                        operand=how.operand and how.operand + start * 4,
                        source_pitch=each * 4,
                        target_pitch=each * 4,
                        operand_pitch=each * 4,
                    )
                )
            start += rows * each

    def _look_up(self, how: Finish) -> Call:
        start, pitch = how.target + how.first * how.target_pitch, how.target_pitch
        rows, length = how.last - how.first, how.length
        if pitch == length:
            rows, length = 1, rows * length
        arguments = bytewise.Lookup(length, start, start, self.table, rows, pitch, pitch)
        return self.schedule.call(address(bytewise.lookup), arguments, self.step)

    def _at(self, start: int, pitch: int) -> Finish:
        return self.how._replace(source=start, target=start, source_pitch=pitch, target_pitch=pitch)

    def _call(self, how: Finish) -> Call:
        return self.schedule.call(address(epilogue.epilogue), how, self.step)


def _function(
    schedule: Schedule, node: Node, formula: Formula | None, slope: Array | None
) -> Finish:
    if slope is not None:
        return Finish(slope=schedule.hold(slope))
    if formula is None:
        return Finish()
    lowest, highest = bounds(node.y.info, formula.clamp)
    return Finish(code=formula.code, a=formula.a, b=formula.b, lowest=lowest, highest=highest)


def _slope(node: Node) -> Array | None:
    if isinstance(node.op, Prelu):
        return per_channel(node.operand(1), math.prod(node.y.shape[-1:]))
    return node.slope


def _formula(node: Node) -> Formula | None:
    op = node.op if isinstance(node.op, Activation) else node.activation
    return formula_of(op) if op else None


def supports(node: Node) -> bool:
    """Whether the layer itself is no more than an epilogue."""
    op = node.op
    if not isinstance(op, Activation | Prelu | BatchNormalization):
        return False
    if not (is_float(node.x) and is_float(node.y)) or node.x.shape != node.y.shape:
        return False
    if isinstance(op, BatchNormalization):
        known = not node.activation or _formula(node)
        return bool(known) and as_scale_and_shift(node, node.x) is not None
    if isinstance(op, Prelu):
        return _slope(node) is not None
    # A lone clamp needs no kernel beyond those of every network.
    return _formula(node) is not None and bool(node.post_op or not op.clamp)


def lower(schedule: Schedule, node: Node) -> None:
    channels = math.prod(node.y.shape[-1:])
    pixels = node.y.info.size // channels
    together = math.gcd(pixels, LANES) if channels % LANES else 1  # pixels that fill the vectors
    slope = _slope(node)
    how = _function(
        schedule, node, _formula(node), slope if slope is None else np.tile(slope, together)
    )
    if isinstance(node.op, BatchNormalization):
        factors = as_scale_and_shift(node, node.x)
        assert factors
        scale, shift = (np.tile(each, together).astype(np.float32) for each in factors)
        how = how._replace(scale=schedule.hold(scale), shift=schedule.hold(shift))
    source, target = (
        Image.dense(schedule.address(each), 1, pixels // together, channels * together * 4)
        for each in (node.x, node.y)
    )
    Epilogue(schedule, node, how, channels * together).whole(source, target)
