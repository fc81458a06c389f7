"""The rules for a Gather: its constant indices follow the axis that they count in."""

import numpy as np

from atrous.schema.analysis.regrouping import Regrouping
from atrous.schema.analysis.size_constraints import Need
from atrous.schema.analysis.symbolic_sizes import (
    Size,
    became_dynamic,
    changed,
    is_dynamic,
    new_value,
    old_value,
)
from atrous.schema.diagnosis.sizes.borders import moved_index
from atrous.schema.diagnosis.sizes.constants import computed, old_constant, replaced
from atrous.schema.diagnosis.sizes.findings import Finding, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers, is_computable
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.layers.elementwise import Binary
from atrous.schema.layers.indexing import Gather
from atrous.schema.layers.reshaping import Reshape
from atrous.schema.layers.shapes import Range
from atrous.schema.tensors import INT32, Array, TensorInfo

_FEW_INDICES = 4


def constant_indices(site: Site, size: Size) -> Finding | None:
    """A Gather of a few fixed positions takes the same ones: the last is still the last."""
    is_original = site.layer.input(1) == site.original.input(1)
    old = old_constant(site, 1) if changed(size) or not is_original else None
    if old is None or old.value is None:
        return None
    is_all = old.rank and np.array_equal(old.value.ravel(), np.arange(old_value(size)))
    if is_all and not is_dynamic(size):
        # All of them in their order, as PyTorch exports a view: a reshape.
        view = Regrouping([size], old.shape, [Need.NONE] * old.rank, (), {})
        if not (view.doubt or view.obstacle):
            values = np.arange(new_value(size)).reshape([new_value(each) for each in view.sizes])
            return replaced(site, 1, old, values, "table of indices")
    stated = f"its indices were made for an axis of {old_value(size)}, which has changed"
    if old.size > _FEW_INDICES:
        if (axes := _sliding_axes(old.value, old_value(size))) and is_computable([size]):
            return _windows(site, old, size, axes)
        return warning(f"{stated}, and stay as they are")
    moved = [moved_index(size, int(each)) for each in old.value.flat]
    values = np.reshape([index for index, _ in moved], old.shape)
    caveat = "" if all(is_sure for _, is_sure in moved) else f"two readings fit: {stated}"
    return replaced(site, 1, old, values, "index", caveat)


def _sliding_axes(indices: Array, length: int) -> list[tuple[int, int]]:
    """The axes along which the indices slide from end to end, with their steps; likeliest first."""
    found = []
    for axis, count in enumerate(indices.shape):
        steps = np.unique(np.diff(indices.astype(np.int64), axis=axis))
        if (
            count > 1
            and len(steps) == 1
            and 0 <= indices.min() < steps[0] >= length - indices.max()
        ):
            found.append((int(steps[0]), count, axis))
    return [(axis, step) for step, _, axis in sorted(found, reverse=True)]


def _windows(
    site: Site, old: TensorInfo, size: Size, axes: list[tuple[int, int]]
) -> Finding | None:
    """The indices of sliding windows, as PyTorch exports ``unfold``, slide over the new axis."""
    assert old.value is not None
    axis, step = axes[0]
    first = old.value.take([0], axis).astype(np.int64)
    shape = tuple(-1 if at == axis else 1 for at in range(old.rank))
    is_sure = len(axes) == 1 or (step > axes[1][1] and old.shape[axis] == max(old.shape))
    caveat = "" if is_sure else f"two readings fit: its windows are taken to be {first.size} long"
    if not is_dynamic(size) or not (changed(size) or became_dynamic(size)):
        starts = np.arange(0, max(new_value(size) - first.max(), 1), step).reshape(shape)
        return replaced(site, 1, old, first + starts, "table of indices", caveat)
    helpers = Helpers(site.layer)
    limit = helpers.binary(Binary.SUB, helpers.vector([size]), int(first.max()))
    places = helpers.add(Range(delta=step), None, helpers.add(Reshape(()), limit), dtype=INT32)
    port = helpers.binary(Binary.ADD, helpers.add(Reshape(shape), places), helpers.constant(first))
    message = "its indices were made for an axis that is now dynamic"
    return computed(
        site, 1, helpers, port, Finding(message, "Compute them at run time", (), caveat)
    )


def uniform_lookup(site: Site) -> Finding | None:
    """A table with the same entry for each position, such as a full mask, serves any index."""
    op, given = site.old.op, site.trace.given(site.layer, 1) or ()
    assert isinstance(op, Gather)
    port, constants = site.layer.input(1), site.trace.constraints.constants
    if port is None or port != site.original.input(1) or port.layer in constants:
        return None
    has_grown = any(became_dynamic(each) or new_value(each) > old_value(each) for each in given)
    old = old_constant(site, 0) if has_grown else None
    if old is None or old.value is None or (old.value != old.value.take([0], op.axis)).any():
        return None
    helpers, indices = Helpers(site.layer), site.old.inputs[1]
    assert indices
    zeros = helpers.binary(Binary.MUL, port, helpers.constant(0, indices.dtype))
    message = f"its uniform table has entries for only {old.shape[op.axis]} positions"
    return Finding(message, "Read its first entry", helpers.feeding(site.layer, 1, zeros), "", True)
