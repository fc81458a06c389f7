"""Where tensors live: on the device, and in the host memory that transfers go through."""

import itertools
import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from atrous.engine.backends.gpu.device import LINE, Binding, Buffer, Device
from atrous.engine.backends.gpu.lowering.launches import Argument, Beside, ceil_div
from atrous.engine.backends.gpu.lowering.structures import storage
from atrous.engine.backends.gpu.schedule import TOO_LARGE_REMEDY, Task, mebibytes
from atrous.engine.planner import Value
from atrous.engine.planner.buffers import Lifetime, pack_buffers
from atrous.schema.errors import ModelError
from atrous.schema.tensors import Array, TensorInfo

_WORTH_SHARING = 0.9  # of another program's constants: with fewer in use, the rest is dead weight
_MOST_PINNED_BYTES = 2**27  # of one tensor: pinned memory cannot be swapped
_PINNED_BLOCKS = 2  # a caller's loop holds one result while it asks for the next


Place = tuple[Buffer, int]  # and the offset in it


class _ConstantPool:
    """Constant arrays in one buffer, since drivers round each buffer up, NVIDIA's to 2 MiB.

    It knows the arrays by their identities, so it holds on to them.
    """

    def __init__(self, device: Device, arrays: Sequence[Array]) -> None:
        *offsets, self.size = itertools.accumulate(map(_padded_size, arrays), initial=0)
        contents = np.zeros(self.size, np.uint8)
        for array, offset in zip(arrays, offsets, strict=True):
            contents[offset : offset + array.nbytes] = array.ravel().view(np.uint8)
        buffer = device.constant(contents)
        self.device, self._arrays = device, arrays
        self.places = {
            id(array): (buffer, offset) for array, offset in zip(arrays, offsets, strict=True)
        }


def _padded_size(array: Array) -> int:
    return ceil_div(array.nbytes, LINE) * LINE


# Shared for as long as some program uses them, so an edit of geometry uploads no weights.
_pools: weakref.WeakValueDictionary[int, _ConstantPool] = weakref.WeakValueDictionary()


def _pool_constants(device: Device, arrays: dict[int, Array]) -> list[_ConstantPool]:
    pools, missing = [], dict(arrays)
    for pool in filter(None, (reference() for reference in _pools.valuerefs())):
        wanted = pool.places.keys() & missing.keys() if pool.device is device else set()
        if sum(_padded_size(missing[key]) for key in wanted) >= _WORTH_SHARING * pool.size:
            pools.append(pool)
            missing = {key: array for key, array in missing.items() if key not in wanted}
    loads: list[list[Array]] = []
    room = 0
    for array in missing.values():
        if _padded_size(array) > room:
            loads.append([])
            room = device.limits.largest_buffer
        loads[-1].append(array)
        room -= _padded_size(array)
    pools += [_ConstantPool(device, load) for load in loads]
    _pools.update((id(pool), pool) for pool in pools)
    return pools


class DeviceMemory:
    """A program's tensors, packed so that those never alive together share bytes."""

    def __init__(self, device: Device, tasks: Sequence[Task], kept: Iterable[Value]) -> None:
        self._device = device
        lifetimes: dict[Value, Lifetime] = {}
        constants: dict[int, Array] = {}
        for index, task in enumerate(tasks):
            for value in task.on_device:
                if value.is_constant:
                    constants[id(value.array)] = value.array
                else:
                    first = lifetimes[value].first if value in lifetimes else index
                    lifetimes[value] = Lifetime(value.info.nbytes, first, index)
        for value in lifetimes.keys() & kept:
            lifetimes[value] = lifetimes[value]._replace(last=len(tasks))
        arenas = _arenas(lifetimes, device.limits.largest_buffer)
        self.activation_bytes = sum(size for size, _ in arenas)
        self._require_room(self.activation_bytes + sum(map(_padded_size, constants.values())))

        self.places: dict[Value, Place] = {}
        for size, offsets in arenas:
            buffer = device.allocate(size)
            self.places |= {value: (buffer, offset) for value, offset in offsets.items()}
        self._pools = _pool_constants(device, constants)
        self._constants = {key: at for each in self._pools for key, at in each.places.items()}
        self._tables: dict[int, Buffer] = {}
        self.total_bytes = self.activation_bytes + sum(pool.size for pool in self._pools)

    def bind(self, argument: Argument) -> Binding | bytes:
        """What a kernel takes for one of a launch's arguments."""
        if isinstance(argument, bytes):
            return argument
        if isinstance(argument, np.ndarray):
            if id(argument) not in self._tables:
                self._tables[id(argument)] = self._device.constant(argument)
                self.total_bytes += argument.nbytes
            return Binding(self._tables[id(argument)])
        value = argument.value if isinstance(argument, Beside) else argument
        buffer, offset = self._place(value)
        repeats = isinstance(argument, Beside) and buffer is self._place(argument.other)[0]
        return Binding(buffer, storage(value.info, offset), repeats)

    def _place(self, value: Value) -> Place:
        return self._constants[id(value.array)] if value.is_constant else self.places[value.storage]

    def _require_room(self, size: int) -> None:
        if size > self._device.limits.memory:
            raise ModelError(
                f"the weights and tensors take {mebibytes(size)}, and {self._device.name} has "
                f"{mebibytes(self._device.limits.memory)}. {TOO_LARGE_REMEDY}"
            )


def _arenas(lifetimes: dict[Value, Lifetime], largest: int) -> list[tuple[int, dict[Value, int]]]:
    """Each buffer's size and offsets. One holds everything, if the device allows it."""
    arenas, pending = [], [list(lifetimes)] if lifetimes else []
    while pending:
        values = pending.pop()
        offsets, size = pack_buffers([lifetimes[value] for value in values], LINE)
        if size <= largest:
            arenas.append((size, dict(zip(values, offsets, strict=True))))
        else:
            pending += values[::2], values[1::2]
    return arenas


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
