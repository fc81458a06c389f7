"""The ``cpu`` backend: SIMD kernels in Numba, run from a table of calls.

``lowering`` turns a plan into a ``schedule`` of calls to ``kernels``, ``linking`` gives it memory,
and ``program`` runs it.
"""

from atrous.engine.backends.cpu.kernels import FOR_ALL, FOR_BYTES, FOR_DETECTORS, Kernel, prepared
from atrous.engine.backends.cpu.lowering import lower
from atrous.engine.backends.cpu.lowering.methods import choose, has_kernel
from atrous.engine.backends.cpu.program import CpuProgram, device_name
from atrous.engine.planner import make_plan, planned_method
from atrous.engine.program import MethodChoice, Options, Program
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network
from atrous.schema.layers.detection import DetectionPostProcess


def kernels_for(network: Network) -> list[Kernel]:
    """The kernels of convolutional networks that this one, or any edit of it, can need."""
    tensors = network.analysis.tensors.values()
    has_bytes = any(info.quantization and info.value is None for info in tensors)
    detects = any(isinstance(layer.op, DetectionPostProcess) for layer in network.layers.values())
    return FOR_ALL + FOR_BYTES * has_bytes + FOR_DETECTORS * detects


def build(network: Network, options: Options) -> Program:
    for kernel in kernels_for(network):
        prepared(kernel)
    plan = make_plan(network, options.keep, has_kernel, strided=True, on_bytes=True)
    return CpuProgram(network, plan, lower(network, plan, options))


def method(network: Network, layer: LayerId, options: Options) -> MethodChoice:
    return planned_method(network, layer, has_kernel, choose, strided=True, on_bytes=True)


def devices() -> list[str]:
    return [device_name()]
