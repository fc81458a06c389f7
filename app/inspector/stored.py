"""What the file itself says of the model, or of the selected layer."""

from atrous.app.document import Document
from atrous.app.inspector.section import Section
from atrous.app.widgets import Text
from atrous.schema import file_metadata, file_operators

_MOST_LINES = 60


class InTheFile(Section):
    """The model's metadata, or a layer's operator and attributes under the format's names."""

    def __init__(self, document: Document) -> None:
        super().__init__("In the file")
        self._document = document
        self.text = Text(muted=True)
        self.column.addWidget(self.text)

    def refresh(self) -> None:
        document, layer, lines = self._document, self._document.current, []
        if layer and len(document.selection) == 1:
            for name, attributes in file_operators(document.network, layer.id):
                lines += [name, *(f"    {key}: {value}" for key, value in attributes.items())]
        elif not (layer or document.selected_edge):
            lines = [f"{name}: {value}" for name, value in file_metadata(document.network).items()]
        if len(lines) > _MOST_LINES:
            lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]
        is_edited = layer and document.original.layers.get(layer.id) is not layer
        self.heading.setText("In the file, before any edit" if is_edited else "In the file")
        self.text.setText("\n".join(lines))
        self.setVisible(bool(lines))
