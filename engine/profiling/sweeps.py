"""Trying several values of a setting, each against the same baseline."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from atrous.engine.accuracy.change import AccuracyChange, compare_accuracy
from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import output_deviations, worst
from atrous.engine.accuracy.input_adaptation import adapt_inputs
from atrous.engine.accuracy.scorer import Scorer
from atrous.engine.profiling.comparison import ProfileComparison, compare
from atrous.engine.profiling.sources import timing_source
from atrous.engine.profiling.sources.source import Budget, TimingSource
from atrous.engine.program import DeviceError, Progress, no_progress
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.analysis.summary import total_macs
from atrous.schema.diagnosis import find_problems, fix_all
from atrous.schema.edits.command import setting_words, shape_words
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.parameters import edit_together
from atrous.schema.edits.references import resolve_all
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_INPUT_NAMES = ("input", "input_shape", "input_size")
_NEXT_SETTING = re.compile(r"\s+(?=[A-Za-z][\w-]*\s*=)")
_PARTS = 1000


@dataclass(frozen=True, eq=False)
class SweepPoint:
    """One value of a sweep, and what it led to. To apply it, take the first fields."""

    label: str
    settings: tuple[str, ...]  # of the layers
    input_shapes: tuple[str, ...]
    config: RunConfig
    network: Network
    problem: str | None = None  # why this value breaks the network
    comparison: ProfileComparison | None = None
    deviation: Deviation | None = None  # of the outputs; None if their shapes cannot be compared
    accuracy: AccuracyChange | None = None
    warnings: tuple[str, ...] = ()  # that the value or its fixes bring

    @property
    def median_ms(self) -> float | None:
        """The time of a run; None if the value breaks the network, or the device gives no time."""
        return self.comparison.after.time_ms if self.comparison else None

    @property
    def macs(self) -> int | None:
        """The multiply-accumulates of a run."""
        return None if self.problem else total_macs(self.network)

    @property
    def drift(self) -> float | None:
        """The outputs' largest difference, over the baseline's largest value."""
        return self.deviation.relative if self.deviation else None


def sweep(
    baseline: Workload | Network,
    layers: str | Collection[LayerId] | None,
    values: Sequence[Mapping[str, Any] | str],
    budget: Budget | None = None,
    progress: Progress = no_progress,
    on_point: Callable[[SweepPoint], None] | None = None,
    *,
    fix: bool = False,
    source: TimingSource | None = None,
    scorer: Scorer | None = None,
) -> list[SweepPoint]:
    """Time each value against the baseline: ``{"dilation": 2}``, or as text ``dilation=2``.

    A value that cannot be read raises ModelError before anything is measured. With ``fix``,
    the fixes offered for a value's problems are accepted, as they always are for ``input=``.
    With a ``scorer``, each value's accuracy is compared with the baseline's.
    """
    baseline = Workload.of(baseline)
    if isinstance(layers, str):
        layers = [layer.id for layer in resolve_all(baseline.network, [layers])]
    points = [_prepare(baseline, layers or (), value, fix) for value in values]
    progress(0, 0, "Planning")
    (source or timing_source(baseline.config)).prepare(baseline, progress)
    expected = baseline.run()
    unchanged = scorer and scorer(baseline, progress)
    for index, point in enumerate(points):

        def report(done: int, total: int, doing: str, index: int = index) -> None:
            part = _PARTS * done // total if total else 0
            text = f"{points[index].label}: {doing}"
            progress(index * _PARTS + part, len(points) * _PARTS, text)

        if not point.problem:
            try:
                inputs = adapt_inputs(baseline.inputs, baseline.network, point.network)
                workload = Workload(point.network, point.config, inputs)
                comparison = compare(baseline, workload, budget, report, source=source)
                found = output_deviations(
                    baseline.network, expected, workload.network, workload.run()
                )
                points[index] = replace(point, comparison=comparison, deviation=worst(found))
                if scorer and unchanged:
                    same = point.network is baseline.network
                    scored = unchanged if same else scorer(workload, report)
                    accuracy = compare_accuracy(unchanged, scored)
                    points[index] = replace(points[index], accuracy=accuracy)
            except DeviceError:
                raise
            except ModelError as error:
                points[index] = replace(point, problem=error.fault)
        if on_point:
            on_point(points[index])
    return points


def needs_layer(value: str) -> bool:
    """Whether a value's first setting is a layer's, unlike ``threads=`` and ``input=``."""
    return _setting_name(value) not in ("threads", *_INPUT_NAMES)


def _settings(value: Mapping[str, Any] | str) -> Iterator[str]:
    if isinstance(value, str):
        yield from _NEXT_SETTING.split(value.strip())
        return
    for name, each in value.items():
        if name in _INPUT_NAMES:
            yield from (f"{name}={shape}" for shape in shape_words(each))
        else:
            yield from setting_words({name: each})


def _setting_name(setting: str) -> str:
    return setting.partition("=")[0].strip().lower().replace("-", "_")


def _prepare(
    baseline: Workload, layers: Collection[LayerId], given: Mapping[str, Any] | str, fix: bool
) -> SweepPoint:
    label = given if isinstance(given, str) else " ".join(_settings(given))
    config, network = baseline.config, baseline.network
    settings, shapes = [], []
    for setting in _settings(given):
        name, value = _setting_name(setting), setting.partition("=")[2].strip()
        if name == "threads":
            if not re.fullmatch("[0-9]{1,9}", value):
                raise ModelError(f"threads takes a whole number, not '{value}'")
            config = replace(config, threads=int(value))
        elif name in _INPUT_NAMES:
            shapes.append(value)
        elif not layers:
            raise ModelError(f"'{setting}' needs a layer to apply to")
        elif name == "method" and not any(hasattr(network[each].op, name) for each in layers):
            config = replace(config, methods={**config.methods, **dict.fromkeys(layers, value)})
        else:
            settings.append(setting)
    if settings:
        network = edit_together(network, layers, settings)
    if shapes:
        network = set_input_shapes(network, shapes)
    warnings: list[str] = []
    if fix or shapes:  # hardly any model takes another size without them
        unfixed, network = network, fix_all(network)
        kept = (each for each in unfixed.listed if each.inputs)  # constants are only replaced
        if lost := sum(each.id not in network.layers for each in kept):
            warnings.append(f"the fixes remove {lost:,} layer{'s' * (lost > 1)}")
    known = {(each.layer, each.message) for each in find_problems(baseline.network)}
    warnings += (
        network.describe(each)
        for each in find_problems(network)
        if each.warning and (each.layer, each.message) not in known
    )
    faults = (each for each in find_problems(network) if not each.warning)
    problem = next((network.describe(each) for each in faults), None)
    return SweepPoint(
        label, tuple(settings), tuple(shapes), config, network, problem, warnings=tuple(warnings)
    )
