"""The settings of the selected layers, derived from their declarations."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from atrous.app.document import Document
from atrous.app.inspector.fields import Field, NumbersField, ShapeField, field_for
from atrous.app.inspector.footprint import Footprint
from atrous.app.inspector.section import Caption, Row, Section
from atrous.app.widgets import Text, sentence
from atrous.engine.pictures import picture_layout
from atrous.schema import Network
from atrous.schema.edits.commands import Command, SetInputShapes, SetParameters
from atrous.schema.edits.parameters import Storage, settings_of
from atrous.schema.edits.references import reference
from atrous.schema.formats import FORMATS
from atrous.schema.ir.graph import Layer
from atrous.schema.layers.boundary import Input
from atrous.schema.layers.convolution import TransposeConvolution2d
from atrous.schema.layers.geometry import Sliding, Window
from atrous.schema.layers.operation import LayerError, Role
from atrous.schema.layers.parameters import Parameter, format_value, parameters_of
from atrous.schema.layers.weighted import Weighted
from atrous.schema.passes.initialization import weight_settings
from atrous.schema.tensors import Dimensions, Symbol

_OWN_LAYOUTS = {"tflite": "NHWC", "onnx": "NCHW"}


def axis_names(shape: Dimensions) -> list[str]:
    names = [f"axis {axis}" for axis in range(len(shape))]
    if layout := picture_layout(shape):
        words = {"N": "batch", "H": "height", "W": "width", "C": "channels"}
        names = [words[letter] for letter in layout.value]
    return names


def resize_input(network: Network, layer: Layer, shape: Dimensions) -> SetInputShapes:
    """A dynamic dimension that keeps its value stays dynamic."""
    assert isinstance(layer.op, Input)
    pairs = zip(shape, layer.op.shape, strict=True)
    sizes = tuple(-1 if isinstance(old, Symbol) and new == old else new for new, old in pairs)
    which = f"{reference(network, layer.id)}=" if len(network.input_layers) > 1 else ""
    if which and which != f"{layer.name}=":
        which = f"{layer.op.binding_id}="
    return SetInputShapes((which + format_value(sizes),))


class Settings(Section):
    """Each field goes to those of the selected layers that have its parameter."""

    def __init__(self, title: str, document: Document) -> None:
        super().__init__(title)
        self.document = document
        self.fields: dict[str, Field] = {}
        self._captions: dict[str, Caption] = {}
        self._owners: dict[str, list[Layer]] = {}
        self._stock: dict[Hashable, tuple[Row, Field]] = {}
        self._selection: Hashable = None

    def offered(self, layer: Layer) -> dict[str, Parameter]:
        raise NotImplementedError

    def value(self, layer: Layer, name: str) -> Any:
        raise NotImplementedError

    def refresh(self) -> None:
        """Fields stay while the same ones are needed, so that the focus does."""
        layers = self.document.selected_layers
        parameters: dict[str, Parameter] = {}
        self._owners = {}
        for layer in reversed(layers):
            for name, parameter in self.offered(layer).items():
                if _form(parameters.setdefault(name, parameter)) == _form(parameter):
                    self._owners.setdefault(name, []).append(layer)
        shape = layers[0].op.shape if len(layers) == 1 and isinstance(layers[0].op, Input) else ()
        rows = {
            name: self._row_for(parameter, tuple(axis_names(shape)) if name == "shape" else ())
            for name, parameter in parameters.items()
        }
        fields = {name: field for name, (_, field) in rows.items()}
        if is_other := list(fields.values()) != list(self.fields.values()):
            self.show_rows([row for row, _ in rows.values()])
            self.fields, self._captions = fields, {x: row.caption for x, (row, _) in rows.items()}
        if is_other or self._selection != self.document.selection:
            self._selection = self.document.selection
            for field in self.fields.values():
                field.start_afresh()
        for name in self.fields:
            self._show(name, len(layers))
        self.setVisible(bool(parameters))

    def prepare_for(self, layer: Layer) -> None:
        """Make a layer's fields ahead of its selection."""
        for parameter in self.offered(layer).values():
            self._row_for(parameter)

    def make_field(self, parameter: Parameter) -> Field:
        return field_for(parameter)

    def _row_for(self, parameter: Parameter, axes: tuple[str, ...] = ()) -> tuple[Row, Field]:
        """``axes`` are the names of an input's, if this is its shape."""
        if (key := (_form(parameter), axes)) not in self._stock:
            field = ShapeField(parameter, axes) if axes else self.make_field(parameter)
            field.edited.connect(self._apply)
            field.misread.connect(self._refuse)
            self._stock[key] = self.new_row(field), field
        return self._stock[key]

    def _show(self, name: str, selected: int) -> None:
        owners, network = self._owners[name], self.document.network
        value = self.value(owners[0], name)
        resolved = network.analysis.resolved.get(owners[0].id)
        outcome = getattr(resolved.op, name, value) if resolved else value
        is_wired = _is_wired(owners[0], name)
        self.fields[name].show_value(outcome if is_wired else value, outcome)
        notes = {
            "computed": is_wired,
            "mixed": any(self.value(layer, name) != value for layer in owners[1:]),
            f"{len(owners)} of {selected}": len(owners) < selected,
        }
        note = ",\n".join(text for text, applies in notes.items() if applies)
        self._captions[name].setText(_caption(name) + (f"\n({note})" if note else ""))
        self._captions[name].setToolTip(
            "Other layers compute it. A value typed here takes their place." if is_wired else ""
        )

    def _apply(self, value: Any, gesture: Hashable) -> None:
        field, document = self.sender(), self.document
        assert isinstance(field, Field)
        name = field.parameter.name
        if not (owners := self._owners.get(name)):
            return
        ids = tuple(layer.id for layer in owners)
        gesture = gesture and (gesture, ids)
        base = document.base(gesture)
        command: Command
        if isinstance(field, ShapeField):
            command = resize_input(base, base[ids[0]], value)
        else:
            command = SetParameters.of(base, ids, **{name: value})
        document.apply(command, gesture=gesture)
        self.refresh()  # a value that was refused goes back

    def _refuse(self, reason: str) -> None:
        self.document.refused.emit(reason)
        self.refresh()


class Parameters(Settings):
    """The selected layers' parameters."""

    def __init__(self, document: Document) -> None:
        super().__init__("", document)
        self._shared: set[str] = set()  # the parameters that every selected layer has
        self.layout_note = Text(muted=True)
        self.footprint = Footprint()  # the inspector places it
        self.column.addWidget(self.layout_note)

    def offered(self, layer: Layer) -> dict[str, Parameter]:
        # Among layers of several types, a name such as `a` would mean nothing.
        parameters = parameters_of(type(layer.op))
        is_plain = isinstance(layer.op, Sliding)
        return {name: each for name, each in parameters.items() if is_plain or name in self._shared}

    def value(self, layer: Layer, name: str) -> Any:
        return getattr(layer.op, name)

    def refresh(self) -> None:
        kinds = {type(each.op) for each in self.document.selected_layers}
        names = [set(parameters_of(kind)) for kind in kinds]
        self._shared = set.intersection(*names) if names else set()
        super().refresh()
        document, layer = self.document, self.document.current
        self.footprint.show_window(_window(document.network, layer) if layer else None)
        source, layout = document.network.source, layer and getattr(layer.op, "layout", None)
        own = _OWN_LAYOUTS.get(source.format, "") if source else ""
        is_foreign = bool(own and layout and layout.channels_first != (own == "NCHW"))
        if source and is_foreign:
            note = f"{FORMATS[source.format]} has only {own}, which saving restores."
            self.layout_note.setText(f"{note} An .armnn file keeps this layout.")
        self.layout_note.setVisible(is_foreign)


class WeightSizes(Settings):
    """The kernel's size and the like. A change makes new weights, so it waits for Enter."""

    def __init__(self, document: Document) -> None:
        super().__init__("Size of the weights", document)
        self.setToolTip("Another size gives the layer new, untrained weights")

    def offered(self, layer: Layer) -> dict[str, Parameter]:
        known = layer.id in self.document.network.analysis.resolved
        return weight_settings(layer.op) if known else {}

    def value(self, layer: Layer, name: str) -> Any:
        x, weights, bias = self.document.network.analysis.resolved[layer.id].inputs
        assert x
        assert weights
        assert isinstance(layer.op, Weighted)
        filters = weights.shape[layer.op.filter_axis]
        if isinstance(layer.op, Sliding) and name == "kernel":
            return layer.op.kernel(x.shape, weights.shape)
        if isinstance(layer.op, Sliding) and name == "depth_multiplier":
            return filters // layer.op.layout.sizes(x.shape)[2]
        return bias is not None if name == "bias" else filters

    def make_field(self, parameter: Parameter) -> Field:
        field = field_for(parameter)
        for spin in field.spins if isinstance(field, NumbersField) else ():
            spin.setKeyboardTracking(False)
        return field


class OutputType(Settings):
    """The type and quantization of the selected layers' outputs."""

    def __init__(self, document: Document) -> None:
        super().__init__("Type of the output", document)

    def offered(self, layer: Layer) -> dict[str, Parameter]:
        settings = settings_of(layer)
        known = self.document.network.info(layer.port()) or next(iter(layer.outputs), None)
        if "dtype" not in settings or not known or str(known.dtype) not in set(Storage):
            return {}
        is_integer = np.dtype(known.dtype).kind in "iu"
        names = ("dtype", "output_scale", "zero_point") if is_integer else ("dtype",)
        return {name: settings[name] for name in names}

    def value(self, layer: Layer, name: str) -> Any:
        known = self.document.network.info(layer.port()) or layer.outputs[0]
        if name == "dtype":
            return Storage(str(known.dtype))
        if name == "zero_point":
            return known.quantization.zero_point if known.quantization else 0
        return known.quantization.scale if known.quantization else "none"


def _form(parameter: Parameter) -> Parameter:
    return replace(parameter, default=None)


def _caption(name: str) -> str:
    return {"dtype": "Type"}.get(name, sentence(name.replace("_", " ")))


def _is_wired(layer: Layer, name: str) -> bool:
    slots = enumerate(layer.op.slots)
    return any(s.role is Role.DYNAMIC and s.name == name and layer.input(i) for i, s in slots)


def _window(network: Network, layer: Layer) -> Window | None:
    resolved = network.analysis.resolved.get(layer.id)
    if resolved is None or not isinstance(resolved.op, Sliding):
        return None
    try:
        window = resolved.op.window(*(info.shape for info in resolved.inputs[:2] if info))
    except LayerError:
        return None
    if isinstance(resolved.op, TransposeConvolution2d):  # its kernel slides over the output
        return replace(window, image=window.output, output=window.image)
    return window
