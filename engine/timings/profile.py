"""A network's timings, whether measured, estimated or imported from another runtime."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from atrous.engine.program import StepKind
from atrous.engine.timings.statistics import Timing
from atrous.schema.analysis.blocks import find_blocks
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

BUSY_WARNING = "The machine was too busy to measure well: trust the minimum more than the median."


@dataclass(frozen=True, slots=True)
class TimedStep:
    """A kernel, with all the layers that it does the work of. A transfer may have none."""

    layers: tuple[LayerId, ...]
    kernel: str
    kind: StepKind
    timing: Timing
    guessed: bool = False  # an imported kernel that was given its layers by order or type
    cycles: int | None = None


@dataclass(frozen=True, slots=True)
class Fallback:
    """An operator that an accelerator leaves to the CPU, or that a runtime lacks altogether."""

    layers: tuple[LayerId, ...]  # its own, and those that are fused into it
    operator: str  # as the runtime calls it
    reason: str  # in the runtime's words

    @property
    def layer(self) -> LayerId:
        """The layer to blame."""
        return self.layers[0]


@dataclass(frozen=True, eq=False)
class Profile:
    """The time of a network's run and of each of its steps, and where they come from."""

    network: Network
    total: Timing  # NaN, with no runs, if the device gives no time
    steps: tuple[TimedStep, ...]
    removed: frozenset[LayerId]  # layers that the runtime needs no time for
    backend: str  # or the runtime that an imported profile came from
    device: str = ""
    threads: int | None = None
    imported_from: str | None = None  # a file's name
    on_host: bool = False  # these are times of this machine's CPU
    estimated: bool = False  # nothing was run
    place: str = "on this machine"  # where it was measured, if it was and is not imported
    busy: bool = False
    stable: bool = True  # False if the time budget ended before the median settled
    activation_bytes: int = 0  # what the plan allocated; 0 if the backend does not say
    notes: tuple[str, ...] = ()
    # The device's own figures, where its source has them.
    cycles: int | None = None
    memory_bytes: int | None = None
    flash_bytes: int | None = None
    fallbacks: tuple[Fallback, ...] = ()  # their time is in no figure
    runnable: bool = True  # False if the device has no way at all to run the fallbacks

    @property
    def time_ms(self) -> float | None:
        """The median of a run, or None if there is no time. With fallbacks, a lower bound."""
        return self.total.median_ms if self.total.runs else None

    @property
    def device_figures(self) -> dict[str, int]:
        """Those of the device's own figures that it gives, by their titles."""
        figures = {
            "Cycles": self.cycles,
            "RAM bytes": self.memory_bytes,
            "Flash bytes": self.flash_bytes,
        }
        return {name: each for name, each in figures.items() if each is not None}

    def explain(self, fallback: Fallback) -> str:
        """What becomes of a fallback and why, to follow its layer's name."""
        if self.runnable:
            return f"{fallback.operator} falls back to the CPU: {fallback.reason}"
        return f"{self.backend} cannot run this {fallback.operator}: {fallback.reason}"

    @property
    def whose(self) -> str:
        """Whose timings these are, in a line."""
        threads = f"{self.threads} thread{'s' * (self.threads != 1)}" if self.threads else ""
        place = "estimated" if self.estimated else self.place
        if self.imported_from:
            place = f"imported from {self.imported_from}"
        device = f": {self.device}" if self.device else ""
        return ", ".join(filter(None, (self.backend, threads, place))) + device

    @property
    def warnings(self) -> tuple[str, ...]:
        """What the reader of these figures should know."""
        found = [BUSY_WARNING] if self.busy else []
        if count := len(self.fallbacks):
            operators = f"{count} operator{'s' * (count != 1)}"
            found.append(
                f"The CPU's time for {operators} is not known, and is in no figure."
                if self.runnable
                else f"The network does not run: {self.backend} refuses {operators}."
            )
        return (*found, *self.notes)

    @property
    def steps_ms(self) -> float:
        """The sum of the steps' medians. The total also holds the cost of the call itself."""
        return sum(step.timing.median_ms for step in self.steps)

    @cached_property
    def layer_ms(self) -> Mapping[LayerId, float]:
        """Each timed layer's median. The layers of a fused step share it, by their work."""
        times: defaultdict[LayerId, float] = defaultdict(float)
        for step in self.steps:
            for layer_id, share in zip(step.layers, self._shares(step), strict=True):
                times[layer_id] += share * step.timing.median_ms
        return dict(times)

    @cached_property
    def block_ms(self) -> Mapping[str, float]:
        """The time of each block of ``find_blocks``, by its name. It includes those inside."""
        return {
            block.name: sum(self.layer_ms.get(layer_id, 0.0) for layer_id in block.layers)
            for block in find_blocks(self.network)
        }

    @cached_property
    def step_of(self) -> Mapping[LayerId, TimedStep]:
        """The step that does each timed layer: its longest, if there are several."""
        by_time = sorted(self.steps, key=lambda step: step.timing.median_ms)
        return {layer_id: step for step in by_time for layer_id in step.layers}

    @cached_property
    def type_ms(self) -> Mapping[str, float]:
        """The time by layer type, longest first. Steps without layers go by their kind."""
        times: defaultdict[str, float] = defaultdict(float)
        for layer_id, milliseconds in self.layer_ms.items():
            times[self.network[layer_id].op.type_name] += milliseconds
        for step in self.steps:
            if not step.layers:
                times[f"({step.kind})"] += step.timing.median_ms
        return dict(sorted((each for each in times.items() if each[1]), key=lambda each: -each[1]))

    def macs(self, step: TimedStep) -> int:
        """The step's arithmetic. A layer that takes several steps counts in its longest."""
        return sum(self._macs(each) for each in step.layers if self.step_of[each] is step)

    def _macs(self, layer_id: LayerId) -> int:
        resolved = self.network.analysis.resolved.get(layer_id)
        return resolved.macs if resolved else 0

    def _shares(self, step: TimedStep) -> list[float]:
        work = list(map(self._macs, step.layers))
        if not any(work):
            work = [1] * len(step.layers)
        whole = sum(work)
        return [each / whole for each in work]
