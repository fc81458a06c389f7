"""The open model: its network, history and selection, which every view shares."""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from PySide6.QtCore import QObject, QSignalBlocker, Signal
from PySide6.QtGui import QUndoCommand, QUndoStack

from atrous.app.jobs import Jobs
from atrous.schema import ModelError, Network
from atrous.schema.diagnosis import find_problems
from atrous.schema.diagnosis.channels import ChannelFix
from atrous.schema.edits.commands import AcceptFixes, Command
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.edits.pruning import FollowChannels
from atrous.schema.edits.references import reference
from atrous.schema.ir.graph import Layer, LayerId, Port, Use
from atrous.schema.ir.inference import Fix, Problem

_NETWORKS_KEPT_ANALYSED = 8


@dataclass(frozen=True)
class EditFix(Fix):
    """A fix that is an edit of its own. It changes the network's values, so Fix All skips it."""

    command: Command


class Edit(QUndoCommand):
    """The one kind of command. Networks share their weights, so it holds two at little cost."""

    def __init__(
        self,
        document: "Document",
        commands: Sequence[Command],
        before: Network,
        after: Network,
        gesture: Hashable = None,
    ) -> None:
        super().__init__(" ".join(commands[0].label.splitlines()))
        self.commands, self.before, self.after, self.gesture = (
            tuple(commands),
            before,
            after,
            gesture,
        )
        self._show = document._show

    def redo(self) -> None:
        self._show(self.after)

    def undo(self) -> None:
        self._show(self.before)

    def id(self) -> int:
        return 1

    def mergeWith(self, other: QUndoCommand) -> bool:
        """An edit of the same network takes this one's place."""
        assert isinstance(other, Edit)
        if other.gesture is None or (other.gesture, other.before) != (self.gesture, self.before):
            return False
        self.commands, self.after = other.commands, other.after
        self.setText(other.text())
        self.setObsolete(self.after is self.before)
        del other.commands, other.before, other.after  # PySide keeps it for as long as the stack
        return True


class Document(QObject):
    """One per window, for the window's whole life: ``open`` replaces what it holds."""

    opened = Signal()  # another model; `changed` follows
    changed = Signal()  # another network, by an edit, undo, redo or open
    saved = Signal()
    selection_changed = Signal()
    highlight_changed = Signal()
    problems_changed = Signal()  # after `changed`, and when the target changes
    refused = Signal(str)  # why an edit was not made
    dialog_wanted = Signal(str)  # the verb of a fix that needs samples
    notice = Signal(str)  # a passing message for the status bar

    def __init__(
        self,
        network: Network | None = None,
        path: Path | None = None,
        parent: QObject | None = None,
    ) -> None:
        super().__init__(parent)
        self.jobs = Jobs(self)
        self.undo_stack = QUndoStack(self)
        self.network = self.original = network or Network()  # `original` is as it was opened
        self.path = path
        self.target: str | None = None
        self.selection: tuple[LayerId, ...] = ()
        self.selected_edge: Use | None = None
        self.highlight: frozenset[LayerId] = frozenset()
        self._unsaved_name = "Untitled"
        self._problems: tuple[Problem, ...] | None = None
        self._device_problems: tuple[Problem, ...] = ()
        self._lately_shown: deque[Network] = deque()
        self._target_worker = self.jobs.new_worker(quiet=True)

    def open(self, network: Network, path: Path | None = None, name: str = "Untitled") -> None:
        """``name`` stands in for the file's while there is none."""
        self.undo_stack.clear()
        self._lately_shown.clear()
        self.network = self.original = network
        self.path, self._unsaved_name = path, name
        self.selection, self.selected_edge, self.highlight = (), None, frozenset()
        self._device_problems = ()
        self._find_problems()
        self.opened.emit()
        self.changed.emit()
        self.problems_changed.emit()
        self.selection_changed.emit()
        self.highlight_changed.emit()

    def close(self, *, wait: bool = True) -> None:
        self.undo_stack.blockSignals(True)  # it would announce its own destruction as an undo
        self.jobs.close(wait=wait)

    def mark_saved(self, network: Network, path: Path) -> None:
        """The user may have gone on editing while ``network`` was being written."""
        self.path = path
        if network is self.network:
            self.undo_stack.setClean()
        else:
            self.undo_stack.resetClean()
        self.saved.emit()

    @property
    def modified(self) -> bool:
        return not self.undo_stack.isClean()

    @property
    def name(self) -> str:
        return self.path.name if self.path else self._unsaved_name

    @property
    def edits(self) -> list[Edit]:
        """The whole history; those from ``undo_stack.index()`` on are undone."""
        commands = map(self.undo_stack.command, range(self.undo_stack.count()))
        return [command for command in commands if isinstance(command, Edit)]

    @property
    def commands(self) -> list[Command]:
        """What leads from ``original`` to ``network``."""
        return [
            command for edit in self.edits[: self.undo_stack.index()] for command in edit.commands
        ]

    def apply(self, *commands: Command, gesture: Hashable = None) -> bool:
        """Make an edit, as one undo step. If it raises ModelError, emit ``refused`` instead.

        Consecutive edits with the same ``gesture``, such as the keystrokes of one number, replace
        each other: each starts from ``base(gesture)``.
        """
        before = after = self.base(gesture)
        try:
            for command in commands:
                after = command.apply(after)
        except ModelError as error:
            self.refused.emit(str(error))
            return False
        if after is not self.network:
            self.undo_stack.push(Edit(self, commands, before, after, gesture))
        return True

    def commit(self, commands: Sequence[Command], after: Network, label: str = "") -> None:
        """Record commands that were applied to the current network elsewhere, as on a worker."""
        edit = Edit(self, commands, self.network, after)
        edit.setText(label or edit.text())
        self.undo_stack.push(edit)

    def go_to(self, index: int) -> None:
        """Undo or redo until so many edits are made. Views see only where it ends."""
        with QSignalBlocker(self):
            self.undo_stack.setIndex(index)
        self._show(self.network)
        self.selection_changed.emit()
        self.highlight_changed.emit()

    def base(self, gesture: Hashable) -> Network:
        stack = self.undo_stack
        if gesture is not None and self.modified and 0 < stack.index() == stack.count():
            last = stack.command(stack.index() - 1)
            if isinstance(last, Edit) and last.gesture == gesture:
                return last.before
        return self.network

    @property
    def current(self) -> Layer | None:
        """The layer that was selected last."""
        return self.network[self.selection[-1]] if self.selection else None

    @property
    def selected_layers(self) -> list[Layer]:
        return [self.network[layer] for layer in self.selection]

    @property
    def selected_port(self) -> Port | None:
        """The tensor on the selected edge, or else the current layer's first output."""
        if self.selected_edge:
            return self.network[self.selected_edge.layer].input(self.selected_edge.slot)
        layer = self.current
        return layer.port() if layer and layer.outputs else None

    def select(self, layers: Iterable[LayerId]) -> None:
        """Layers that the network does not have are ignored."""
        self._select(tuple(each for each in dict.fromkeys(layers) if each in self.network.layers))

    def select_edge(self, edge: Use) -> None:
        """An edge is known by the input that it enters. No layer stays selected."""
        self._select((), edge)

    def set_highlight(self, layers: Iterable[LayerId]) -> None:
        """Mark the layers that a previewed rewrite would change."""
        if (marked := frozenset(layers)) != self.highlight:
            self.highlight = marked
            self.highlight_changed.emit()

    @property
    def problems(self) -> tuple[Problem, ...]:
        """Each at the layer at fault. A target's warnings take a while, and join them later."""
        if self._problems is None:
            self._problems = tuple(find_problems(self.network))
        return self._problems + self._device_problems

    @property
    def can_fix_all(self) -> bool:
        """Whether Fix All has anything to do."""
        return any(each.fix and not isinstance(each.fix, EditFix) for each in self.problems)

    def accept_fix(self, problem: Problem) -> None:
        """Make the edit that one problem offers."""
        if isinstance(problem.fix, ChannelFix):
            self.dialog_wanted.emit(FollowChannels.verb)
        elif not isinstance(problem.fix, EditFix):
            self.apply(AcceptFixes((reference(self.network, problem.layer),)))
        elif isinstance(problem.fix.command, DataCommand):
            self.dialog_wanted.emit(problem.fix.command.verb)
        else:
            self.apply(problem.fix.command)

    def set_device_problems(self, problems: tuple[Problem, ...]) -> None:
        """Add what the chosen device cannot run of the current network, until that changes."""
        if problems or self._device_problems:
            self._device_problems = problems
            self.problems_changed.emit()

    def set_target(self, target: str | None) -> None:
        if target != self.target:
            self.target = target
            self._find_problems()
            self.problems_changed.emit()

    @property
    def is_checking_target(self) -> bool:
        return self._target_worker.busy

    def _find_problems(self) -> None:
        network, target, self._problems = self.network, self.target, None
        if target:
            self._target_worker.start(
                "Checking", lambda _: find_problems(network, target), self._take_problems
            )
        else:
            self._target_worker.cancel()

    def _take_problems(self, problems: list[Problem]) -> None:
        self._problems = tuple(problems)
        self.problems_changed.emit()

    def _select(self, layers: tuple[LayerId, ...], edge: Use | None = None) -> None:
        if (layers, edge) != (self.selection, self.selected_edge):
            self.selection, self.selected_edge = layers, edge
            self.selection_changed.emit()

    def _slim_history(self, shown: Network) -> None:
        """What a network derives is many times its own size, and can be derived again."""
        lately = self._lately_shown
        lately.append(shown)
        if len(lately) > _NETWORKS_KEPT_ANALYSED:
            old = lately.popleft()
            if old is not self.original and old not in lately:
                old.drop_caches()

    def _show(self, network: Network) -> None:
        self._slim_history(network)
        # All state is made consistent before the first signal.
        kept = tuple(layer for layer in self.selection if layer in network.layers)
        selection_changes = kept != self.selection or self.selected_edge is not None
        self.network, self.selection, self.selected_edge = network, kept, None
        self._device_problems = ()
        self._find_problems()
        self.changed.emit()
        self.problems_changed.emit()
        if selection_changes:
            self.selection_changed.emit()
        self.set_highlight(())
