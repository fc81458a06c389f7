import numpy as np
import pytest

from atrous.engine import profiling
from atrous.engine.memory import footprint
from atrous.engine.profiling.comparison import compare
from atrous.engine.profiling.roofline import measure_roofline
from atrous.engine.profiling.sources.local import LocalSource
from atrous.engine.profiling.sources.source import LIVE, Budget
from atrous.engine.program import Cancelled
from atrous.engine.timings.statistics import Timing, Verdict, median_interval, paired_difference
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.edits.parameters import set_parameters
from atrous.schema.ir.selection import find_layer
from support.foreign_profiles import working_layers
from support.networks import SeededBuilder, small_classifier
from support.timing import ScriptedMachine, ScriptedWorkload, noisy

NETWORK = small_classifier()
STEPS = {"stem+stem_relu": 1.0, "expand+depthwise": 2.0, "project+add": 0.5, "softmax": 0.5}


def layer(name):
    return find_layer(NETWORK, name).id


def scripted_profile(machine=None, budget=None, steps=STEPS, **script):
    machine = machine or ScriptedMachine()
    return profiling.profile(
        ScriptedWorkload(machine, NETWORK, steps, **script), budget, source=LocalSource(machine)
    )


def scripted_comparison(machine, after, budget=LIVE, before=STEPS):
    workloads = (ScriptedWorkload(machine, NETWORK, steps) for steps in (before, after))
    return compare(*workloads, budget, source=LocalSource(machine))


def test_a_timing_is_not_moved_by_an_outlier():
    assert Timing.of([0.003, 0.001, 0.002, 9.0, 0.004]) == Timing(1, 3, 2, 5)


@pytest.mark.parametrize("count", [8, 20, 100])
def test_the_interval_holds_the_true_median_as_often_as_it_claims(count):
    random = np.random.default_rng(count)
    intervals = [median_interval(random.lognormal(size=count), 0.95) for _ in range(1000)]
    assert 940 <= sum(low <= 1 <= high for low, high in intervals) < 1000


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([1.2] * 20, Verdict.SLOWER),
        ([0.8] * 20, Verdict.FASTER),
        ([1.02] * 20, Verdict.WITHIN_NOISE),
        ([0.7, 0.7, 1.8, 1.8] * 5, Verdict.WITHIN_NOISE),
        ([1.2] * 19 + [0.1], Verdict.SLOWER),
        ([5.0], Verdict.WITHIN_NOISE),
        ([1.3, 1.3], Verdict.WITHIN_NOISE),
        ([1.1, 1.3, 1.2], Verdict.WITHIN_NOISE),
        ([3.0, 3.1, 2.9], Verdict.SLOWER),
    ],
)
def test_verdicts(after, verdict):
    assert paired_difference(np.ones(len(after)), np.array(after)).verdict is verdict


def test_the_cold_first_run_is_left_out_and_a_steady_figure_ends_early():
    machine = ScriptedMachine()
    profile = scripted_profile(machine, first_run_ms=500)
    assert (profile.total.min_ms, profile.total.median_ms) == pytest.approx((4, 4))
    assert profile.total.spread_ms == pytest.approx(0)
    assert (profile.stable, profile.busy) == (True, False)
    assert machine.time < 1
    assert profile.whose == "scripted, 1 thread, on this machine: a script"


def test_an_erratic_figure_ends_with_the_budget_and_is_called_busy():
    machine = ScriptedMachine(noisy(1, deviation=0.5))
    profile = scripted_profile(machine, Budget(seconds=1))
    assert 1 < machine.time < 1.3
    assert (profile.stable, profile.busy) == (False, True)
    assert "too busy" in profile.warnings[0]


def test_a_machine_without_a_free_core_is_busy_though_the_times_are_steady():
    assert scripted_profile(ScriptedMachine(free_cores=0.4)).busy


@pytest.mark.parametrize("runs", [1, 7, 101])
def test_a_number_of_runs_is_kept_exactly(runs):
    assert scripted_profile(budget=Budget(0.001, runs)).total.runs == runs
    comparison = scripted_comparison(ScriptedMachine(), STEPS, Budget(0.001, runs))
    assert comparison.before.total.runs == comparison.after.total.runs == runs


def test_a_rough_comparison_comes_once_and_early_and_its_runs_count_in_the_last():
    machine, early = ScriptedMachine(noisy(3, deviation=0.1)), []
    slower = {name: 2 * ms for name, ms in STEPS.items()}
    workloads = (ScriptedWorkload(machine, NETWORK, steps) for steps in (STEPS, slower))
    last = compare(
        *workloads,
        LIVE,
        source=LocalSource(machine),
        on_early=lambda found: early.append((machine.time, found)),
    )
    ((moment, rough),) = early
    assert moment < machine.time / 3
    assert rough.difference.verdict is last.difference.verdict is Verdict.SLOWER
    assert len(rough.rows) == len(last.rows)
    assert rough.after.total.runs < last.after.total.runs


def test_progress_rises_and_can_cancel():
    machine, seen = ScriptedMachine(noisy(2)), []

    def progress(done, total, doing):
        seen.append(done)
        if done > total / 2:
            raise Cancelled

    with pytest.raises(Cancelled):
        profiling.profile(
            ScriptedWorkload(machine, NETWORK, STEPS),
            Budget(1, precision=0),
            progress,
            source=LocalSource(machine),
        )
    assert seen == sorted(seen)
    assert machine.time < 0.7


def test_fused_layers_share_their_step_by_their_work():
    times = (profile := scripted_profile()).layer_ms
    assert (times[layer("stem")], times[layer("stem_relu")]) == pytest.approx((1, 0))
    assert times[layer("expand")] / times[layer("depthwise")] == pytest.approx(8 / 9)
    assert sum(times.values()) == pytest.approx(sum(profile.type_ms.values())) == 4
    assert next(iter(profile.type_ms)) == "Convolution2d"


@pytest.mark.parametrize(
    ("factor", "verdict", "least"), [(1.0, Verdict.WITHIN_NOISE, 95), (1.1, Verdict.SLOWER, 90)]
)
def test_verdicts_hold_on_a_noisy_machine(factor, verdict, least):
    after = {names: time * factor for names, time in STEPS.items()}
    found = [
        scripted_comparison(ScriptedMachine(noisy(seed)), after, Budget()) for seed in range(100)
    ]
    assert sum(each.difference.verdict is verdict for each in found) >= least


def test_a_machine_that_slows_down_favours_neither_side():
    comparison = scripted_comparison(ScriptedMachine(lambda time: 1 + 5 * time), STEPS)
    assert comparison.difference.ratio == pytest.approx(1, abs=0.02)
    assert {row.difference.verdict for row in comparison.rows} == {Verdict.WITHIN_NOISE}


def test_only_the_changed_steps_get_a_verdict():
    after = {**STEPS, "stem+stem_relu": 2.0, "softmax": 0.25}
    comparison = scripted_comparison(ScriptedMachine(noisy(3)), after, Budget())
    verdicts = [str(row.difference.verdict) for row in comparison.rows]
    assert verdicts == ["slower", "within noise", "within noise", "faster"]
    assert comparison.row_of[layer("stem_relu")].difference.ratio == pytest.approx(2, rel=0.1)


def test_steps_that_fuse_differently_are_compared_as_one():
    before = {"expand+depthwise": 2.0, "project": 1.0, "pool": 1.0}
    after = {"expand": 0.5, "depthwise+project": 2.5, "softmax": 1.0}
    rows = scripted_comparison(ScriptedMachine(), after, before=before).rows
    assert [(len(x.before), len(x.after), x.before_ms, x.after_ms, x.change) for x in rows] == [
        (3, 3, 3, 3, "+0%"),
        (0, 1, 0, 1, ""),
        (1, 0, 1, 0, ""),
    ]


def test_a_verdict_from_too_little_evidence_says_so():
    comparison = scripted_comparison(ScriptedMachine(noisy(4)), STEPS, Budget(runs=2))
    assert "could hide" in comparison.warnings[-1]


@pytest.mark.parametrize("backend", ["reference", "cpu"])
def test_every_layer_is_timed_or_removed(backend):
    profile = profiling.profile(Workload(NETWORK, RunConfig(backend, 1)), Budget(runs=2))
    assert {each.id for each in working_layers(NETWORK)} <= {*profile.layer_ms, *profile.removed}
    assert (profile.backend, profile.threads, profile.total.runs) == (backend, 1, 2)


def test_a_baseline_is_planned_once():
    baseline = Workload(NETWORK, RunConfig("reference"))
    program = baseline.session.program
    edited = Workload(set_parameters(NETWORK, layer("depthwise"), dilation=(2, 2)), baseline.config)
    comparison = compare(baseline, edited, Budget(runs=1))
    assert baseline.session.program is program
    assert [change.text for change in comparison.changes] == ["dilation 1,1 → 2,2"]


def test_the_roofline_leaves_out_tensors_inside_a_step():
    from atrous.engine.backends.cpu.peaks import Peaks

    profile = scripted_profile(steps={"stem+stem_relu": 1.0, "softmax": 1.0})
    (point,) = measure_roofline(profile, peaks=Peaks(1e12, 4e12, 1e8)).points
    macs, floats = 16 * 16 * 8 * 27, 32 * 32 * 3 + 8 * 27 + 8 + 16 * 16 * 8
    assert point.macs_per_byte == pytest.approx(macs / (4 * floats))
    assert point.macs_per_second == pytest.approx(macs * 1000)
    assert point.share_of_roof == pytest.approx(4 * floats * 1000 / 1e8)


def test_memory_peaks_where_most_tensors_are_alive():
    net = SeededBuilder()
    wide = net.conv(net.input((1, 4, 4, 1)), 1, 10, 1)
    narrow = net.conv(wide, 10, 2, 1)
    memory = footprint(net.returning(narrow))
    assert list(memory.live.values()) == [64, 704, 768, 128]
    assert (memory.peak_layer, memory.peak_bytes) == (narrow.layer, 768)
    assert memory.weight_bytes == 4 * (10 + 10 + 20 + 2)
