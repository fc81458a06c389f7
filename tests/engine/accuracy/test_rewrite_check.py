import pytest

from atrous.engine.accuracy.rewrite_check import check_rewrite
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.tensors import INT8
from support.editing import edited, residual_network
from support.networks import SeededBuilder
from support.random_networks import quantized


@pytest.mark.parametrize("numbers", [None, INT8])
@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("layout NCHW", "outputs are as before"),
        ("output-stride 1", "'b_add'"),
        ("stride-to-dilation a_down", "in 2"),
    ],
)
def test_a_rewrite_agrees(line, said, numbers):
    network = quantized(residual_network(), numbers) if numbers else residual_network()
    check = check_rewrite(network, edited(network, line))
    assert check.agrees
    assert said in check.summary


def test_a_shifted_grid_is_caught():
    network = residual_network()
    shifted = edited(network, "output-stride 2", "set b_down padding=same")
    assert check_rewrite(network, shifted).agrees is False


def test_changed_outputs_are_caught():
    network = residual_network()
    assert check_rewrite(network, edited(network, "remove a_relu")).agrees is False


def test_a_new_input_size_is_run_and_a_broken_network_fails():
    network = residual_network()
    resized = check_rewrite(network, edited(network, "input-shape 2,24,24,3", "fix"))
    assert (resized.agrees, resized.summary) == (None, "It runs at the new size, and gives 2×3.")
    broken = check_rewrite(network, edited(network, "set a_down stride=1"))
    assert broken.agrees is False
    assert "a_add" in broken.summary


def test_a_network_that_was_broken_before_is_not_checked():
    broken = edited(residual_network(), "set a_down stride=1")
    check = check_rewrite(broken, edited(broken, "remove a_relu"))
    assert check.agrees is None
    assert check.summary.startswith("Not checked")


def test_outputs_of_another_shape_are_a_failure():
    networks = []
    for axis in (0, 1):
        net = SeededBuilder()
        networks.append(net.returning(net.add(ArgMinMax(axis=axis), net.input((4, 6)))))
    assert check_rewrite(*networks).agrees is False
