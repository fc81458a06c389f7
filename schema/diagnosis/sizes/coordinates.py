"""The rule for numbers that values are measured against: ``index // width``, or ``x / width``."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from atrous.schema.analysis.size_tracing import SizeTrace
from atrous.schema.analysis.symbolic_sizes import (
    Size,
    became_dynamic,
    changed,
    new_value,
    old_value,
)
from atrous.schema.diagnosis.sizes.constants import (
    computed,
    constant_slots,
    old_constant,
    real,
    replaced,
    tolerance_of,
)
from atrous.schema.diagnosis.sizes.findings import Finding, obstacle, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.ir.graph import Layer, Port
from atrous.schema.ir.queries import Graph
from atrous.schema.layers.axes import Effect
from atrous.schema.layers.elementwise import (
    Binary,
    ElementwiseBinary,
    ElementwiseUnary,
    Floor,
    Unary,
)
from atrous.schema.layers.operation import Role, shapes_of
from atrous.schema.layers.reduction import ArgMinMax, Reduce, Reduction
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.traits import Category
from atrous.schema.tensors import FLOAT32, Quantization, TensorInfo

_MAX_NUMBERS = 8  # in a constant that holds sizes
_LARGE = 64  # an input size from which a constant does not equal it by chance
_DIVISIONS = (Binary.DIV, Binary.FLOOR_DIV, Binary.FLOOR_MOD)


class _Measure(NamedTuple):
    """What is known of the values in a tensor."""

    ranges: tuple[Size, ...] = ()  # the sizes that they count in, by entry of the last axis
    row: Size = ()  # for the quotient of a flat index, what it was divided by
    growth: float = 1.0  # how much larger they have become
    is_sure: bool = True


class Coordinates:
    """Follows the tensors that hold positions, or sums over positions."""

    def __init__(self, trace: SizeTrace) -> None:
        self._trace = trace
        self._measures: dict[Port, _Measure] = {}
        self._own: dict[Port, _Measure] = {}  # of the layers that have had a rule applied
        self._decodes_boxes = False

    def add_grid(self, layer: Layer, growth: float) -> None:
        """Note that a layer adds a grid of coordinates to its input."""
        self._own[layer.port()] = _Measure(self._image(), growth=growth, is_sure=False)
        self._decodes_boxes = True

    def scaling(self, site: Site) -> Finding | None:
        """Keep a divisor or factor equal to the size that it stood for."""
        op, slots = site.old.op, constant_slots(site)
        if not (isinstance(op, ElementwiseBinary) and len(slots) == 1):
            return None
        [slot], was = slots, site.old.inputs[slots[0]]
        divides = op.operation in _DIVISIONS and slot == 1
        if not (was and was.size <= _MAX_NUMBERS and (divides or op.operation is Binary.MUL)):
            return None
        old, port = old_constant(site, slot), site.layer.inputs[1 - slot]
        if old is None or port is None:
            return None
        measure = self._measures.get(port)
        if measure and len(measure.ranges) == 1 and _parts_an_index(old, measure, divides):
            return self._index_arithmetic(site, slot, old, measure, op.operation)
        given = site.trace.given(site.layer, 1 - slot) or ()
        if measure is None and any(each.stride > 1 for size in given for each in size):
            ranges = tuple(each for each in self._image() if old_value(each) >= _LARGE)
            found = self._normalization(site, slot, old, _Measure(ranges, is_sure=False), divides)
            if found and not self._decodes_boxes:
                return warning("its constant equals the old size of the input, and stays as it is")
            return found
        return self._normalization(site, slot, old, measure, divides) if measure else None

    def range_of(self, graph: Graph, layer: Layer) -> Finding | None:
        """Visit a layer, and widen its quantized output if it holds coordinates that have grown."""
        measure = self._own.pop(layer.port(), None) or self._measure(graph, layer)
        if measure is None or not layer.outputs:
            return None
        self._measures.update(dict.fromkeys(layer.ports, measure))
        was, tensor = self._trace.earlier.info(layer.port()), layer.outputs[0]
        if not (was and was.quantization and tensor.quantization) or was.quantization.axis:
            return None
        scale = float(np.float32(was.quantization.scale * measure.growth))
        if measure.growth <= 1 or scale <= tensor.quantization.scale * 1.001:
            return None
        quantization = Quantization.per_tensor(scale, was.quantization.zero_point)
        outputs = tuple(replace(each, quantization=quantization) for each in layer.outputs)
        message = "its quantized range is too small for the coordinates of the larger map"
        label = f"Set output_scale to {scale:.4g}"
        return Finding(message, label, (replace(layer, outputs=outputs),))

    def _image(self) -> tuple[Size, ...]:
        """The width and height of the input: its last two axes that are no channels."""
        factors = [each for each in self._trace.inputs.values() if each.origin]
        first = factors[0].origin if factors else None
        own = [
            each
            for each in factors
            if each.origin and first and each.origin.axis.port == first.axis.port
        ]
        image = sorted(own[1:], key=lambda each: each.old)[-2:]
        return tuple((each,) for each in reversed(own) if each in image)

    def _measure(self, graph: Graph, layer: Layer) -> _Measure | None:
        op = layer.op
        if isinstance(op, ArgMinMax) or (isinstance(op, Reduce) and op.operation is Reduction.SUM):
            return self._of_reduction(graph, layer)
        if not self._measures:
            return None
        slots = ((op.slot(index), port) for index, port in enumerate(layer.inputs))
        ports = [port for slot, port in slots if slot.role is Role.DATA and not slot.is_index]
        given = [self._measures.get(port) if port else None for port in ports]
        known = [each for each in given if each]
        if not known:
            return None
        largest = max(known, key=lambda each: each.growth)
        if isinstance(op, ElementwiseBinary):
            return _of_binary(op.operation, *given)
        if isinstance(op, Floor) or op == ElementwiseUnary(Unary.ABS):  # a division is rounded
            return largest
        if isinstance(op, ElementwiseUnary) and op.operation is Unary.SQRT:
            return largest._replace(growth=math.sqrt(largest.growth))
        if op.moves_data and len(known) == len(given) <= _MAX_NUMBERS:
            ranges = tuple(size for each in known for size in each.ranges)
            return largest._replace(ranges=ranges) if len(ranges) == len(given) else largest
        return largest if op.moves_data or op.category is Category.CONVERSION else None

    def _of_reduction(self, graph: Graph, layer: Layer) -> _Measure | None:
        resolved, given = graph.resolved(layer.id), self._trace.given(layer, 0)
        if not (resolved and given):
            return None
        if isinstance(resolved.op, ArgMinMax):
            size = given[resolved.op.axis]
            return _counting(size) if any(each.origin for each in size) else None
        maps = resolved.op.axis_maps(shapes_of(resolved.inputs), shapes_of(resolved.outputs))
        summed = (given[each.source] for each in maps if each.effect is Effect.REDUCED)
        size = tuple(each for size in summed for each in size)
        return _Measure((size,), is_sure=False) if changed(size) else None

    def _index_arithmetic(
        self, site: Site, slot: int, old: TensorInfo, measure: _Measure, operation: Binary
    ) -> Finding | None:
        """A flat index is parted into row and column, or put together again."""
        [size], values = measure.ranges, real(old)
        if operation is Binary.MUL:
            row, result = measure.row, _counting(size + measure.row)._replace(row=measure.row)
        else:
            cuts = (at for at in range(len(size)) if (values == old_value(size[at:])).all())
            at = max(cuts, default=len(size))
            row, result = size[at:], _counting(size[:at])._replace(row=size[at:])
            result = _counting(row) if operation is Binary.FLOOR_MOD else result
        if not row or not (values == old_value(row)).all():
            return None
        self._own[site.layer.port()] = result
        return _rescaled(site, slot, old, [row] * old.size, "", is_reciprocal=False)

    def _normalization(
        self, site: Site, slot: int, old: TensorInfo, measure: _Measure, divides: bool
    ) -> Finding | None:
        """Coordinates, or a sum, are divided by the size that they count in."""
        values = real(old).ravel()
        if not measure.ranges:
            return None
        sizes = [measure.ranges[at % len(measure.ranges)] for at in range(values.size)]
        was = np.array(list(map(old_value, sizes)), float) ** (1 if divides else -1)
        matches = np.abs(values - was) <= min(tolerance_of(old), was.min() / 100)
        if not matches.any() or (was == 1).all():
            return None
        ratios = {new_value(each) / old_value(each) for each in measure.ranges}
        caveat = ""
        if any(map(changed, sizes)) and (not measure.is_sure or len(ratios) > values.size):
            caveat = "two readings fit: its constant is taken to be a size that has changed"
        self._own[site.layer.port()] = _Measure()
        meant = [size if matched else () for size, matched in zip(sizes, matches, strict=True)]
        return _rescaled(site, slot, old, meant, caveat, is_reciprocal=not divides)


def _parts_an_index(old: TensorInfo, measure: _Measure, divides: bool) -> bool:
    """Whether a constant works on a flat index. As a float, it must be the length of a row."""
    if old.quantization or old.dtype.kind == "i":
        return not old.quantization
    [size] = measure.ranges
    rows = [size[at:] for at in range(1, len(size))] if divides else [measure.row]
    return measure.is_sure and any(row and (real(old) == old_value(row)).all() for row in rows)


def _rescaled(
    site: Site, slot: int, old: TensorInfo, sizes: list[Size], caveat: str, *, is_reciprocal: bool
) -> Finding | None:
    """A constant whose entries are these sizes, or their reciprocals. One with no size stays."""
    kept = np.where([bool(size) for size in sizes], 1, real(old).ravel()).reshape(old.shape)
    if any(map(became_dynamic, sizes)):
        read, helpers = site.old.inputs[slot] or old, Helpers(site.layer)
        if read.quantization or not is_computable(sizes):
            why = "is quantized" if read.quantization else "can be read from no tensor"
            return obstacle(f"its constant is a size that {why}, and so cannot be dynamic")
        lengths = helpers.real(helpers.add(Reshape(old.shape), helpers.vector(sizes)))
        operation = Binary.DIV if is_reciprocal else Binary.MUL
        port = helpers.binary(operation, helpers.constant(kept, FLOAT32), lengths)
        message = "its constant stands for a size that is now dynamic"
        stale = Finding(message, "Compute it at run time", (), caveat)
        return computed(site, slot, helpers, helpers.converted(port, read), stale)
    now = np.reshape([float(new_value(size)) for size in sizes], old.shape)
    values = np.asarray(kept / now if is_reciprocal else kept * now)
    found = replaced(
        site, slot, old, values if any(map(changed, sizes)) else real(old), "constant", caveat
    )
    if not (found and found.layers):
        return found
    numbers = ",".join(f"{each:.4g}" for each in values.flat)
    message = "its constant stands for a size that has changed"
    return found._replace(message=message, label=f"Set its constant to {numbers}")


def _counting(size: Size) -> _Measure:
    return _Measure((size,), growth=max(new_value(size) - 1, 1) / max(old_value(size) - 1, 1))


def _of_binary(operation: Binary, x: _Measure | None, y: _Measure | None) -> _Measure | None:
    if operation in _DIVISIONS:
        return x
    if not (x and y):
        return x or y
    if operation is Binary.MUL:
        return x._replace(growth=x.growth * y.growth)
    if operation is Binary.SUB and y.row and x.ranges == y.ranges:
        return _counting(y.row)
    growth = max(x.growth, y.growth)
    return x._replace(growth=growth**2 if operation is Binary.SQUARED_DIFFERENCE else growth)
