"""The edits that fit weights to samples: pruning, refitting, and following fewer filters."""

from dataclasses import dataclass

from atrous.schema.edits.command import Group, Names
from atrous.schema.edits.data_command import DataCommand
from atrous.schema.errors import ModelError


@dataclass(frozen=True)
class Prune(DataCommand, verb="prune", usage="PERCENT", group=Group.COMPRESSION):
    """Remove this share of the MACs, where it costs least, and refit the weights.

    The fields are the arguments of ``atrous.engine.compress.prune``.
    """

    solver = "atrous.engine.compress.edits:solve_pruning"

    percent: float
    layers: Names = ()
    multiple: float | None = None
    prune_by: str = "any"  # or "channels": no layer is factored or removed

    def __post_init__(self) -> None:
        super().__post_init__()
        require_percent(self.percent)
        if self.multiple is not None:
            if not (self.multiple >= 1 and self.multiple % 1 == 0):
                raise ModelError(f"multiple takes a whole number from 1 on, not {self.multiple:g}")
            object.__setattr__(self, "multiple", int(self.multiple))
        if self.percent % 1 == 0:
            object.__setattr__(self, "percent", int(self.percent))
        if self.prune_by not in ("any", "channels"):
            raise ModelError(f"prune-by takes any or channels, not '{self.prune_by}'")

    @property
    def label(self) -> str:
        return f"Prune {self.percent:g}%"


@dataclass(frozen=True)
class Refit(DataCommand, verb="refit", usage="", group=Group.COMPRESSION):
    """Refit the weights, to win back what the edits so far have changed in the results."""

    solver = "atrous.engine.compress.edits:solve_refit"

    @property
    def label(self) -> str:
        return "Refit the weights"


@dataclass(frozen=True)
class FollowChannels(DataCommand, verb="follow-channels", usage=""):
    """Carry a cut in filters through the network, choosing the channels by samples, and refit."""

    solver = "atrous.engine.compress.edits:solve_following"
    needs_sound = False

    @property
    def label(self) -> str:
        return "Carry the change of filters through"


def require_percent(percent: float) -> None:
    """Raise ModelError unless this share of the MACs can be asked for."""
    if not 0 < percent < 100:
        raise ModelError(f"prune takes a percentage above 0 and below 100, not {percent:g}")
