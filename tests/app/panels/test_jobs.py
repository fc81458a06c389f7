"""Whole jobs, in the main window, on published models."""

from atrous.engine.timings.statistics import Verdict
from atrous.schema.analysis.summary import total_macs
from support.shared import ARMNN, CORPUS, MODELS, needs_shared
from support.workbench import click_column, click_header, click_view, column_texts, settle

pytestmark = needs_shared


def show(user, qtbot, title):
    panel = user.window.panels[title]
    click_view(user.window.arrangement.tabs, title)
    settle(qtbot, user.window.profiler)
    return panel


def test_shrink_deeplab_until_it_is_twice_as_fast_and_check_a_photo(user, qtbot):
    profiler = user.window.profiler
    photo, labels = MODELS / "photos" / "astronaut.png", MODELS / "labels" / "pascal_voc.txt"
    user.drop(MODELS / "deeplabv3_257_f32.tflite", photo, labels)
    profiler.set_threads(1)
    sweep = show(user, qtbot, "Sweep")
    user.choose(sweep.setting, "Input size")
    user.type("209 177", into=sweep.values)
    user.press("Return")
    click_column(show(user, qtbot, "Sweep").plots[0], 1)
    assert user.document.network.outputs[0].shape == (1, 177, 177, 21)
    assert user.document.undo_stack.count() == 1

    user.press("F5")
    user.settle()
    comparison = profiler.result.comparison
    assert comparison.difference.verdict is Verdict.FASTER
    assert profiler.result.macs < total_macs(user.document.original) / 2
    assert profiler.cost_of(user.document.network).text.startswith("-")

    tensors = show(user, qtbot, "Outputs")
    for table in tensors.outputs.tables:
        assert set(column_texts(table, "Class")[:2]) == {"person", "background"}
    assert float(tensors.summary.text().partition("% per-pixel agreement")[0]) > 75


def test_find_the_slowest_layer_of_a_dropped_profile_try_three_ways_and_report(
    user, qtbot, tmp_path
):
    name = "v2308_net_inverted_residual_f32"
    user.drop(CORPUS / f"{name}.armnn", ARMNN / "profiles" / f"{name}.json")
    assert f"imported from {name}.json" in user.window.status.figures.text()
    table = show(user, qtbot, "Timings").table
    click_header(table, "ms")
    user.click_cell(table, 0, 1)
    assert user.document.current.name == "softmax33"
    user.click_cell(table, 1, 1)  # the slowest that has alternatives
    assert user.document.current.name == "convolution2d3"
    slowest = user.document.current.id

    sweep = show(user, qtbot, "Sweep")
    user.type("2 3 4", into=sweep.values)
    user.click(sweep.start_button)
    assert all(column_texts(show(user, qtbot, "Sweep").table, "ms"))
    click_column(sweep.plots[0], 1)
    assert user.document.network[slowest].op.dilation == (3, 3)

    user.press("F5")
    user.settle()
    assert "on this machine" in user.window.status.figures.text()
    user.menu("profile.report")
    user.name_file(tmp_path / "report")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert user.document.network[slowest].name in page
    assert "dilation 3" in page


def test_find_where_the_int8_and_float_mobilenet_first_drift_apart(user, qtbot):
    user.drop(MODELS / "mobilenet_v2_int8.tflite", MODELS / "photos" / "cat.png")
    tensors = show(user, qtbot, "Drift")
    user.choose(tensors.reference, "Another file…")
    user.name_file(MODELS / "mobilenet_v2_f32.tflite")
    drift = show(user, qtbot, "Drift").drift
    assert len(drift.answer.rows) > 50
    assert all(column_texts(drift.table, "Steps")[:50])
    user.click(drift.jump)
    first = drift.answer.rows[drift.answer.first]
    assert user.document.selection == (first.drift.after.layer,)
    steps = [row.figure("steps") for row in drift.answer.rows]
    assert max(steps[: drift.answer.first]) <= 1 < steps[drift.answer.first]
    graph = user.window.graph
    assert graph.viewport().rect().contains(graph.position_of(first.drift.after.layer))

    summary = show(user, qtbot, "Layer").summary.text()
    assert "steps" in summary
    assert "saturated" in summary
