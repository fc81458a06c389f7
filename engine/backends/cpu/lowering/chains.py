"""A depthwise convolution and its neighbours, run in bands of rows that stay in the cache.

The wide tensors between them live in small ring buffers, and are never written out whole.
"""

from collections.abc import Sequence

import numpy as np

from atrous.engine.backends.cpu.lowering.dense import Convolution, taps_of
from atrous.engine.backends.cpu.lowering.depthwise import Depthwise
from atrous.engine.backends.cpu.lowering.images import Geometry, Image
from atrous.engine.backends.cpu.schedule import Schedule, Task, cuts
from atrous.engine.planner import Node
from atrous.engine.program import Step

_WORTH_FUSING = 400 << 10  # bytes of a thread's share of the widest tensor
_BAND = 128 << 10
_HEAVIEST_WEIGHTS = 128 << 10  # each band reads them again


def pays(schedule: Schedule, nodes: Sequence[Node], middle: int) -> bool:
    """``nodes[middle]`` is the depthwise one. Threads repeat the rows where their shares meet."""
    geometry = Geometry.of(nodes[middle])
    window = geometry.window
    share = geometry.rows // schedule.threads * window.stride[0]
    repeated = window.span[0] - window.stride[0] if middle and schedule.threads > 1 else 0
    widest = max(node.y.info.nbytes for node in nodes[:-1])
    return (
        geometry.batch == 1
        and geometry.inputs == geometry.outputs
        and widest > _WORTH_FUSING * schedule.threads
        and share >= max(12 * repeated, 4)
        and window.span[0] <= max(window.image[0] // 4, 3)
        and all(node.operand(1).info.nbytes <= _HEAVIEST_WEIGHTS for node in nodes)
    )


def lower(schedule: Schedule, nodes: Sequence[Node], steps: Sequence[Step], middle: int) -> None:
    geometries = [Geometry.of(node) for node in nodes]
    window = geometries[middle].window
    stride, span, height = window.stride[0], window.span[0], window.image[0]
    pitch = geometries[middle].inputs * nodes[middle].x.info.dtype.itemsize
    band = max(_BAND // (window.image[1] * pitch * stride), 1)

    def ring(slots: int, rows: int, width: int) -> Image:
        return Image(0, np.arange(rows) % slots * (width * pitch), width, pitch)

    images = [geometries[0].source(schedule, nodes[0].x)]
    if middle:
        images.append(ring((band - 1) * stride + span, *window.image))
    if middle < len(nodes) - 1:
        images.append(ring(band, *window.output))
    images.append(geometries[-1].target(schedule, nodes[-1].y))

    links: list[Convolution | Depthwise] = []
    for index, (node, geometry, step) in enumerate(zip(nodes, geometries, steps, strict=True)):
        schedule.begin(step)
        source, target = images[index : index + 2]
        if index == middle:
            links.append(Depthwise(schedule, node, geometry, source, target))
            continue
        pixels = band * (stride if index < middle else 1) * target.width
        links.append(Convolution(schedule, node, taps_of(geometry, source), target, pixels))

    tasks = []
    for share in cuts(0, window.output[0], schedule.threads):
        addresses = [
            image.address or schedule.temporary(int(image.rows.max()) + image.width * pitch)
            for image in images
        ]
        task: Task = []
        ready = 0
        for first in range(*share, band):
            last = min(first + band, share[1])
            start = max(first * stride - window.before[0], ready)
            stop = min((last - 1) * stride - window.before[0] + span, height)
            ready = max(stop, ready)
            for index, link in enumerate(links):
                rows = (start, stop) if index < middle else (first, last)
                if rows[0] < rows[1]:
                    task += link.rows(*rows, *addresses[index : index + 2])
        tasks.append(task)
    schedule.stage(tasks)
