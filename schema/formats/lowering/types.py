"""Computing a layer in another type than its tensors are stored in."""

import functools
from dataclasses import replace

import numpy as np

from atrous.schema.draft import Draft
from atrous.schema.formats.lowering.site import Result, Rewrite, Site
from atrous.schema.graph import Port, Tensor
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.boundary import Constant, Input, Output
from atrous.schema.layers.conversion import Cast, Dequantize, Quantize
from atrous.schema.layers.elementwise import Comparison
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.network import Network
from atrous.schema.tensors import FLOAT16, FLOAT32, INT8, UINT8, DType, Quantization, TensorInfo

_NOT_NUMBERS = ("indices", "condition")
_WORTH_KEEPING_COMPRESSED = 1024  # elements


def numeric_inputs(site: Site) -> dict[int, TensorInfo]:
    """By slot, the inputs that the layer computes with."""
    return {
        slot: info
        for slot, info in enumerate(site.inputs)
        if info and site.op.slot(slot).name not in _NOT_NUMBERS
    }


def numeric_outputs(site: Site) -> tuple[TensorInfo, ...]:
    return () if isinstance(site.op, ArgMinMax | Comparison) else site.outputs


def is_encoded(info: TensorInfo) -> bool:
    return info.quantization is not None or info.dtype == FLOAT16


def converted(site: Site, port: Port, source: TensorInfo, target: TensorInfo) -> Port:
    """The same numbers in the type of ``target``."""
    if (source.dtype, source.quantization) == (target.dtype, target.quantization):
        return port
    if source.value is not None and isinstance(site.draft[port.layer].op, Constant):
        compact = source.dtype.itemsize <= 2 and source.size >= _WORTH_KEEPING_COMPRESSED
        if not (compact and is_encoded(source) and target.dtype == FLOAT32):
            value = target.from_real(source.to_real(source.value))
            return site.constant(value, target.quantization)
    if target.quantization:
        return site.add(Quantize(), port, like=target)
    widens = is_encoded(source) and target.dtype == FLOAT32
    return site.add(Dequantize() if widens else Cast(), port, like=target)


def in_type(site: Site, inner: TensorInfo) -> Result:
    """Convert the inputs to the type of ``inner``, compute in it, and convert the results."""
    operands = site.operands
    for slot, info in numeric_inputs(site).items():
        operands[slot] = converted(site, site.port(slot), info, inner)
    if not numeric_outputs(site):
        return site.add(site.op, *operands, like=site.output)
    results = site.add_several(site.unwired, *operands, like=[inner] * len(site.outputs))
    pairs = zip(results, site.outputs, strict=True)
    ports = [converted(site, port, inner, info) for port, info in pairs]
    return ports[0] if len(ports) == 1 else ports


def in_float(site: Site, dtype: DType = FLOAT32) -> Result:
    return in_type(site, TensorInfo((), dtype))


def computes(rewrite: Rewrite) -> Rewrite:
    """For rewrites into arithmetic, whose steps have no quantization of their own."""

    @functools.wraps(rewrite)
    def on_plain_numbers(site: Site) -> Result:
        infos = (*numeric_inputs(site).values(), *site.outputs)
        return in_float(site) if any(map(is_encoded, infos)) else rewrite(site)

    return on_plain_numbers


def computes_fractions(rewrite: Rewrite) -> Rewrite:
    """As ``computes``, for rewrites whose steps would be wrong on plain integers too."""

    @functools.wraps(rewrite)
    def on_floats(site: Site) -> Result:
        infos = (*numeric_inputs(site).values(), *site.outputs)
        return rewrite(site) if all(info.dtype == FLOAT32 for info in infos) else in_float(site)

    return on_floats


def absorb_quantization(network: Network) -> Network:
    """Where only a clamp's result is quantized, as QDQ models have it, quantize its input alike."""
    changed = {}
    for layer in network.order:
        uses, info = network.uses.get(layer.port(), ()), network.info(layer.port())
        if len(layer.outputs) != 1 or len(uses) != 1 or not info or info.dtype != FLOAT32:
            continue
        reader = network[uses[0].layer]
        clamps = isinstance(reader.op, Activation) and reader.op.clamp
        source = network.info(layer.input(0))
        if clamps and source and source.quantization and not isinstance(layer.op, Dequantize):
            after = network.info(reader.port())
            if after and after.quantization and after.quantization.axis is None:
                tensor = replace(
                    layer.outputs[0], dtype=after.dtype, quantization=after.quantization
                )
                changed[layer.id] = replace(layer, outputs=(tensor,))
    return network.with_layers(*changed.values()) if changed else network


def to_signed(network: Network) -> Network:
    """Store every quantized uint8 tensor as int8, but for the inputs and outputs themselves."""
    draft = Draft(network)
    unsigned = {
        port: info
        for port, info in network.analysis.tensors.items()
        if info.dtype == UINT8 and info.quantization
    }
    for port, info in unsigned.items():
        assert info.quantization
        layer = draft[port.layer]
        shifted = tuple(zero - 128 for zero in info.quantization.zero_points)
        quantization: Quantization = replace(info.quantization, zero_points=shifted)
        tensor = replace(layer.outputs[port.output], dtype=INT8, quantization=quantization)
        readers = draft.uses(port)
        ends = [use for use in readers if isinstance(draft[use.layer].op, Output)]
        if isinstance(layer.op, Input):
            name = f"{layer.name}/int8"
            signed = draft.add(Quantize(), port, name=name, tensor=replace(tensor, name=name))
            for use in set(readers) - set(ends):
                draft.connect(use, signed)
            continue
        outputs = (*layer.outputs[: port.output], tensor, *layer.outputs[port.output + 1 :])
        op = layer.op
        if isinstance(op, Constant):
            op = replace(op, value=(op.value ^ np.uint8(128)).view(INT8))
        draft.update(layer.id, op=op, outputs=outputs)
        for use in ends:
            back = Tensor("", UINT8, info.quantization)
            draft.connect(use, draft.add(Quantize(), port, tensor=back, before=use.layer))
    return draft.finish()
