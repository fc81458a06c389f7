"""What the repair of sizes finds at a layer."""

from dataclasses import dataclass
from typing import NamedTuple

from atrous.schema.ir.graph import Layer, LayerId
from atrous.schema.ir.inference import Fix, Problem

STATIC_ONLY = "depends on a size that is now dynamic: give that size as a number"


@dataclass(frozen=True)
class InexactFix(Fix):
    """A fix that guesses, or changes what the network computes. Its caveat stays as a warning."""

    caveat: str


def caveat_of(fix: Fix) -> str:
    """The warning that a fix leaves, if any."""
    return fix.caveat if isinstance(fix, InexactFix) else ""


class Finding(NamedTuple):
    """A stale size and its repair, a caveat, or both."""

    message: str = ""
    label: str = ""
    layers: tuple[Layer, ...] = ()  # the repaired layer; then others, each after its readers
    caveat: str = ""
    harmful: bool = False  # the results are wrong even if every shape works out

    def problem(self, layer_id: LayerId, *, is_cause: bool) -> Problem:
        """The finding as a problem. It is an error if it is harmful, or the cause of one."""
        fix = Fix(self.label, self.layers) if self.layers else None
        if fix and self.caveat:
            fix = InexactFix(self.label, self.layers, self.caveat)
        message = "; ".join(filter(None, (self.message, self.caveat)))
        return Problem(layer_id, message, fix, warning=not (self.harmful or (is_cause and fix)))

    def then(self, other: "Finding") -> "Finding":
        """This finding and one that was made after its repair, as one."""
        return Finding(
            self.message or other.message,
            self.label or other.label,
            (*other.layers, *self.layers[bool(other.layers) :]),
            "; ".join(dict.fromkeys(filter(None, (self.caveat, other.caveat)))),
            self.harmful or other.harmful,
        )


def warning(caveat: str) -> Finding | None:
    """A finding with nothing to repair; None if there is nothing to say either."""
    return Finding(caveat=caveat) if caveat else None


def obstacle(message: str) -> Finding:
    """An error that no fix mends."""
    return Finding(message, harmful=True)
