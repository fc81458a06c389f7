"""The actions that edit the network: each turns the selection into a command."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from atrous.app.dialogs.palette import PaletteDialog
from atrous.app.document import Document
from atrous.app.jobs import Job
from atrous.app.messages import ask, choose_to_open, choose_to_save, file_filter, present
from atrous.app.widgets import counted, short_name
from atrous.schema import ModelError, Network
from atrous.schema.edits import CutAfter, commands
from atrous.schema.edits.clipboard import copy_layers, holds_layers
from atrous.schema.edits.command import EditContext
from atrous.schema.edits.recipes import read_recipe, replay, write_recipe
from atrous.schema.edits.references import reference, references, tensor_reference
from atrous.schema.formats import naming
from atrous.schema.ir.graph import Port, Use
from atrous.schema.layers.operation import Role
from atrous.schema.passes.recognize import Composite, recognize

RECIPE_SUFFIX = ".recipe"


class Editing:
    """The handlers of the editing actions."""

    def __init__(self, window: QWidget, document: Document) -> None:
        self._window, self._document = window, document
        self._reading, self._writing = document.jobs.lane(), document.jobs.lane()

    def add(self) -> None:
        source = self._source()
        place = (
            f"It reads {self._source_name()}, and nothing reads it yet."
            if source
            else "It is not connected."
        )
        self._choose_kind("Add Layer", place, lambda kind: commands.Add(kind, source))

    def insert(self) -> None:
        """On the selected edge, or between the selected layer and all that read it."""
        source, edge = self._source(), self._document.selected_edge
        reader = reference(self._document.network, edge.layer) if edge else ""
        after = short_name(self._document.network[edge.layer]) if edge else "all that read it"
        place = f"Between {self._source_name()} and {after}."
        self._choose_kind("Insert Layer", place, lambda kind: commands.Insert(kind, source, reader))

    def delete(self) -> None:
        document = self._document
        if edge := document.selected_edge:
            document.apply(commands.Disconnect(reference(document.network, edge.layer), edge.slot))
        else:
            document.apply(commands.Remove(self._selected()))

    def join(self, source: Port, use: Use) -> None:
        network = self._document.network
        reader = reference(network, use.layer)
        self._document.apply(commands.Connect(tensor_reference(network, source), reader, use.slot))

    def join_selected(self) -> None:
        """The first selected layer feeds the second. Which input, is asked only if need be."""
        source, reader = self._document.selected_layers
        op = reader.op
        slots = range(len(reader.inputs) + 1 if op.variadic else len(op.slots))
        data = [slot for slot in slots if op.slot(slot).role is Role.DATA]
        free = [slot for slot in data if reader.input(slot) is None]
        if not data or not source.outputs:
            self._document.refused.emit("Select the layer that gives a tensor, then its reader")
        elif free or len(data) == 1:
            self.join(source.port(), Use(reader.id, (free or data)[0]))
        else:
            join = partial(self.join, source.port())
            answers = {op.slot(slot).name: partial(join, Use(reader.id, slot)) for slot in data}
            ask(self._window, "Connect", "Which input should it replace?", answers)

    def copy(self) -> bool:
        document = self._document
        try:
            QGuiApplication.clipboard().setText(copy_layers(document.network, document.selection))
        except ModelError as error:
            document.refused.emit(str(error))
            return False
        document.notice.emit(f"Copied {counted(len(document.selection), 'layer')}")
        return True

    def cut(self) -> None:
        if self.copy():
            self.delete()

    def paste(self) -> None:
        if holds_layers(text := QGuiApplication.clipboard().text()):
            self._apply_and_select(commands.Paste(text, self._source()))
        else:
            self._document.refused.emit("The clipboard holds no layers: copy some first")

    def duplicate(self) -> None:
        self._apply_and_select(commands.Duplicate(self._selected()))

    def mark_output(self) -> None:
        self._apply_and_select(commands.MarkOutput(self._source()))

    def remove_output(self) -> None:
        self._document.apply(commands.RemoveOutput(self._selected()[-1]))

    def extract(self) -> None:
        network, selected = self._document.network, set(self._document.selection)
        ordered = [layer.id for layer in network.order if layer.id in selected]
        self._document.apply(commands.Extract(*references(network, [ordered[0], ordered[-1]])))

    def cut_after(self) -> None:
        self._document.apply(CutAfter(self._selected()))

    def reinitialise(self) -> None:
        self._document.apply(commands.Reinitialise(self._selected()))

    def fix_all(self) -> None:
        self._document.apply(commands.AcceptFixes())

    def select_all(self) -> None:
        self._document.select(layer.id for layer in self._document.network.listed)

    def select_similar(self) -> None:
        document = self._document
        types = {layer.op.type_name for layer in document.selected_layers}
        similar = [layer.id for layer in document.network.listed if layer.op.type_name in types]
        document.select([*similar, *document.selection])

    def selected_composites(self) -> list[Composite]:
        """The composites that selected layers are part of."""
        parts = recognize(self._document.network)
        return [parts[layer_id] for layer_id in self._document.selection if layer_id in parts]

    def select_same_composites(self) -> None:
        network = self._document.network
        kinds, parts = {each.kind for each in self.selected_composites()}, recognize(network)
        self._document.select(
            each.id for each in network.listed if each.id in parts and parts[each.id].kind in kinds
        )

    def ask_to_save_recipe(self) -> None:
        document, made = self._document, self._document.commands

        def write(path: Path, _: str) -> None:
            self._writing.start(
                f"Writing {path.name}",
                lambda _: write_recipe(made, path),
                lambda _: document.notice.emit(
                    f"Saved {counted(len(made), 'edit')} in {path.name}"
                ),
            )

        name = Path(document.name).stem
        choose_to_save(self._window, "Save Recipe", name, {"Recipe": RECIPE_SUFFIX}, write)

    def ask_to_apply_recipe(self) -> None:
        kinds = [file_filter("Recipes", [RECIPE_SUFFIX, ".txt"])]
        choose_to_open(self._window, "Apply Recipe", kinds, self.apply_recipe)

    def apply_recipe(self, path: Path) -> None:
        document, before = self._document, self._document.network

        def work(job: Job) -> tuple[list[commands.Command], Network]:
            recipe = read_recipe(path)
            with naming(path):
                return recipe, replay(before, recipe, EditContext(document.original, job))

        def finish(outcome: tuple[list[commands.Command], Network]) -> None:
            recipe, after = outcome
            if document.network is not before:
                document.refused.emit(f"The network changed meanwhile: apply {path.name} again")
            elif after is before:
                document.notice.emit(f"{path.name} changes nothing")
            else:
                document.commit(recipe, after, f"Apply {path.name}")

        self._reading.start(f"Applying {path.name}", work, finish)

    def _selected(self) -> tuple[str, ...]:
        return references(self._document.network, self._document.selection)

    def _source(self) -> str:
        port = self._document.selected_port
        return tensor_reference(self._document.network, port) if port else ""

    def _source_name(self) -> str:
        port = self._document.selected_port
        return short_name(self._document.network[port.layer]) if port else ""

    def _choose_kind(
        self, title: str, place: str, command_for: Callable[[str], commands.Command]
    ) -> None:
        def chosen(kind: str) -> None:
            self._apply_and_select(command_for(kind))

        present(PaletteDialog(self._window, title, place, chosen))

    def _apply_and_select(self, command: commands.Command) -> None:
        document, before = self._document, self._document.network
        if document.apply(command):
            listed = document.network.listed
            document.select(layer.id for layer in listed if layer.id not in before.layers)
