"""Applying edits in order, as ``atrous edit`` does, and keeping their recipe."""

import os
import re
from collections.abc import Callable, Sequence

from atrous.schema.diagnosis import find_problems, require_sound
from atrous.schema.diagnosis.channels import ChannelFix
from atrous.schema.edits.command import Command, EditContext
from atrous.schema.edits.commands import AcceptFixes
from atrous.schema.edits.pruning import FollowChannels
from atrous.schema.edits.recipes import AppliedEdit, format_recipe, replay
from atrous.schema.edits.references import reference, resolve
from atrous.schema.edits.structure import empty_network
from atrous.schema.edits.weights import export_weights
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.progress import Progress, no_progress

_POSITION = re.compile(r"(@[0-9]+)(#[0-9]+)?")


class Editor:
    """A network under edit, with the history that leads to it. By default it starts empty.

    ``@N`` always means a position in the original, whatever earlier edits have moved. With ``fix``,
    the offered fixes are accepted before each rewrite, since rewrites work from shapes.
    ``follow`` then takes the place of the fix for a cut in filters.
    """

    def __init__(
        self,
        network: Network | None = None,
        *,
        fix: bool = False,
        follow: FollowChannels | None = None,
        on_edit: Callable[[AppliedEdit], None] | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.original = self.network = empty_network() if network is None else network
        self.history: list[Command] = []
        self._fix, self._follow, self._on_edit = fix, follow, on_edit
        self.progress = progress  # of the edits that need samples

    @property
    def recipe(self) -> str:
        """The history as text, for ``apply_recipe``."""
        return format_recipe(self.history)

    def apply(self, *commands: Command) -> Network:
        """Make these edits in turn, and return the result. After a ModelError, those made stay."""
        for command in commands:
            by_name = command.with_references(self._by_name)
            if (command.is_rewrite or command.needs_sound) and self._fix:
                self.accept_fixes()
            if command.needs_sound:
                require_sound(self.network)
            self._record(by_name)
        return self.network

    def accept_fixes(self) -> Network:
        """Accept all the fixes that are offered, if any are, and return the result."""
        fixes = (problem.fix for problem in find_problems(self.network))
        if self._follow and any(isinstance(each, ChannelFix) for each in fixes):
            self._record(self._follow)
        if any(problem.fix for problem in find_problems(self.network)):
            self._record(AcceptFixes())
        return self.network

    def replay(self, recipe: Sequence[Command]) -> Network:
        """Make a recipe's edits exactly as they were recorded, all or none.

        ``on_edit`` sees only those that have a report.
        """
        context = EditContext(self.original, self.progress)
        self.network = replay(self.network, recipe, context, self._on_edit)
        self.history += recipe
        return self.network

    def export_weights(self, layer: str, slot: str, path: str | os.PathLike[str]) -> None:
        """Write a layer's ``weights``, ``bias`` or the like to an ``.npy`` file, as stored."""
        export_weights(self.network, resolve(self.network, self._by_name(layer)).id, slot, path)

    def _record(self, command: Command) -> None:
        before = self.network
        self.network, report = command.run(before, EditContext(self.original, self.progress))
        self.history.append(command)
        if self._on_edit:
            self._on_edit(AppliedEdit(command, before, self.network, report))

    def _by_name(self, word: str) -> str:
        match = _POSITION.fullmatch(word)
        if match is None or not self.original.layers:
            return word
        layer = resolve(self.original, match[1])
        if layer.id not in self.network.layers:
            raise ModelError(f"an earlier edit has removed {self.original.label(layer.id)}")
        return reference(self.network, layer.id) + (match[2] or "")
