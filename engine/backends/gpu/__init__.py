"""What GPU backends share, whatever their interface.

A backend brings a ``Device`` and the kernels. ``lowering`` turns the planner's nodes into launches
of those, ``schedule`` adds the transfers, ``memory`` places the tensors, and ``program`` runs them.
"""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from atrous.engine.backends.gpu import lowering
from atrous.engine.backends.gpu.device import Device, GroupTooLargeError, Limits
from atrous.engine.backends.gpu.lowering.tiling import TILE_QUADS
from atrous.engine.backends.gpu.program import DeviceProgram
from atrous.engine.memory import live_bytes
from atrous.engine.planner import planned_method
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.analysis.summary import weight_bytes
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_SCRATCH_SHARE = 0.18  # of the memory that a network cannot do without


def build(network: Network, options: Options, device: Device) -> Program:
    """Plan a network for a device, with smaller work-groups if a kernel turns out to need them."""
    while True:
        limits = _limits_for(network, device)
        with contextlib.suppress(GroupTooLargeError), device.explaining():
            return DeviceProgram(network, options, device, limits)


def method(network: Network, layer: LayerId, device: Device) -> MethodChoice:
    """How the device would run a layer."""
    limits = _limits_for(network, device)
    return planned_method(
        network,
        layer,
        lambda node: not lowering.refusal(node, limits),
        lambda node: lowering.choose(node, limits),
        strided=True,
    )


def pick_device(found: Sequence[Device], wanted: str | None, interface: str) -> Device:
    """The device with this name, position from 0, or part of its name in any letter case."""
    if not wanted:
        return found[0]
    text = wanted.strip().casefold()
    matches = (
        [each for each in found if each.name.casefold() == text]
        or [each for index, each in enumerate(found) if str(index) == text]
        or [each for each in found if text in each.name.casefold() and len(text) > 1]
    )
    if not matches:
        listed = "; ".join(f"{index}: {each.name}" for index, each in enumerate(found))
        raise ModelError(f"there is no {interface} device '{wanted}': choose from {listed}")
    return matches[0]


def _limits_for(network: Network, device: Device) -> Limits:
    if (size := device.limits.group_size) < TILE_QUADS:
        raise ModelError(
            f"{device.name} allows work-groups of {size}, and the kernels need {TILE_QUADS}: "
            "choose another device or the cpu backend"
        )
    least = weight_bytes(network) + max(live_bytes(network).values(), default=0)
    return replace(device.limits, scratch_bytes=int(_SCRATCH_SHARE * least))
