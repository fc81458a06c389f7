"""What can be swept, the values offered for it, and typed values as a sweep takes them."""

import re
from collections.abc import Sequence

from atrous.engine.backends import choose_method
from atrous.engine.host import usable_cores
from atrous.engine.workload import RunConfig
from atrous.schema.analysis.layout import guess_layout
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.tensors import Dimensions

SETTINGS = {
    "dilation": "Dilation",
    "stride": "Stride",
    "padding": "Padding",
    "layout": "Layout",
    "method": "Method",
    "threads": "Threads",
    "input": "Input size",
}
OF_THE_WHOLE_NETWORK = ("threads", "input")
MOST_VALUES = 64
_OFFERED = {
    "dilation": "1 2 4 8",
    "stride": "1 2 3",
    "padding": "valid same centred",
    "layout": "NHWC NCHW",
    "method": "all",
}
_ALIGNMENT = 16  # networks like sizes that differ by whole output pixels


def swept_layers(setting: str, selected: Sequence[Layer]) -> list[Layer]:
    """Those of the selected layers that have the setting."""
    if setting == "method":
        return [layer for layer in selected if layer.inputs and layer.outputs]
    return [layer for layer in selected if setting in parameters_of(type(layer.op))]


def offered_values(setting: str, network: Network) -> str:
    """The values that the field starts with."""
    if setting == "threads":
        cores = usable_cores()
        return " ".join(map(str, sorted({*(2**n for n in range(cores.bit_length())), cores})))
    if setting != "input":
        return _OFFERED[setting]
    if not network.inputs or len(shape := network.inputs[0].shape or ()) != 4:
        return ""
    size = guess_layout(network, network.input_layers[0].port()).sizes(shape)[1]
    options = (_scaled(size, share) for share in (0.5, 0.625, 0.75, 0.875, 1.0))
    texts = (str(height) if height == width else f"{height}x{width}" for height, width in options)
    return " ".join(dict.fromkeys(texts))


def _scaled(size: Dimensions, share: float) -> Dimensions:
    step = _ALIGNMENT if min(size) >= 8 * _ALIGNMENT else 1
    return tuple(max(1, each - step * round(each * (1 - share) / step)) for each in size)


def split_values(setting: str, text: str) -> list[str]:
    """The values in a text, parted by spaces as in ``1 2 2,1``, or by commas as in ``1, 2, 4``."""
    values = [each for each in re.split(r"[,;]?\s+|;", text.strip(" ,;")) if each]
    if len(values) == 1:
        parts = values[0].split(",")
        lengths = {"dilation": (2,), "stride": (2,), "padding": (4, 6), "input": (3, 4, 5)}
        if len(parts) not in lengths.get(setting, ()) or not parts[0].isdecimal():
            values = parts
    if not 0 < len(values) <= MOST_VALUES:
        raise ModelError(f"give from 1 to {MOST_VALUES} values, with spaces between them")
    return list(dict.fromkeys(values))


def as_settings(
    setting: str,
    values: Sequence[str],
    network: Network,
    layers: Sequence[Layer],
    config: RunConfig,
) -> dict[str, str]:
    """For each setting, such as ``input=1,129,129,3``, the value as it was typed."""
    if setting == "method" and list(values) == ["all"]:
        choice = choose_method(network, layers[0].id, config.backend, device=config.device)
        if not (values := choice.alternatives):
            raise ModelError(f"{config.backend} has no choice of methods for this layer")
    if setting == "input":
        return {f"input={_whole_shape(value, network)}": value for value in values}
    return {f"{setting}={value}": value for value in values}


def _whole_shape(value: str, network: Network) -> str:
    """The first input's shape with this height and width, given as ``192`` or ``192x256``."""
    binding, size = network.inputs[0], re.fullmatch(r"([0-9]{1,9})(?:[x×,]([0-9]{1,9}))?", value)
    if size is None or binding.shape is None or len(binding.shape) != 4:
        return value
    layout = guess_layout(network, network[binding.layer].port())
    batch, _, channels = layout.sizes(binding.shape)
    shape = layout.shape(batch, (int(size[1]), int(size[2] or size[1])), channels)
    name = f"{binding.name}=" if len(network.inputs) > 1 else ""
    return name + ",".join(map(str, shape))
