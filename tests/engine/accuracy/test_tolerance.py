import numpy as np

from atrous.engine.accuracy.tolerance import Tolerance, beyond
from atrous.schema.ir.graph import Layer, Tensor
from atrous.schema.layers.activation import Activation
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.detection import DetectionPostProcess
from atrous.schema.layers.reduction import ArgMinMax
from atrous.schema.tensors import INT8, Quantization
from support.networks import SeededBuilder
from support.tflite_models import normal, run


def one_layer(op, shape, *kind):
    net = SeededBuilder()
    return net.returning(net.add(op, net.input(shape, *kind)))


def test_one_value_that_rounding_flips_excuses_no_shift_of_all():
    expected = np.ones(1000, np.float32)
    compare = Tolerance(one_layer(Activation(), (1000,))).compare
    first, last, every = (
        compare([expected], [expected + change])
        for change in (np.arange(1000) == 0, np.arange(1000) == 999, 1)
    )
    assert beyond(last)
    assert not beyond(last, first)
    assert beyond(every, first)


def test_a_float_output_of_an_eight_bit_network_is_measured_in_steps():
    net = SeededBuilder()
    x = net.add(Activation(), net.input((4,), INT8, Quantization.per_tensor(0.25)))
    network = net.returning(net.add(Dequantize(), x))
    expected = [np.zeros(4, np.float32)]
    assert Tolerance(network).compare(expected, [expected[0] + 0.5])[0].deviation.steps == 2


def test_near_ties_may_flip_a_few_indices():
    network, expected = one_layer(ArgMinMax(), (5000, 3)), np.zeros(5000, np.int32)
    for flips, fails in ((5, False), (6, True)):
        actual = np.int32(np.arange(5000) < flips)
        assert bool(beyond(Tolerance(network).compare([expected], [actual]))) == fails


def test_detections_are_matched_whatever_their_order():
    net = SeededBuilder()
    inputs = net.input((1, 20, 4)), net.input((1, 20, 3)), net.constant(np.abs(normal(20, 4)))
    op = DetectionPostProcess(max_detections=30, classes=2, score_threshold=0.5)
    network = net.returning(*net.put(Layer("detect", op, inputs, (Tensor(),) * 4)).ports)
    expected = run(network, [normal(1, 20, 4), normal(1, 20, 3)])
    count = int(expected[3].item())

    def fails(change):
        actual = [each.copy() for each in expected]
        for each in actual[:3]:
            each[0, :count], each[0, count:] = each[0, :count][::-1].copy(), 7  # litter
        change(*(each[0] for each in actual[:3]), actual[3])
        return beyond(Tolerance(network).compare(expected, actual))

    assert not fails(lambda *_: None)
    assert fails(lambda boxes, classes, scores, found: np.add.at(boxes, count - 2, 0.01))
    assert fails(lambda boxes, classes, scores, found: np.add.at(classes, count - 2, 1))
    assert fails(lambda boxes, classes, scores, found: found.fill(count - 1))
    assert fails(lambda boxes, classes, scores, found: found.fill(0))
