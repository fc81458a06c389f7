"""The search for a network that fits a budget."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from atrous.engine.accuracy.labels import Labels
from atrous.engine.accuracy.samples import Samples
from atrous.engine.compress.edits import preprocessed_for
from atrous.engine.profiling.limits import LimitCheck
from atrous.engine.profiling.sources.source import LIVE, Budget
from atrous.engine.program import DeviceError, Progress, no_progress
from atrous.engine.search.costs import Cost, FitLimits, Meter, check_cost
from atrous.engine.search.judging import Judge, Scores, divide
from atrous.engine.search.results import ACCURACY, Candidate, Fit
from atrous.engine.search.strategy import Strategy
from atrous.engine.search.variants import Made, Variant, Variants
from atrous.engine.session import require_runnable
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.diagnosis import require_sound
from atrous.schema.edits.command import Command, EditContext
from atrous.schema.errors import ModelError
from atrous.schema.formats import FORMATS
from atrous.schema.ir.network import Network

Location = str | os.PathLike[str]


class FitSearch:
    """A search, which measures the given network as it is made. ``result`` has what is found.

    Candidates are timed as ``config`` says, and sized as files of ``file_format``, by default the
    network's own. Half of ``data`` steers the search, and accuracy is reported on the other half.
    ``original`` is the network before any edits, which settles the preprocessing.
    """

    def __init__(
        self,
        network: Network,
        limits: FitLimits,
        calibration: Location,
        data: Location | None = None,
        *,
        labels: Labels | Location | None = None,
        task: str | None = None,
        normalization: str | None = None,
        resizing: str | None = None,
        config: RunConfig | None = None,
        budget: Budget = LIVE,
        file_format: str | None = None,
        seed: int = 0,
        original: Network | None = None,
        progress: Progress = no_progress,
    ) -> None:
        if not limits.on_cost and limits.drop is None:
            raise ModelError("fitting needs a limit: on time, memory, size, MACs or accuracy lost")
        file_format = file_format or (network.source.format if network.source else "tflite")
        if file_format not in FORMATS:
            raise ModelError(f"'{file_format}' is no format: choose from {', '.join(FORMATS)}")
        require_sound(network)
        self._progress, self._doing = progress, ""
        self._config = replace(config or RunConfig(), methods={})
        context = EditContext(original or network, self._report)
        source = preprocessed_for(network, context)
        parts = divide(
            Samples(calibration, source, normalization, resizing),
            None if data is None else Samples(data, source, normalization, resizing),
            seed,
        )
        self._samples = parts.steering
        baseline = self._workload(network)
        self._meter = Meter(baseline, network, file_format, budget, progress)
        self._limits, self._amounts = limits, limits.amounts(self._meter.baseline)
        self._judge = Judge(baseline, parts, task, labels, progress)
        settings: dict[str, object] = {"calibration": calibration, "normalise": normalization}
        settings |= {"resize": resizing, "hold_out": parts.held_out or None}
        cost = self._meter.baseline
        binding = {each.resource for each in check_cost(cost, self._amounts) if not each.met}
        self._variants = Variants(
            network,
            baseline.network,
            settings,
            context,
            has_pictures=self._samples.has_pictures,
            # A factored layer saves MACs and weights, but adds a tensor and gives up Winograd.
            keep_layers=not (binding and binding <= {"MACs", "size"}),
            integer_ends=cost.flash_bytes is not None,  # a microcontroller
        )
        label = self._variants.label(Variant())
        unchanged = self._candidate(label, Made(network), cost, self._judge.baseline)
        self.result = Fit(limits, unchanged, notes=tuple(self._judge.notes))
        self.scored = {Variant(): unchanged}
        self._has_failed_size = False
        self._most_pruned: float | None = None
        self._measured: dict[Variant, tuple[Made, Cost] | None] = {Variant(): (Made(network), cost)}
        self._on_found: Callable[[Fit], object] = lambda _: None

    def run(
        self, progress: Progress = no_progress, on_found: Callable[[Fit], object] = lambda _: None
    ) -> Fit:
        """Search, and give ``on_found`` the result after each candidate.

        If ``progress`` cancels, ``result`` keeps the best so far, and another run goes on from it.
        """
        self._progress, self._on_found = progress, on_found
        Strategy(self, self._variants).run()
        return self.result

    def pin(
        self,
        label: str,
        network: Network,
        commands: Sequence[Command] = (),
        progress: Progress = no_progress,
    ) -> Fit:
        """The result with a variant of the user's own, measured as the candidates are."""
        require_sound(network)
        workload = self._workload(network)
        cost = self._meter.cost(workload, network, progress)
        scores = self._judge.scores(workload, progress)
        pinned = self._candidate(label, Made(network, tuple(commands)), cost, scores)
        self.result = replace(self.result, pinned=(*self.result.pinned, pinned))
        return self.result

    def checks(self, variant: Variant) -> list[LimitCheck] | None:
        """A variant's cost against the limits on cost; None if it cannot be made or run."""
        base = Variant(variant.pruned, variant.precision)
        if variant not in self._measured:
            measured = None
            if variant == base or self.checks(base) is not None:
                with self._trying(variant):
                    made = self._variants.make(variant)
                    workload = self._workload(made.network)
                    measured = made, self._meter.cost(workload, made.network, self._report)
            self._measured[variant] = measured
        found = self._measured[variant]
        return check_cost(found[1], self._amounts) if found else None

    def candidate(self, variant: Variant) -> Candidate | None:
        """A variant with its accuracy, which joins the result; None if it has none."""
        self.checks(variant)
        if variant not in self.scored and (measured := self._measured[variant]):
            made, cost = measured
            with self._trying(variant):
                scores = self._judge.scores(self._workload(made.network), self._report)
                self.scored[variant] = self._candidate(self._doing, made, cost, scores)
            if found := self.scored.get(variant):
                self.result = replace(self.result, candidates=(*self.result.candidates, found))
                self._on_found(self.result)
            else:
                self._measured[variant] = None
        return self.scored.get(variant)

    def most_pruned(self) -> float:
        """The percentage of the MACs that can be pruned; 0, with a note, if none can."""
        if self._most_pruned is None:
            most = 0.0
            with self._trying(Variant(), "pruning"):
                if not (most := self._variants.pruner.most_percent):
                    raise ModelError("no layer can lose channels")
            self._most_pruned = most
        return self._most_pruned

    @contextmanager
    def _trying(self, variant: Variant, label: str = "") -> Iterator[None]:
        """Name the work for ``progress``, and turn the variant's own failure into a note."""
        self._doing = label or self._variants.label(variant)
        self._report(0, 0, "Editing")
        try:
            yield
        except DeviceError:
            raise
        except ModelError as error:
            # Many networks take only some sizes, so the first that fails stands for the rest.
            if not (variant.cut and self._has_failed_size):
                notes = (*self.result.notes, f"left out {self._doing}: {error}")
                self.result = replace(self.result, notes=tuple(dict.fromkeys(notes)))
            self._has_failed_size |= bool(variant.cut)

    def _report(self, done: int, total: int, doing: str) -> None:
        self._progress(done, total, f"Trying {self._doing}: {doing}")

    def _workload(self, network: Network) -> Workload:
        """The network on a real sample, which also settles its dynamic sizes."""
        sample = next(self._samples.stream(network, skipped={}))
        workload = Workload(network, self._config, sample.inputs)
        require_runnable(workload.network)
        return workload

    def _candidate(self, label: str, made: Made, cost: Cost, scores: Scores) -> Candidate:
        checks = check_cost(cost, self._amounts)
        if self._limits.drop is not None:
            lost = max(scores.steering_drop, scores.reported.drop)
            checks.append(LimitCheck.of(ACCURACY, lost, self._limits.drop))
        return Candidate(label, made.commands, made.network, cost, scores, tuple(checks))
