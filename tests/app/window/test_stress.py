"""pytest-qt fails these for an exception in any slot, or in any background job."""

import pytest

from atrous.engine.profiling import Budget
from support.monkey import monkey_in

pytestmark = pytest.mark.slow


@pytest.fixture
def monkey(user, tmp_path, monkeypatch):
    monkeypatch.setattr("atrous.app.profiler.profiler.LIVE", brief := Budget(runs=4))
    monkeypatch.setattr("atrous.app.profiler.profiler.Budget", lambda: brief)
    with monkey_in(user, tmp_path, seed=1) as monkey:
        yield monkey


def test_the_monkey_reaches_every_command_panel_and_dialog(monkey):
    """If a new one is left, add a model to the playground or a situation to the tour."""
    monkey.tour()
    assert monkey.uncovered == set()


def test_random_actions_raise_nothing_and_lose_nothing(monkey, window):
    window.files.open(next(iter(monkey.models)))  # a journal starts from a file
    monkey.user.settle()
    window.profiler.set_live(True)
    for number in range(1, 401):
        monkey.act()
        if number % 100 == 0:
            monkey.check()
    assert len(monkey.done) > 40
