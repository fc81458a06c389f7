"""Changing the parameters of layers. A value may break the network: that shows as a problem."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np

from atrous.schema.analysis.layout import layout_of
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer, LayerId, Tensor
from atrous.schema.ir.lineage import inherit, inherit_across_layouts
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import with_parameters, with_replacements
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.parameters import Bounds, Parameter, format_value, parameters_of
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.resize import Resize
from atrous.schema.layers.variables import Stateful
from atrous.schema.passes.initialization import weight_settings, with_new_weights
from atrous.schema.passes.layout.convert import switch_layers
from atrous.schema.passes.quantization import follow_types
from atrous.schema.tensors import FLOAT32, Quantization, TensorInfo


class Storage(StrEnum):
    """The types that an output can be given."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    INT8 = "int8"
    UINT8 = "uint8"
    INT16 = "int16"
    INT32 = "int32"
    INT64 = "int64"
    BOOL = "bool"


_OUTPUT_SETTINGS = {
    "dtype": Parameter("dtype", Storage.FLOAT32, None, False, None, tuple(Storage), Bounds()),
    "output_scale": Parameter("output_scale", 1.0, float, False, None, (), Bounds()),
    "zero_point": Parameter("zero_point", 0, int, False, None, (), Bounds()),
}
# Stands in for the input of a layer that is not connected yet.
_ANY_IMAGE = TensorInfo((1, 3, 3, 3))


def set_parameters(network: Network, layer_id: LayerId, /, **values: Any) -> Network:
    """Set parameters together. A new ``layout`` keeps the network's results."""
    return apply_settings(network, layer_id, as_settings(values))


def apply_settings(network: Network, layer_id: LayerId, settings: Iterable[str]) -> Network:
    """Set parameters from text, such as ``stride=2,1``."""
    return edit_together(network, [layer_id], settings)


def edit_together(
    network: Network, layer_ids: Collection[LayerId], settings: Iterable[str]
) -> Network:
    """Give each setting to those of the layers that have the parameter; at least one must."""
    texts, layers = split_settings(settings), [network[layer_id] for layer_id in layer_ids]
    who = network.label(layers[0].id) if len(layers) == 1 else f"the group of {len(layers)} layers"
    _require_known(texts, layers, who)
    values = {layer.id: _parse(layer, texts, network.label(layer.id)) for layer in layers}
    switched = [
        layer.id
        for layer in layers
        if values[layer.id].pop("layout", layout_of(layer)) != layout_of(layer)
    ]
    result = network
    if switched:
        result = inherit_across_layouts(network, switch_layers(network, switched))
    changed = [
        each
        for layer_id in values
        if values[layer_id] and layer_id in result.layers
        for each in _changed(result, result[layer_id], values[layer_id])
    ]
    edited = with_replacements(result, changed)
    if texts.keys() & _OUTPUT_SETTINGS:
        edited = follow_types(result, edited)
    return inherit(result, edited)


def configured(network: Network, layer: Layer, texts: Mapping[str, str]) -> list[Layer]:
    """The weights of a layer that is about to be added, and then the layer, with its settings."""
    _require_known(texts, [layer], layer.op.type_name)
    values = _parse(layer, texts, layer.op.type_name)
    sizes = {name: values.pop(name) for name in weight_settings(layer.op) if name in values}
    [layer] = _changed(network, layer, values) or [layer]
    if not layer.op.initializable:
        return [layer]
    return with_new_weights(network, layer, network.info(layer.input(0)) or _ANY_IMAGE, sizes)


def settings_of(layer: Layer) -> Mapping[str, Parameter]:
    """All that can be set: parameters, the sizes of weights, and the type of the output."""
    typed = layer.outputs and not isinstance(layer.op, Constant | Opaque | ControlFlow | Stateful)
    extras = weight_settings(layer.op) | (_OUTPUT_SETTINGS if typed else {})
    return {**parameters_of(type(layer.op)), **extras}


def as_settings(values: Mapping[str, Any]) -> tuple[str, ...]:
    plain = {name: tuple(each) if isinstance(each, list) else each for name, each in values.items()}
    return tuple(f"{name}={format_value(value)}" for name, value in plain.items())


def split_settings(settings: Iterable[str]) -> dict[str, str]:
    texts = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise ModelError(f"'{setting}' is not PARAM=VALUE, as in dilation=2")
        texts[name.strip().lower().replace("-", "_")] = text.strip()
    return texts


def _require_known(names: Iterable[str], layers: Sequence[Layer], who: str) -> None:
    known = dict.fromkeys(each for layer in layers for each in settings_of(layer))
    for name in names:
        if name not in known:
            similar = difflib.get_close_matches(name, known, n=1)
            listed = f"it has {', '.join(known) or 'none'}"
            hint = f"did you mean '{similar[0]}'?" if similar else listed
            raise ModelError(f"{who} has no parameter '{name}'; {hint}")


def _parse(layer: Layer, texts: Mapping[str, str], who: str) -> dict[str, Any]:
    known = settings_of(layer)
    try:
        return {name: known[name].parse(text) for name, text in texts.items() if name in known}
    except ModelError as error:
        raise ModelError(f"{who}: {error}") from None


def _changed(network: Network, layer: Layer, values: Mapping[str, Any]) -> list[Layer]:
    """The layers to put in: any new weights, then the layer. None, if it stays as it is."""
    own, sizes, types = (
        {name: value for name, value in values.items() if name in group}
        for group in (parameters_of(type(layer.op)), weight_settings(layer.op), _OUTPUT_SETTINGS)
    )
    changed = with_parameters(layer, **{**_implied(layer, own), **own}) if own else layer
    if isinstance(changed.op, Splitter) and own.keys() & {"sizes", "parts"}:
        changed = _with_output_count(changed, len(changed.op.sizes) or changed.op.parts)
    if types:
        pairs = zip(changed.outputs, map(network.info, changed.ports), strict=True)
        changed = replace(changed, outputs=tuple(_retyped(*pair, types) for pair in pairs))
    constants: list[Layer] = []
    if sizes:
        x = network.info(layer.input(0))
        try:
            if x is None:
                raise ModelError("the shape of its input is not known")
            *constants, changed = with_new_weights(network, changed, x, sizes, keep=True)
        except ModelError as error:
            raise network.error(layer.id, str(error)) from None
    same = (changed.op, changed.inputs, changed.outputs) == (layer.op, layer.inputs, layer.outputs)
    return [] if same else [*constants, changed]


def _implied(layer: Layer, values: Mapping[str, Any]) -> dict[str, Any]:
    """Reset whatever would override the new values."""
    match layer.op:
        case Pooling() if "size" in values:
            return {"whole_map": False}
        case Resize() if "size" in values:
            return {"scale": (0.0, 0.0)}
        case Splitter() if "parts" in values:
            return {"sizes": ()}
    return {}


def _with_output_count(layer: Layer, count: int) -> Layer:
    bounds = parameters_of(Splitter)["parts"].bounds
    if not bounds.lowest <= count <= bounds.highest:
        return layer
    added = (replace(layer.outputs[-1], name=""),) * (count - len(layer.outputs))
    return replace(layer, outputs=(*layer.outputs, *added)[:count])


def _retyped(tensor: Tensor, info: TensorInfo | None, values: Mapping[str, Any]) -> Tensor:
    known = info or tensor
    dtype = np.dtype(str(values["dtype"])) if "dtype" in values else known.dtype
    dtype = FLOAT32 if dtype is None else dtype
    quantization = known.quantization if dtype.kind in "iu" else None
    if values.keys() & {"output_scale", "zero_point"}:
        old = quantization or Quantization.per_tensor(1)
        with np.errstate(over="ignore"):
            scale = float(np.float32(values.get("output_scale", old.scale)))
        quantization = Quantization.per_tensor(scale, values.get("zero_point", old.zero_point))
    if quantization and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        if not limits.min <= quantization.zero_point <= limits.max:
            raise ModelError(f"a zero_point of {quantization.zero_point} is outside {dtype.name}")
    return replace(tensor, dtype=dtype, quantization=quantization)
