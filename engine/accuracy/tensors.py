"""Capturing a network's tensors, and reading them as real values and images."""

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

import numpy as np

from atrous.engine.workload import Workload
from atrous.schema.analysis.layout import guess_layout
from atrous.schema.ir.dynamic_dims import with_stand_ins
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array, Dimensions, TensorInfo

_with_stand_ins: WeakKeyDictionary[Network, Mapping[Port, TensorInfo]] = WeakKeyDictionary()


def capture(workload: Workload, ports: Iterable[Port]) -> dict[Port, Array]:
    """Run once, on a plan of its own, and return these tensors' stored values."""
    wanted = list(ports)
    session = workload.config.session(workload.network, wanted)
    with workload.cancelling(session):
        session.run(workload.inputs)
    return {port: session.tensor(port) for port in wanted}


def tensor_info(network: Network, port: Port | None) -> TensorInfo:
    """A tensor of a network that can run. If its size depends on data, only its type is known."""
    if info := network.info(port):
        return info
    if network not in _with_stand_ins:
        _with_stand_ins[network] = with_stand_ins(network).analysis.tensors
    return (port and _with_stand_ins[network].get(port)) or TensorInfo(())


def output_ports(network: Network) -> list[Port]:
    """The tensors that a valid network returns, in order."""
    return [port for layer in network.output_layers if (port := layer.input(0))]


def channels_last(network: Network, port: Port, stored: Array) -> Array:
    """A tensor's real values, as NHWC if it has rank 4."""
    real = tensor_info(network, port).to_real(stored)
    return guess_layout(network, port).to_channels_last(real) if real.ndim == 4 else real


def as_channels(network: Network, port: Port, stored: Array) -> Array:
    """Real values as [channels, height, width], to be shown. Of a batch, the first item."""
    real = channels_last(network, port, stored).astype(np.float32)
    if not real.size:
        return np.zeros((0, 1, 1), np.float32)
    if real.ndim == 4:
        return np.asarray(np.moveaxis(real[0], -1, 0))
    return real.reshape(-1, *(1, 1, *real.shape)[-2:])


def resample(images: Array, size: Dimensions) -> Array:
    """Images of [batch, height, width, ...] at another size, by their nearest pixels."""
    for axis, wanted in enumerate(size, start=1):
        nearest = (np.arange(wanted) + 0.5) * images.shape[axis] / max(wanted, 1)
        images = images.take(nearest.astype(int), axis)
    return images


def saturation(info: TensorInfo, stored: Array) -> float | None:
    """The share of a quantized tensor's values at the ends of its range; None for other tensors.

    An end that stands for zero does not count: a ReLU puts values there on purpose.
    """
    if not info.quantization or not stored.size:
        return None
    limits = np.iinfo(info.dtype)
    ends = [end for end in (limits.min, limits.max) if end != info.quantization.zero_point]
    return sum(int(np.count_nonzero(stored == end)) for end in ends) / stored.size
