"""The actions that edit the network: each turns the selection into a command."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from atrous.app.dialogs.palette import PaletteDialog
from atrous.app.document import Document
from atrous.app.inspector.fixes import accept_fixes, brief_name
from atrous.app.jobs import Job
from atrous.app.messages import ask, choose_to_open, choose_to_save, file_filter, present
from atrous.app.widgets import counted, short_name
from atrous.schema import ModelError, Network
from atrous.schema.edits import CutAfter, commands
from atrous.schema.edits.clipboard import copy_layers, holds_layers
from atrous.schema.edits.command import EditContext
from atrous.schema.edits.palette import find_entry
from atrous.schema.edits.recipes import read_recipe, replay, write_recipe
from atrous.schema.edits.references import reference, references, tensor_reference
from atrous.schema.errors import naming
from atrous.schema.ir.graph import Layer, LayerId, Port, Use
from atrous.schema.ir.queries import constant_layers, downstream, upstream
from atrous.schema.layers.operation import Operation, Role
from atrous.schema.passes.recognize import Composite, recognize

RECIPE_SUFFIX = ".recipe"
# An edit may change the text that names a layer, so each is worded for the network that it meets.
Step = Callable[[Network], commands.Command]

_OVERTAKEN = "The network changed meanwhile: make the edit again"


class Editing:
    """The handlers of the editing actions."""

    def __init__(self, window: QWidget, document: Document) -> None:
        self._window, self._document = window, document
        self._reading, self._writing = document.jobs.new_worker(), document.jobs.new_worker()
        self._applying = document.jobs.new_worker()

    def add(self) -> None:
        """A join reads all the selected layers. Of any other kind, each gets its own."""
        if (ports := self._ports(needed=False)) is None:
            return
        place = "It is not connected."
        if len(ports) == 1:
            place = f"It reads {self._source_name()}, and nothing reads it yet."
        elif ports:
            place = f"One that joins tensors reads all {len(ports)}. Of any other, each gets one."

        def chosen(kind: str) -> None:
            op = find_entry(kind).op
            slots = _data_slots(op, len(ports) if op.variadic else len(op.slots))
            if len(ports) < 2:
                self._apply_and_select(commands.Add(kind, self._source()))
            elif len(slots) < 2:
                steps = [partial(_on_tensor, partial(commands.Add, kind), x) for x in ports]
                self._apply_in_turn(f"Add {kind} to {len(ports)} layers", steps)
            elif len(slots) < len(ports):
                self._refuse(f"{kind} takes {len(slots)} inputs, and {len(ports)} are selected")
            else:
                first = partial(_on_tensor, partial(commands.Add, kind), ports[0])
                feed = partial(_feed_new_layer, self._document.network)
                rest = (partial(feed, *pair) for pair in zip(ports[1:], slots[1:], strict=False))
                self._apply_in_turn(f"Add {kind} of {len(ports)} layers", [first, *rest])

        self._offer_layers("Add Layer", place, chosen)

    def insert(self) -> None:
        """On the selected edge, or between each selected layer and all that read it."""
        if not (ports := self._ports()):
            return
        network, edge = self._document.network, self._document.selected_edge
        reader = reference(network, edge.layer) if edge else ""
        after = short_name(network[edge.layer]) if edge else "all that read it"
        source = self._source_name() if len(ports) == 1 else f"each of the {len(ports)} layers"

        def chosen(kind: str) -> None:
            insert = partial(commands.Insert, kind, reader=reader)
            steps = [partial(_on_tensor, insert, port) for port in ports]
            self._apply_in_turn(f"Insert {kind} after {len(ports)} layers", steps)

        place = f"Between {source} and {after}."
        self._offer_layers("Insert Layer", place, chosen)

    def _offer_layers(self, title: str, place: str, chosen: Callable[[str], None]) -> None:
        before = self._document.network

        def take(kind: str) -> None:
            if self._document.network is before:
                chosen(kind)
            else:  # as when a job ends while the palette is open
                self._refuse(_OVERTAKEN)

        present(PaletteDialog(self._window, title, place, take))

    def delete(self) -> None:
        document = self._document
        if edge := document.selected_edge:
            document.apply(commands.Disconnect(reference(document.network, edge.layer), edge.slot))
        else:
            document.apply(commands.Remove(self._selected()))

    def join(self, source: Port, use: Use) -> None:
        """Make a drawn connection. If it would replace one while an input is free, ask."""
        network = self._document.network
        reader, old = network[use.layer], network[use.layer].input(use.slot)
        free = [slot for slot in _inlets(reader) if reader.input(slot) is None]
        if old is None or old == source or not free or use.slot not in _inlets(reader):
            self._connect(source, use)
            return
        answers = {
            "&Add an Input": partial(self._connect, source, Use(reader.id, free[0])),
            "&Replace It": partial(self._connect, source, use),
        }
        question = f"That input reads {brief_name(network, old.layer)} already."
        ask(self._window, "Connect", question, answers)

    def connect_all(self, source: Port, uses: Iterable[Use]) -> None:
        """Feed these inputs from one tensor, as one step."""
        network, edits = self._document.network, []
        try:
            for use in uses:  # a connection may move the positions that the next one is named by
                reader = reference(network, use.layer)
                edits.append(commands.Connect(tensor_reference(network, source), reader, use.slot))
                network = edits[-1].apply(network)
        except ModelError as error:
            self._document.refused.emit(str(error))
        else:
            self._document.apply(*edits)

    def _connect(self, source: Port, use: Use) -> None:
        self.connect_all(source, [use])

    def join_selected(self) -> None:
        """The first selected layer feeds the second. Which input, is asked only if need be."""
        source, reader = self._document.selected_layers
        op, data = reader.op, _inlets(reader)
        free = [slot for slot in data if reader.input(slot) is None]
        if not data or not source.outputs:
            self._document.refused.emit("Select the layer that gives a tensor, then its reader")
        elif free or len(data) == 1:
            self._connect(source.port(), Use(reader.id, (free or data)[0]))
        else:
            join = partial(self._connect, source.port())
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
            is_many, name = len(self._document.selection) > 1, self._source_name()
            if self._apply_and_select(commands.Paste(text, self._source())) and is_many and name:
                self._document.notice.emit(f"Pasted once, to read {name}: it was selected last")
        else:
            self._document.refused.emit("The clipboard holds no layers: copy some first")

    def duplicate(self) -> None:
        self._apply_and_select(commands.Duplicate(self._selected()))

    def mark_output(self) -> None:
        """Those that are outputs already stay so. If all are, the edit is refused for that."""
        if ports := self._ports():
            marked = {layer.input(0) for layer in self._document.network.output_layers}
            wanted = [port for port in ports if port not in marked] or ports[:1]
            steps = [partial(_on_tensor, commands.MarkOutput, port) for port in wanted]
            self._apply_in_turn(f"Make {len(steps)} layers outputs", steps)

    def remove_output(self) -> None:
        network, selected = self._document.network, self._document.selection
        outputs = [
            (each.id, {each.id, *(port.layer for port in each.inputs if port)})
            for each in network.output_layers
        ]
        for layer in selected:
            if not any(layer in ends for _, ends in outputs):
                self._refuse(f"{brief_name(network, layer)} is no output")
                return
        steps = [partial(_remove_output, x) for x, ends in outputs if not ends.isdisjoint(selected)]
        self._apply_in_turn(f"Remove {len(steps)} outputs", steps)

    def extract(self) -> None:
        network, selected = self._document.network, set(self._document.selection)
        ordered = [layer.id for layer in network.order if layer.id in selected]
        first, last = ordered[0], ordered[-1]
        between = (downstream(network, [first]) | constant_layers(network)) & upstream(
            network, [last]
        )
        if outside := [layer for layer in ordered[1:-1] if layer not in between]:
            names = (brief_name(network, layer) for layer in (outside[0], first, last))
            self._refuse("{} is not on the way from {} to {}".format(*names))
        else:
            self._document.apply(commands.Extract(*references(network, [first, last])))

    def cut_after(self) -> None:
        self._document.apply(CutAfter(self._selected()))

    def reinitialise(self) -> None:
        self._document.apply(commands.Reinitialise(self._selected()))

    def fix_all(self) -> None:
        accept_fixes(self._window, self._document)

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

    def _ports(self, *, needed: bool = True) -> list[Port] | None:
        """The tensor of the edge, or of each selected layer. None, with a word, if one has none."""
        document = self._document
        if document.selected_edge:
            return [port] if (port := document.selected_port) else []
        layers = document.selected_layers
        if (ends := [each for each in layers if not each.outputs]) and (needed or layers[1:]):
            self._refuse(
                f"{brief_name(document.network, ends[0].id)} gives no tensor: leave it out"
            )
            return None
        return [layer.port() for layer in layers if layer.outputs]

    def _refuse(self, reason: str) -> None:
        self._document.refused.emit(reason)

    def _apply_in_turn(self, label: str, steps: Sequence[Step]) -> None:
        """Make several edits as one undo step, on the worker, or none if one is refused."""
        document, before = self._document, self._document.network
        if len(steps) == 1:
            self._apply_and_select(steps[0](before))
            return

        def work(job: Job) -> tuple[list[commands.Command], Network]:
            made, network = [], before
            for done, step in enumerate(steps):
                job(done, len(steps), label)
                made.append(step(network))
                network = made[-1].apply(network)
            return made, network

        def finish(outcome: tuple[list[commands.Command], Network]) -> None:
            if document.network is before:
                document.commit(*outcome, label)
                self._select_new(before)
            else:
                self._refuse(_OVERTAKEN)

        self._applying.start(label, work, finish, self._refuse)

    def _apply_and_select(self, command: commands.Command) -> bool:
        before = self._document.network
        if is_made := self._document.apply(command):
            self._select_new(before)
        return is_made

    def _select_new(self, before: Network) -> None:
        listed = self._document.network.listed
        self._document.select(layer.id for layer in listed if layer.id not in before.layers)


def _data_slots(op: Operation, count: int) -> list[int]:
    return [slot for slot in range(count) if op.slot(slot).role is Role.DATA]


def _inlets(layer: Layer) -> list[int]:
    """The slots that take data, with a spare one if the layer takes any number."""
    op = layer.op
    return _data_slots(op, len(layer.inputs) + 1 if op.variadic else len(op.slots))


def _on_tensor(
    make: Callable[[str], commands.Command], port: Port, network: Network
) -> commands.Command:
    return make(tensor_reference(network, port))


def _feed_new_layer(before: Network, port: Port, slot: int, network: Network) -> commands.Command:
    new = [layer.id for layer in network.listed if layer.id not in before.layers]
    return commands.Connect(tensor_reference(network, port), reference(network, new[-1]), slot)


def _remove_output(layer: LayerId, network: Network) -> commands.Command:
    return commands.RemoveOutput(reference(network, layer))
