import pytest

from atrous.schema import save
from support.data_folders import class_folders
from support.graphs import staged
from support.monkey import Monkey
from support.networks import small_classifier


@pytest.mark.parametrize(("seed", "make"), [(1, small_classifier), (2, staged)])
@pytest.mark.slow
def test_random_actions_raise_nothing(user, window, tmp_path, seed, make):
    """pytest-qt fails the test for an exception in any slot, or in any background job."""
    save(make(), model := tmp_path / "model.armnn")
    user.open(model)
    window.profiler.set_live(True)
    window.open_files([class_folders(tmp_path, ["0", "1", "2"])])
    monkey = Monkey(user, model, seed)
    for _ in range(300):
        monkey.act()
    assert len(monkey.done) > 20
    assert window.graph.picture.network is user.document.network
