"""The unit of a device's clock. Interfaces promise nanoseconds, and not all drivers give them."""

import functools
import time
from typing import NamedTuple

import numpy as np

from atrous.engine.backends.gpu.device import LINE, Device
from atrous.schema.errors import ModelError

_NANOSECOND = 1e-9
_SPAN_SECONDS = 0.02
_TOLERANCE = 1.05


class _Reading(NamedTuple):
    """The device's clock, at some moment between two readings of the host's."""

    before: float
    ticks: int
    after: float


@functools.cache
def tick_seconds(device: Device) -> float:
    """The length of a tick: a nanosecond, unless the host's clock rules that out."""
    queue, buffer = device.queue(timed=True), device.allocate(LINE)

    def read() -> _Reading:
        before, event = time.perf_counter(), queue.upload(buffer, 0, np.zeros(LINE, np.uint8))
        queue.finish()
        return _Reading(before, queue.interval(event)[1], time.perf_counter())

    def read_closely() -> _Reading:
        return min((read() for _ in range(5)), key=lambda each: each.after - each.before)

    first = read_closely()
    time.sleep(_SPAN_SECONDS)
    last = read_closely()
    if (ticks := last.ticks - first.ticks) <= 0:
        raise ModelError(
            f"the clock of {device.name} does not run, so it cannot time steps. Update its driver, "
            "or choose another device or the cpu backend"
        )
    least, most = (last.before - first.after) / ticks, (last.after - first.before) / ticks
    is_nominal = least / _TOLERANCE <= _NANOSECOND <= most * _TOLERANCE
    return _NANOSECOND if is_nominal else (least + most) / 2
