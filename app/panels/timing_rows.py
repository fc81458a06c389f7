"""A result as the rows of the Timings panel: one for each step, block or type of layer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from atrous.app import units
from atrous.app.panels.block_level import Part
from atrous.app.profiler.results import Result, removed_layers
from atrous.engine.profiling.comparison import ProfileComparison, StepComparison
from atrous.engine.timings.profile import Profile, TimedStep
from atrous.engine.timings.statistics import Difference, Timing, Verdict
from atrous.schema.analysis.blocks import Block
from atrous.schema.analysis.summary import layer_title
from atrous.schema.drawing.captions import own_name
from atrous.schema.drawing.captions import title as plain_title
from atrous.schema.drawing.colours import OTHER, family
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

# The steps that belong to no layer, by the name that a profile gives them.
_LONGEST_TAIL = 10  # a longer one would push the first name out of its column
_OVERHEADS = {
    "(gap)": ("Between layers", "calling the plan, or a device waiting for its next kernel"),
    "(conversion)": ("Conversions", "of layout, or to and from the caller's arrays"),
    "(upload)": ("Upload", "of the inputs to the device"),
    "(download)": ("Download", "of the outputs from the device"),
}


@dataclass(frozen=True, slots=True)
class TimingRow:
    """The time of a step, a block or a type of layer."""

    title: str
    ms: float = 0.0
    family: str = OTHER[0]
    colour: str = OTHER[1]
    layers: tuple[LayerId, ...] = ()  # the one that does most of the work first
    position: int | None = None
    types: str = ""
    kernel: str = ""
    macs: int = 0
    timing: Timing | None = None
    before_ms: float | None = None
    difference: Difference | None = None
    guessed: bool = False
    note: str = ""
    block: Block | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.difference.verdict if self.difference else None

    @property
    def change_ms(self) -> float | None:
        return None if self.before_ms is None else self.ms - self.before_ms

    @property
    def change(self) -> str:
        if self.before_ms is None or not (self.ms or self.before_ms):
            return ""
        if not self.before_ms or not self.ms:
            return "new" if self.ms else "gone"
        if self.verdict is Verdict.WITHIN_NOISE:
            return "noise"
        ratio = self.difference.ratio if self.difference else self.ms / self.before_ms
        return f"{ratio - 1:+.0%}"

    def tip(self, whole_ms: float) -> str:
        rows = [("Type", self.types), ("Kernel", self.kernel)]
        rows.append(
            ("Median", f"{units.milliseconds(self.ms)}, {self.ms / whole_ms:.1%} of the run")
        )
        if timing := self.timing:
            rows.append(("Minimum", units.milliseconds(timing.min_ms)))
            rows.append(("Spread", units.milliseconds(timing.spread_ms)))
        if self.before_ms is not None:
            both = self.difference and self.ms and self.before_ms
            rows.append(("Baseline", units.milliseconds(self.before_ms)))
            rows.append(("Change", str(self.difference) if both else self.change))
        if self.macs and self.ms:
            rate = units.macs(self.macs / self.ms * 1e3)
            rows.append(("Work", f"{units.macs(self.macs)}, at {rate}/s"))
        rows.append(("Note", "matched to its layers by a guess" if self.guessed else self.note))
        return units.tip(self.title, rows)


def rows_by_step(result: Result) -> list[TimingRow]:
    """A row for each step."""
    profile, comparison = result.profile, result.comparison
    if comparison and comparison.rows:
        return [_compared_row(comparison, row) for row in comparison.rows]
    return [step_row(profile, step) for step in profile.steps]


def removed_rows(profile: Profile) -> list[TimingRow]:
    """A row for each layer that takes no time."""
    rows = (_row_for(profile.network, [layer]) for layer in removed_layers(profile))
    return [replace(row, kernel="(removed)") for row in rows]


def rows_by_type(result: Result) -> list[TimingRow]:
    """A row for each type of layer."""
    profile, network = result.profile, result.profile.network
    before = result.comparison.before.type_ms if result.comparison else None
    members: defaultdict[str, list[LayerId]] = defaultdict(list)
    for layer_id in profile.layer_ms:
        members[network[layer_id].op.type_name].append(layer_id)
    return [
        replace(
            _row_for(network, members[name]),
            title=_row_for(network, (), name).title,
            note=_row_for(network, (), name).note,
            types="",
            ms=profile.type_ms.get(name, 0.0),
            before_ms=None if before is None else before.get(name, 0.0),
        )
        for name in {**profile.type_ms, **(before or {})}
    ]


def rows_by_block(result: Result, parts: Sequence[Part], *, is_top: bool) -> list[TimingRow]:
    """A row for each block and timed layer of one level. The top's add up to the whole run."""
    profile, comparison = result.profile, result.comparison
    matches, old = (comparison.matches, comparison.before.layer_ms) if comparison else ({}, {})
    rows = []
    for part in parts:
        ms = sum(profile.layer_ms.get(layer, 0.0) for layer in part.layers)
        before = sum(old.get(matches[layer], 0.0) for layer in part.layers if layer in matches)
        row = _row_for(profile.network, part.layers)
        if part.block:
            kind = f"a block of kind {part.block.kind}, with {len(part.layers):,} layers"
            first = profile.network.positions[part.layers[0]]
            row = replace(row, title=part.title, types=kind, position=first, block=part.block)
        if part.block or ms or before:
            rows.append(replace(row, ms=ms, before_ms=before if comparison else None))
    if is_top:
        kept = set(matches.values())
        if gone := sum(ms for layer, ms in old.items() if layer not in kept):
            rows.append(TimingRow("Removed layers", before_ms=gone))
        titles = {title for title, _ in _OVERHEADS.values()}
        overheads = (row for row in rows_by_type(result) if not row.layers)
        rows += (row for row in overheads if row.title in titles or row.title.startswith("("))
    return rows


def step_row(profile: Profile, step: TimedStep) -> TimingRow:
    """The row of one step."""
    return replace(
        _row_for(profile.network, step.layers, f"({step.kind})"),
        ms=step.timing.median_ms,
        kernel=step.kernel,
        macs=profile.macs(step),
        timing=step.timing,
        guessed=step.guessed,
    )


def _compared_row(comparison: ProfileComparison, row: StepComparison) -> TimingRow:
    after = comparison.after
    if row.after or not row.before:
        named = _row_for(after.network, row.after, _kind_of(comparison, row))
    else:
        named = replace(_row_for(comparison.before.network, row.before), position=None, macs=0)
    timings = (after.step_of[each].timing for each in row.after)
    return replace(
        named,
        ms=row.after_ms,
        kernel=row.kernel,
        timing=next((each for each in timings if each.median_ms == row.after_ms), None),
        before_ms=row.before_ms,
        difference=row.difference,
    )


def _kind_of(comparison: ProfileComparison, row: StepComparison) -> str:
    steps = (*comparison.after.steps, *comparison.before.steps) if not row.after else ()
    kinds = (step.kind for step in steps if not step.layers and step.kernel in row.kernel)
    return f"({next(kinds, row.kernel)})"


def _row_for(network: Network, layers: Sequence[LayerId], otherwise: str = "") -> TimingRow:
    if not layers:
        title, note = _OVERHEADS.get(otherwise, (otherwise, ""))
        return TimingRow(title, note=note)
    resolved = network.analysis.resolved
    macs = {each: resolved[each].macs if each in resolved else 0 for each in layers}
    main = max(layers, key=macs.__getitem__)
    name, colour = family(network[main].op)
    return TimingRow(
        title=_joined(network, layers),
        family=name,
        colour=colour,
        layers=(main, *(each for each in layers if each != main)),
        position=network.positions.get(main),
        types=" + ".join(network[each].op.type_name for each in layers),
        macs=sum(macs.values()),
    )


def _joined(network: Network, layers: Sequence[LayerId]) -> str:
    """As in ``block/conv + relu``: the first by its name, and the others in a word each."""
    first, *others = (own_name(network[x]) or layer_title(network, x) for x in layers)
    paths = (f"{first}/", f"{first}:", first.rpartition("/")[0] + "/")
    tails = (min((name.removeprefix(path) for path in paths), key=len) for name in others)
    words = (
        tail if len(tail) <= _LONGEST_TAIL else plain_title(network[layer].op)
        for layer, tail in zip(layers[1:], tails, strict=True)
    )
    return " + ".join((units.tail(first, 70), *words))
