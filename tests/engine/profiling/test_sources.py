"""Timings that come from elsewhere than a session on this machine."""

import json
from dataclasses import replace

import pytest

from atrous.app.cli import main
from atrous.engine import RunConfig, Session, Workload, choose_method
from atrous.engine.profiling import (
    Budget,
    Measurement,
    TimingSource,
    Verdict,
    compare,
    measure_roofline,
    profile,
    sweep,
    write_report,
)
from atrous.schema import ModelError, save, total_macs
from atrous.schema.edits import SetInputShapes
from support import estimator
from support.networks import SeededBuilder

ABACUS = RunConfig("abacus")
NET = SeededBuilder()
SMALL = NET.returning(NET.conv(NET.input((1, 8, 8, 4), name="input"), 4, 4, name="conv"))
LARGE = SetInputShapes((1, 16, 8, 4)).apply(SMALL)


@pytest.fixture(autouse=True)
def abacus(monkeypatch):
    estimator.install(monkeypatch)


@pytest.fixture
def no_sessions(monkeypatch):
    monkeypatch.setattr(Session, "__init__", lambda *_, **__: pytest.fail("it planned a network"))


@pytest.mark.usefixtures("no_sessions")
def test_an_estimate_runs_nothing_and_says_what_it_is():
    found = profile(Workload(SMALL, ABACUS))
    assert found.total.median_ms == pytest.approx(total_macs(SMALL) / 1e6)
    assert found.whose == "abacus, estimated"
    assert measure_roofline(found).peaks is None


@pytest.mark.usefixtures("no_sessions")
def test_estimates_are_compared_without_a_verdict(tmp_path):
    found = compare(Workload(SMALL, ABACUS), Workload(LARGE, ABACUS))
    (row,) = found.rows
    for difference in (found.difference, row.difference):
        assert (difference.ratio, difference.verdict) == (pytest.approx(2), Verdict.NONE)
    assert found.warnings == ()
    write_report(found, tmp_path / "report.html")
    assert "no verdict" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("no_sessions")
def test_a_source_that_takes_turns_gets_a_verdict():
    class Board(TimingSource):
        def measure(self, workloads, budget, progress):
            return [self.turns(estimator.estimate(each.network)) for each in workloads]

        def turns(self, found):
            found = replace(found, estimated=False, place="on the board")
            return Measurement(found, [found.total.median_ms / 1e3] * 20)

    found = compare(SMALL, LARGE, source=Board())
    assert found.difference.verdict is Verdict.SLOWER
    assert found.after.whose == "abacus, on the board"


def test_two_sources_give_no_verdict():
    here = Workload(SMALL, RunConfig("reference"))
    found = compare(here, Workload(SMALL, ABACUS), Budget(runs=30))
    assert (found.before.on_host, found.after.estimated) == (True, True)
    assert found.difference.verdict is Verdict.NONE


def test_a_sweep_takes_its_times_from_the_source_and_its_drift_from_this_machine():
    strided, dilated = sweep(Workload(SMALL, ABACUS), "conv", [{"stride": 2}, {"dilation": 2}])
    assert strided.comparison.difference.ratio == pytest.approx(0.25)
    assert dilated.comparison.difference.ratio == pytest.approx(1)
    assert dilated.drift > 0.1


def test_a_backend_that_only_times_makes_no_session():
    with pytest.raises(ModelError, match="abacus only times networks"):
        Session(SMALL, "abacus")
    assert choose_method(SMALL, "conv", "abacus").alternatives == ()


def test_the_command_line_follows_the_backend(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(SMALL, "a.armnn")
    save(LARGE, "b.armnn")
    assert main(["profile", "a.armnn", "--backend", "abacus", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimated"] is True
    words = ["compare", "a.armnn", "b.armnn", "--backend", "abacus", "--max-slowdown"]
    assert (main([*words, "90"]), main([*words, "110"])) == (1, 0)
    assert "no verdict. B takes 2.000 times A's time." in capsys.readouterr().out
    for options in ("--backend abacus --device list", "--device list --backend abacus"):
        with pytest.raises(SystemExit):
            main(["profile", *options.split()])
        assert capsys.readouterr().out == "0: small\n1: large\n"
