"""Trying several values of a setting, each against the same baseline."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import output_deviations, worst
from atrous.engine.accuracy.input_adaptation import adapt_inputs
from atrous.engine.profiling.comparison import Comparison, compare
from atrous.engine.profiling.measuring import Budget
from atrous.engine.program import Progress, no_progress
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.analysis.summary import total_macs
from atrous.schema.diagnosis import find_problems, fix_all
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.parameters import edit_together
from atrous.schema.errors import ModelError
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

_INPUT_NAMES = ("input", "input_shape", "input_size")
WHOLE_NETWORK_SETTINGS = ("threads", *_INPUT_NAMES)
_NEXT_SETTING = re.compile(r"\s+(?=[A-Za-z][\w-]*\s*=)")
_PARTS = 1000


@dataclass(frozen=True, eq=False)
class SweepPoint:
    """One value. To apply it, take ``settings``, ``input_shapes`` and ``config``."""

    label: str
    settings: tuple[str, ...]  # of the layers
    input_shapes: tuple[str, ...]
    config: RunConfig
    network: Network
    problem: str | None = None  # why this value breaks the network
    comparison: Comparison | None = None
    deviation: Deviation | None = None  # of the outputs; None if their shapes cannot be compared

    @property
    def median_ms(self) -> float | None:
        return self.comparison.after.total.median_ms if self.comparison else None

    @property
    def macs(self) -> int | None:
        return None if self.problem else total_macs(self.network)

    @property
    def drift(self) -> float | None:
        return self.deviation.relative if self.deviation else None


def sweep(
    baseline: Workload,
    layers: Collection[LayerId],
    values: Sequence[str],
    budget: Budget | None = None,
    progress: Progress = no_progress,
    on_point: Callable[[SweepPoint], None] | None = None,
    *,
    fix: bool = False,
) -> list[SweepPoint]:
    """Measure each value, such as ``stride=2``, ``threads=1`` or ``dilation=2 padding=same``.

    A value that cannot be read raises ModelError before anything is measured. With ``fix``,
    the fixes offered for a value's problems are accepted, as they always are for ``input=``.
    """
    points = [_prepare(baseline, layers, value, fix) for value in values]
    progress(0, 0, "Planning")
    expected = baseline.run()
    for index, point in enumerate(points):

        def report(done: int, total: int, doing: str, index: int = index) -> None:
            part = _PARTS * done // total if total else 0
            progress(index * _PARTS + part, len(points) * _PARTS, f"{values[index]}: {doing}")

        if not point.problem:
            try:
                inputs = adapt_inputs(baseline.inputs, baseline.network, point.network)
                workload = Workload(point.network, point.config, inputs)
                comparison = compare(baseline, workload, budget, report)
                found = output_deviations(
                    baseline.network, expected, workload.network, workload.run()
                )
                points[index] = replace(point, comparison=comparison, deviation=worst(found))
            except ModelError as error:
                points[index] = replace(point, problem=str(error))
        if on_point:
            on_point(points[index])
    return points


def setting_name(setting: str) -> str:
    return setting.partition("=")[0].strip().lower().replace("-", "_")


def _prepare(baseline: Workload, layers: Collection[LayerId], label: str, fix: bool) -> SweepPoint:
    config, network = baseline.config, baseline.network
    settings, shapes = [], []
    for setting in _NEXT_SETTING.split(label.strip()):
        name, value = setting_name(setting), setting.partition("=")[2].strip()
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
    if fix or shapes:  # hardly any model takes another size without them
        network = fix_all(network)
    faults = (each for each in find_problems(network) if not each.warning)
    problem = next((f"{network.label(each.layer)}: {each.message}" for each in faults), None)
    return SweepPoint(label, tuple(settings), tuple(shapes), config, network, problem)
