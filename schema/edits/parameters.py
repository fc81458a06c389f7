"""Changing the parameters of layers. A value may break the network: that shows as a problem."""

import difflib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from atrous.schema.edits.layout import layout_of, switch_layers
from atrous.schema.edits.rewiring import with_parameters, with_replacements
from atrous.schema.errors import ModelError
from atrous.schema.graph import Layer, LayerId
from atrous.schema.layers.joining import Splitter
from atrous.schema.layers.parameters import Parameter, format_value, parameters_of
from atrous.schema.layers.pooling import Pooling
from atrous.schema.layers.resize import Resize
from atrous.schema.network import Network


def set_parameters(network: Network, layer_id: LayerId, **values: Any) -> Network:
    """Set parameters together. A new ``layout`` keeps the network's results."""
    return apply_settings(network, layer_id, as_settings(values))


def apply_settings(network: Network, layer_id: LayerId, settings: Iterable[str]) -> Network:
    """Set parameters from text, such as ``stride=2,1``."""
    return edit_together(network, [layer_id], settings)


def edit_together(
    network: Network, layer_ids: Collection[LayerId], settings: Iterable[str]
) -> Network:
    """Give each setting to those of the layers that have the parameter; at least one must."""
    texts = split_settings(settings)
    layers = [network[layer_id] for layer_id in layer_ids]
    for name in texts:
        if not any(name in settings_of(layer) for layer in layers):
            raise _unknown(network, layers, name)
    values = {layer.id: _parse(network, layer, texts) for layer in layers}
    switched = [
        layer.id
        for layer in layers
        if values[layer.id].pop("layout", layout_of(layer)) != layout_of(layer)
    ]
    if switched:
        network = switch_layers(network, switched)
    changed = (_changed(network[key], values[key]) for key in values if key in network.layers)
    return with_replacements(network, (each for each in changed if each is not network[each.id]))


def settings_of(layer: Layer) -> Mapping[str, Parameter]:
    return parameters_of(type(layer.op))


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


def _parse(network: Network, layer: Layer, texts: Mapping[str, str]) -> dict[str, Any]:
    known = settings_of(layer)
    try:
        return {name: known[name].parse(text) for name, text in texts.items() if name in known}
    except ModelError as error:
        raise ModelError(f"{network.label(layer.id)}: {error}") from None


def _unknown(network: Network, layers: Sequence[Layer], name: str) -> ModelError:
    known = list(dict.fromkeys(each for layer in layers for each in settings_of(layer)))
    similar = difflib.get_close_matches(name, known, n=1)
    hint = f"did you mean '{similar[0]}'?" if similar else f"it has {', '.join(known) or 'none'}"
    who = network.label(layers[0].id) if len(layers) == 1 else f"the group of {len(layers)} layers"
    return ModelError(f"{who} has no parameter '{name}'; {hint}")


def _changed(layer: Layer, values: Mapping[str, Any]) -> Layer:
    changed = with_parameters(layer, **{**_implied(layer, values), **values})
    if isinstance(changed.op, Splitter) and values.keys() & {"sizes", "parts"}:
        changed = _with_output_count(changed, len(changed.op.sizes) or changed.op.parts)
    same = not values or (changed.op == layer.op and changed.inputs == layer.inputs)
    return layer if same else changed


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
