"""Where tensors live: on the device, and in the host memory that transfers go through."""

import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from atrous.engine.opencl.device import Buffer, Device
from atrous.engine.opencl.launches import Argument, storage
from atrous.engine.opencl.libraries import LINE
from atrous.engine.opencl.schedule import TOO_LARGE_REMEDY, Task, mebibytes
from atrous.engine.planner import Value
from atrous.engine.planner.buffers import Lifetime, pack_buffers
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array, TensorInfo

_MOST_PINNED_BYTES = 2**27  # of one tensor: pinned memory cannot be swapped
_PINNED_BLOCKS = 2  # a caller's loop holds one result while it asks for the next


class _Constant:
    """An array on a device. It holds the array, whose identity is its key in ``_constants``."""

    def __init__(self, device: Device, array: Array) -> None:
        self.array, self.buffer = array, device.constant(array)


# Shared for as long as some program uses them, so an edit uploads only the weights that it changed.
_constants: weakref.WeakValueDictionary[tuple[Device, int], _Constant]
_constants = weakref.WeakValueDictionary()


class DeviceMemory:
    """A program's tensors, packed so that those never alive together share bytes."""

    def __init__(self, device: Device, tasks: Sequence[Task], kept: Iterable[Value]) -> None:
        self._device = device
        self._constants: dict[int, _Constant] = {}
        self.places: dict[Value, tuple[Buffer, int]] = {}
        self.activation_bytes = 0
        lifetimes: dict[Value, Lifetime] = {}
        weights: dict[int, int] = {}
        for index, task in enumerate(tasks):
            for value in task.on_device:
                if value.is_constant:
                    weights[id(value.array)] = value.info.nbytes
                else:
                    first = lifetimes[value].first if value in lifetimes else index
                    lifetimes[value] = Lifetime(value.info.nbytes, first, index)
        for value in lifetimes.keys() & kept:
            lifetimes[value] = lifetimes[value]._replace(last=len(tasks))
        self._allocate(lifetimes, sum(weights.values()))

    @property
    def constant_bytes(self) -> int:
        return sum(each.array.nbytes for each in self._constants.values())

    def bind(self, argument: Argument) -> list[Buffer | bytes]:
        """What a kernel takes for one of a launch's arguments."""
        if isinstance(argument, bytes):
            return [argument]
        if not isinstance(argument, Value):
            return [self._constant(argument)]
        if argument.is_constant:
            return [self._constant(argument.array), storage(argument.info, 0)]
        buffer, offset = self.places[argument.storage]
        return [buffer, storage(argument.info, offset)]

    def _constant(self, array: Array) -> Buffer:
        key = self._device, id(array)
        found = _constants.get(key) or _Constant(self._device, array)
        _constants[key] = self._constants[id(array)] = found
        return found.buffer

    def _allocate(self, lifetimes: dict[Value, Lifetime], weight_bytes: int) -> None:
        """One buffer holds everything, unless the device allows none that large."""
        limits = self._device.limits
        arenas, pending = [], [list(lifetimes)] if lifetimes else []
        while pending:
            values = pending.pop()
            offsets, size = pack_buffers([lifetimes[value] for value in values], LINE)
            if size <= limits.largest_buffer:
                arenas.append((size, dict(zip(values, offsets, strict=True))))
            else:
                pending += values[::2], values[1::2]
        self.activation_bytes = sum(size for size, _ in arenas)
        if (total := self.activation_bytes + weight_bytes) > limits.memory:
            raise ModelError(
                f"the weights and tensors take {mebibytes(total)}, and {self._device.name} has "
                f"{mebibytes(limits.memory)}. {TOO_LARGE_REMEDY}"
            )
        for size, placed in arenas:
            buffer = self._device.allocate(size)
            self.places |= {value: (buffer, offset) for value, offset in placed.items()}


class Staging:
    """Host arrays for the transfers of one tensor: pinned ones, while there is one to spare.

    A pinned result goes to the caller with no further copy, and comes back when they drop it.
    """

    def __init__(self, device: Device, info: TensorInfo) -> None:
        self._device, self._info = device, info
        self._free: list[Array] = []
        self._unmade = _PINNED_BLOCKS if info.nbytes <= _MOST_PINNED_BYTES else 0

    def take(self) -> Array:
        if not self._free and self._unmade:
            self._free.append(self._device.pinned(self._info.nbytes))
            self._unmade -= 1
        if not self._free:
            return np.empty(self._info.shape, self._info.dtype)
        block = self._free.pop()
        # Every view of the result refers to this array, so it is the last to go.
        lent = np.frombuffer(block.data, self._info.dtype)
        weakref.finalize(lent, self._free.append, block)
        return lent.reshape(self._info.shape)
