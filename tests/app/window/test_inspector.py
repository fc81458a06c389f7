import gc

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QLabel, QWidget

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import load, save
from atrous.schema.edits.commands import Rename
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers import catalogue
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.parameters import parameters_of
from atrous.schema.tensors import INT8, Quantization
from support.compare import assert_outputs_close
from support.driving import CTRL
from support.networks import SeededBuilder
from support.workbench import column_texts


@pytest.fixture
def inspector(window):
    return window.inspector


def facts(inspector):
    return {caption: label.text() for caption, label in inspector.facts.values.items()}


def test_a_dilation_changes_the_footprint_padding_and_field(user, inspector):
    user.click_layer("depthwise")
    assert facts(inspector)["Receptive field"] == "7×7"
    user.type("3", into=inspector.parameters.fields["dilation"].spins[1])
    assert user.layer("depthwise").op.dilation == (1, 3)
    assert inspector.parameters.footprint.sliding.span == (3, 7)
    assert [spin.value() for spin in inspector.parameters.fields["padding"].spins] == [1, 1, 3, 3]
    user.settle()
    assert facts(inspector)["Receptive field"] == "7×15"


def test_a_typed_number_is_one_edit_and_undo_works_from_its_field(user, inspector):
    user.click_layer("depthwise")
    spin = inspector.parameters.fields["dilation"].spins[0]
    user.type("234", into=spin)
    user.press("Return", "Up")
    assert [edit.text() for edit in user.document.edits] == [
        "Set dilation=234,234 on depthwise",
        "Set dilation=235,235 on depthwise",
    ]
    user.press("Ctrl+Z", "Ctrl+Z")
    assert user.document.network is user.document.original
    assert spin.value() == 1


def test_a_pair_is_chained_while_its_values_are_equal(user, inspector):
    user.click_layer("depthwise")
    field = inspector.parameters.fields["dilation"]
    for text, spin, expected in (("2", 0, (2, 2)), ("3", 1, (2, 3)), ("34", 0, (34, 3))):
        user.type(f"{text}\r", into=field.spins[spin])
        assert user.layer("depthwise").op.dilation == expected
    user.click_layer("reduce")
    field = inspector.parameters.fields["dilation"]
    user.click(field.link)
    user.type("2", into=field.spins[0])
    assert user.layer("reduce").op.dilation == (2, 1)


def test_a_problem_moves_no_field_and_the_kernel_is_in_sight(user, inspector):
    user.click_layer("depthwise")
    spins = (
        inspector.parameters.fields["stride"].spins[0],
        inspector.sizes.fields["kernel"].spins[0],
    )
    user.settle()
    places = [spin.mapTo(inspector, QPoint()).y() for spin in spins]
    user.type("2", into=spins[0])
    user.settle()
    assert inspector.problem.isVisible()
    assert [spin.mapTo(inspector, QPoint()).y() for spin in spins] == places
    assert places[1] + spins[1].height() < inspector.viewport().height() <= inspector.problem.y()


def test_a_mixed_selection_opens_on_its_totals(user, inspector):
    user.click_layer("depthwise")
    user.click_layer("stem_relu", CTRL)
    assert inspector.facts.y() < inspector.parameters.y()
    assert "dilation" in inspector.parameters.fields
    assert "a" not in inspector.parameters.fields
    user.click_layer("stem_relu")
    assert inspector.facts.y() > inspector.parameters.y()


def test_padding_is_named_or_numbers(user, inspector):
    user.click_layer("stem")
    field = inspector.parameters.fields["padding"]
    user.choose(field.chooser, "centred")
    assert user.layer("stem").op.padding is NamedPadding.CENTRED
    user.type("0", into=field.spins[1])
    assert user.layer("stem").op.padding == (1, 0, 1, 1)
    assert field.chooser.currentText() == "numbers"


def test_another_layout_keeps_the_results(user, inspector):
    user.click_layer("depthwise")
    user.choose(inspector.parameters.fields["layout"].chooser, "NCHW")
    assert user.layer("depthwise").op.layout is Layout.NCHW
    before, after = user.document.original, user.document.network
    inputs = sample_inputs(before)
    assert_outputs_close(*(Session(each, "reference").run(inputs) for each in (after, before)))


def test_a_breaking_value_shows_its_problem(user, inspector, window):
    user.click_layer("depthwise")
    user.type("2", into=inspector.parameters.fields["stride"].spins[0])
    assert inspector.problem.isVisible()
    assert "8×8" in inspector.problem.message.text()
    assert "error" in window.status.problems.text()


def test_shapes_follow_the_input_size_while_it_is_typed(user, inspector):
    user.click_layer("input")
    user.type("64", into=inspector.parameters.fields["shape"].spins[1])
    assert user.document.network.info(user.layer("stem").port()).shape == (1, 32, 32, 8)
    assert len(user.document.edits) == 1
    assert user.document.problems[0].layer == user.layer("pool").id
    user.click(inspector.problem.fix)
    assert not user.document.problems


def test_several_layers_are_edited_together(user, inspector):
    user.click_layer("depthwise")
    user.click_layer("stem_relu", CTRL)
    user.click_layer("reduce", CTRL)
    captions = [label.text() for label in inspector.findChildren(QLabel) if label.isVisible()]
    assert "Stride\n(mixed,\n2 of 3)" in captions
    user.type("2", into=inspector.parameters.fields["dilation"].spins[0])
    assert user.layer("depthwise").op.dilation == user.layer("reduce").op.dilation == (2, 2)
    assert len(user.document.edits) == 1


def test_text_that_is_no_number_is_refused(user, inspector, window):
    user.click_layer("softmax")
    entry = inspector.parameters.fields["beta"].entry
    user.type("much\r", into=entry)
    assert "takes a number" in window.toast.text()
    assert (entry.text(), user.document.modified) == ("1", False)
    user.type("0.5\r", into=entry)
    assert user.layer("softmax").op.beta == 0.5


def test_every_parameter_of_every_layer_has_a_field(user, inspector):
    layers = [Layer(name, kind()) for name, kind in catalogue().items()]
    user.document.open(Network.of(layers))
    for layer in layers:
        user.document.select([layer.id])
        assert list(inspector.parameters.fields) == list(parameters_of(type(layer.op)))


def test_another_kernel_size_makes_untrained_weights(user, inspector):
    user.click_layer("stem")
    user.type("5\r", into=inspector.sizes.fields["kernel"].spins[0])
    assert user.document.network.info(user.layer("stem").input(1)).shape == (8, 5, 5, 3)
    assert inspector.weights.heading.text() == "Weights (untrained)"


def test_weights_are_drawn_exported_and_imported(user, inspector, tmp_path):
    user.click_layer("stem")
    user.settle()
    weights, file = inspector.weights, tmp_path / "w.npy"
    assert weights.plot.summary.counts.sum() == 8 * 3 * 3 * 3
    histogram = weights.plot.grab().toImage()
    user.click(weights.images)
    assert weights.plot.grab().toImage() != histogram
    user.menu("layer.export_weights")
    user.name_file(file)
    doubled = 2 * np.load(file)
    np.save(file, doubled)
    user.menu("layer.import_weights")
    user.name_file(file)
    assert (user.document.network.info(user.layer("stem").input(1)).value == doubled).all()
    assert weights.plot.summary.highest == doubled.max()


def test_a_method_can_be_forced(user, inspector, window):
    user.click_layer("reduce")
    user.settle()
    chooser = inspector.method.chooser
    assert "automatic" in chooser.currentText()
    method = chooser.itemText(chooser.count() - 1)
    user.choose(chooser, method)
    user.settle()
    assert window.profiler.config.methods == {user.layer("reduce").id: method}
    assert inspector.method.reason.text().startswith("Forced")


def test_markup_in_a_name_stays_text(user, window):
    name = "<img src=x><b>bold"
    user.document.apply(Rename("stem", name))
    user.document.select_edge(user.document.network.uses[user.layer(name).port()][0])
    showing = [label for label in window.findChildren(QLabel) if name in label.text()]
    assert {label.textFormat() for label in showing} == {Qt.TextFormat.PlainText}
    tips = window.layers.model.index(1), window.history.model().index(1, 0)
    assert all("&lt;img" in index.data(Qt.ItemDataRole.ToolTipRole) for index in tips)


def test_fields_that_are_replaced_leave_nothing_behind(user):
    def widgets_after(visits):
        for name in ["depthwise", "@0"] * visits:
            user.click_layer(name)
        user.settle()
        gc.collect()
        return sum(issubclass(type(each), QWidget) for each in gc.get_objects())

    settled = widgets_after(2)
    assert widgets_after(5) <= settled


@pytest.mark.parametrize(
    ("suffix", "lines", "metadata"),
    [
        (
            "tflite",
            ["CONV_2D", "stride_h: 2", "padding: SAME", "function: RELU6"],
            "Schema version: 3",
        ),
        ("onnx", ["Conv", "strides: [2, 2]"], "Opsets: ai.onnx"),
        ("armnn", ["Convolution2dLayer", "strideX: 2"], ""),
    ],
)
def test_the_files_own_words_are_shown(user, inspector, tmp_path, suffix, lines, metadata):
    save(user.document.network, tmp_path / f"model.{suffix}")
    user.document.open(network := load(tmp_path / f"model.{suffix}"))
    assert inspector.stored.isVisible() == bool(metadata)
    assert metadata in inspector.stored.text.text()
    user.document.select([next(x.id for x in network.listed if hasattr(x.op, "stride"))])
    assert [line for line in lines if line not in inspector.stored.text.text()] == []
    user.type("1", into=inspector.parameters.fields["stride"].spins[0])
    assert inspector.stored.heading.text() == "In the file, before any edit"


def test_weight_values_and_scales_are_listed(user, inspector):
    net = SeededBuilder()
    stored = net.constant(np.int8([[1, 2], [3, 4]]), Quantization((0.5, 0.25), (0, 0), 0))
    x = net.input((1, 2), INT8, Quantization.per_tensor(0.125, -3))
    user.document.open(net.returning(net.add(FullyConnected(), x, stored, name="dense")))
    user.click_layer("dense")
    user.settle()
    assert "scale 0.125\nzero point -3" in facts(inspector)["Input"]
    assert "2 scales on axis 0: 0.25 to 0.5" in inspector.weights.figures.text()
    user.click(inspector.weights.values)
    real, whole, scales = map(user.dialog.tabs.widget, range(3))
    assert (column_texts(real, "1"), column_texts(whole, "1")) == (["1", "1"], ["2", "4"])
    assert column_texts(scales, "Scale") == ["0.5", "0.25"]


def test_fields_are_made_once_and_show_only_for_their_layer(user, inspector):
    user.click_layer("depthwise")
    dilation = inspector.parameters.fields["dilation"]
    user.click_layer("softmax")
    assert not dilation.isVisible()
    user.click_layer("stem")
    assert inspector.parameters.fields["dilation"] is dilation
    assert dilation.isVisible()


def test_a_half_typed_size_goes_to_no_other_layer(user, inspector):
    user.click_layer("stem")
    user.type("5", into=inspector.sizes.fields["kernel"].spins[0])
    user.document.select([user.layer("depthwise").id])
    user.settle()
    assert not user.document.edits
    assert inspector.sizes.fields["kernel"].spins[0].value() == 3


def test_a_longer_form_has_its_room_before_it_is_first_painted(user, inspector):
    user.click_layer("softmax")
    user.settle()
    user.document.select([user.layer("stem").id])
    content = inspector.widget()
    assert content.height() >= content.heightForWidth(content.width()) > inspector.height()
    assert inspector.parameters.height() >= inspector.parameters.minimumSizeHint().height()
