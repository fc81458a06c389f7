"""Reading the constant inputs of a layer under repair, and giving it others."""

from dataclasses import replace

import numpy as np

from atrous.schema.diagnosis.sizes.findings import Finding, warning
from atrous.schema.diagnosis.sizes.run_time import Helpers
from atrous.schema.diagnosis.sizes.site import Site
from atrous.schema.ir.graph import Layer, Port, Tensor
from atrous.schema.ir.queries import constant_info, stored_constant
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.tensors import FLOAT16, Array, Quantization, TensorInfo, format_shape


def constant_slots(site: Site) -> list[int]:
    """The inputs of a layer that were constants, apart from filters and parameters."""
    constants, ports = site.trace.constraints.constants, site.original.inputs
    if isinstance(site.layer.op, Weighted) or site.layer.id in constants:
        return []
    slots = enumerate(ports[: min(len(site.old.inputs), len(site.layer.inputs))])
    return [slot for slot, port in slots if port and port.layer in constants]


def old_constant(site: Site, slot: int) -> TensorInfo | None:
    """The constant that a layer read, with its values as they are stored."""
    earlier, port = site.trace.earlier, site.original.input(slot)
    if stored := stored_constant(earlier, port):
        return constant_info(stored)
    info, value = earlier.info(port), ConstantEvaluator(earlier).value(port)
    return replace(info, value=value) if info and value is not None else None


def real(info: TensorInfo) -> Array:
    """The numbers that a constant stands for, in double precision."""
    assert info.value is not None
    return info.to_real(info.value).astype(np.float64)


def tolerance_of(info: TensorInfo) -> float:
    """How far the storage of a constant may have moved its values."""
    if info.quantization:
        return max(info.quantization.scales) * 1.001
    values = np.abs(real(info))
    largest = values[np.isfinite(values)].max(initial=0)
    return float(largest * (1e-3 if info.dtype == FLOAT16 else 1e-6 * (info.dtype.kind == "f")))


def replaced(
    site: Site, slot: int, old: TensorInfo, values: Array, kind: str, caveat: str = ""
) -> Finding | None:
    """The finding that gives a layer a constant of these real values, stored as the old one was."""
    new = stored_like(old, values)
    port = site.layer.input(slot)
    assert port
    assert new.value is not None
    current = stored_constant(site.graph, port)
    if current and (info := constant_info(current)).quantization == new.quantization:
        assert info.value is not None
        if np.array_equal(info.value, new.value):
            return warning(caveat)
    source = current or site.graph[port.layer]
    name = _name_for(source, site.layer)
    layers = [Layer(name, Constant(new.value), (), (Tensor(name, new.dtype, new.quantization),))]
    if current and current.id != port.layer:  # compressed, and read through a Dequantize
        widening = site.graph[port.layer]
        name = _name_for(widening, site.layer)
        tensor = replace(widening.outputs[0], name=name, stale_shape=None)
        layers.insert(0, Layer(name, widening.op, (layers[0].port(),), (tensor,)))
    reader, *_ = Helpers(site.layer).feeding(site.layer, slot, layers[0].port())
    message = f"its {kind} of {format_shape(old.shape)} was made for another size"
    label = f"Make the {kind} anew, as {format_shape(new.shape)}"
    return Finding(message, label, (reader, *layers), caveat, harmful=True)


def _name_for(source: Layer, reader: Layer) -> str:
    """A name that tells the copies apart, if a constant had several readers."""
    stem, suffix = source.name, f"@{reader.name}"
    return stem if not stem or stem.endswith(suffix) else stem + suffix


def stored_like(old: TensorInfo, values: Array) -> TensorInfo:
    """The values in the old type. A scale that is too fine for their range grows."""
    quantization = old.quantization
    if quantization and quantization.axis is not None:
        quantization = Quantization.per_tensor(max(quantization.scales), quantization.zero_point)
    if quantization:
        limits, scale, zero = np.iinfo(old.dtype), quantization.scale, quantization.zero_point
        ends = (limits.min - zero, values.min()), (limits.max - zero, values.max())
        needed = max((value / steps for steps, value in ends if steps), default=scale)
        if needed > scale * 1.004:
            quantization = Quantization.per_tensor(float(np.float32(needed)), zero)
    elif old.dtype.kind in "iu":
        values = np.rint(values)
    info = TensorInfo(values.shape, old.dtype, quantization)
    return replace(info, value=np.array(info.from_real(values), order="C"))


def computed(site: Site, slot: int, helpers: Helpers, port: Port, found: Finding) -> Finding | None:
    """The finding that has a layer read what the helpers compute, unless it does so already."""
    current = site.layer.input(slot)
    is_computed = current != site.original.input(slot) and not stored_constant(site.graph, current)
    if is_computed and helpers.gives(site.graph, port, current):
        return warning(found.caveat)
    return found._replace(layers=helpers.feeding(site.layer, slot, port), harmful=True)
