"""Dividing a calibration folder into samples to learn from and samples to judge by."""

from typing import NamedTuple

from atrous.engine.accuracy.samples import Samples
from atrous.engine.inputs import is_picture
from atrous.engine.program import Progress
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network

MOST_SAMPLES = 400  # more change no range, and would only take longer
_MOST_ASIDE = 64
_FEWEST_TO_JUDGE = 8
_FEW = 32


class Calibration(NamedTuple):
    """Two disjoint sets of usable samples, and what the user should know about them."""

    fit: Samples
    aside: Samples  # a quarter; none, if there are very few
    notes: list[str]


def without_held_out(samples: Samples, count: int) -> Samples:
    """The samples less this many, which are always the same ones."""
    if count >= len(samples):
        reason = f"it has {len(samples):,} samples, so {count:,} cannot be held out"
        raise ModelError(reason, path=samples.folder)
    return samples.split(count, seed=1)[1] if count else samples


def split_samples(samples: Samples, network: Network, progress: Progress) -> Calibration:
    """The usable samples, divided at random. An unreadable picture is left out, with a note.

    An unfit array is an error: whatever wrote it has probably got the others wrong too.
    """
    skipped: dict[str, str] = {}
    chosen, unused = samples.split(MOST_SAMPLES)
    names = [each.name for each in chosen.stream(network, progress, "Reading samples", skipped)]
    for name, fault in skipped.items():
        if not is_picture(name):
            raise ModelError(
                fault.removeprefix(f"{samples.folder / name}: "), path=samples.folder / name
            )
    notes = [f"Assumed: {guess}" for guess in samples.assumed]
    if skipped:
        more = f", and {len(skipped) - 1} more" * (len(skipped) > 1)
        notes.append(f"Left out {next(iter(skipped.values()))}{more}")
    if unused:
        notes.append(f"{len(chosen)} of the {len(samples):,} samples were taken, at random")
    if len(names) < _FEW:
        notes.append(f"{samples.folder} has only {len(names)} samples: 100 or more are safer")
    count = min(len(names) // 4, _MOST_ASIDE) if len(names) >= _FEWEST_TO_JUDGE else 0
    return Calibration(samples.only(names[count:]), samples.only(names[:count]), notes)
