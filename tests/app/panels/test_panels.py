from dataclasses import replace

import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QImage, QTextDocumentFragment
from PySide6.QtTest import QTest

from atrous.app.inspector.facts import cost_facts
from atrous.app.panels.table import Column
from atrous.app.theme import theme
from atrous.schema import Network
from atrous.schema.edits import commands
from support.networks import SeededBuilder
from support.workbench import (
    LEFT,
    answer_file_dialog,
    choose,
    click,
    click_column,
    click_header,
    click_row,
    column_texts,
    layer_id,
    set_layer,
    settle,
)

TITLES = ["Timings", "Roofline", "Memory", "Outputs", "Sweep"]


def plain(tip):
    return QTextDocumentFragment.fromHtml(tip).toPlainText()


def selected(bench):
    return [layer.name for layer in bench.document.selected_layers]


@pytest.fixture
def show(bench, qtbot):
    def show(title):
        panel = bench.open_panel(title)
        settle(qtbot, bench.profiler)
        return panel

    return show


@pytest.mark.parametrize("title", TITLES)
def test_an_empty_panel_says_what_fills_it(bench, show, title):
    bench.document.open(Network())
    panel = show(title)
    assert panel.is_empty
    assert len(panel.hint.text().split()) > 5


@pytest.mark.parametrize("title", TITLES[:4])
def test_a_panel_follows_the_theme_and_exports_what_it_shows(bench, show, tmp_path, title):
    panel = show(title)
    for mode in ("dark", "light"):
        theme().set_mode(mode)
        show(title).ask_to_export()
        answer_file_dialog(bench, tmp_path / mode)
        image = QImage(str(tmp_path / f"{mode}.png"))
        assert (panel.is_empty, image.size()) == (False, panel.size())
        assert image.pixelColor(1, image.height() - 2).name() == theme().colours.base


def test_the_graph_the_plot_and_the_table_share_one_selection(bench, show):
    timings = show("Timings")
    names = column_texts(timings.table, "Layer")
    click_column(timings.plot, names.index("depthwise"))
    assert selected(bench) == ["depthwise"]
    assert timings.table.currentIndex().row() == names.index("depthwise")
    click_row(timings.table, 0)
    click_row(timings.table, 2, Qt.KeyboardModifier.ControlModifier)
    assert selected(bench) == ["stem", "expand"]
    click(bench.graph, bench.graph.position_of(layer_id(bench.document, "expand_relu")))
    rows = show("Timings").table.selectionModel().selectedRows()
    assert [names[index.row()] for index in rows] == ["expand_relu"]
    QTest.keyClick(timings.table, Qt.Key.Key_Down)
    assert selected(bench) == ["depthwise"]


def test_the_table_sorts_by_numbers_and_keeps_its_order_after_an_edit(bench, show):
    table = show("Timings").table
    click_header(table, "MMAC")
    assert column_texts(table, "Layer")[0] == "reduce"
    click_header(table, "ms")
    set_layer(bench.document, "depthwise", "dilation=2")
    times = list(map(float, column_texts(show("Timings").table, "ms")))
    assert times == sorted(times, reverse=True)
    click_header(table, "ms")
    assert list(map(float, column_texts(table, "ms"))) == sorted(times)
    assert selected(bench) == []


def test_timings_show_the_baseline_and_what_came_and_went(bench, show):
    bench.document.apply(commands.Remove(("expand_relu",)))
    bench.document.apply(commands.Insert("Softmax", "project"))
    timings = show("Timings")
    changes = dict(zip(*(column_texts(timings.table, x) for x in ("Layer", "Change")), strict=True))
    assert changes["expand_relu"] == "gone"
    assert list(changes.values()).count("new") == 1
    tip = plain(timings.plot.tip_at(timings.plot.pixel_of(0, 0.001)))
    assert all(word in tip for word in ("stem", "NumPy", "Median", "Baseline", "55.3 kMAC"))


def test_timings_by_type(bench, show):
    timings = show("Timings")
    choose(timings.grouping, "By type")
    types = column_texts(show("Timings").table, "Type")
    click_column(timings.plot, types.index("Convolution2d"))
    assert set(selected(bench)) == {"stem", "expand", "project", "reduce"}


def test_a_fused_step_lists_its_layers_and_selects_the_main_one(bench, show):
    choose(bench.backends, "cpu")
    table = show("Timings").table
    click_row(table, column_texts(table, "Layer").index("stem + stem_relu"))
    assert selected(bench) == ["stem"]
    bench.graph.set_merged(False)
    figure = bench.graph.picture.shading.figure
    names = ("stem_relu", "flatten")
    assert [figure(layer_id(bench.document, name)) for name in names] == ["fused", "removed"]


def test_names_stay_text(bench, show):
    network, name = bench.document.network, "<b>bold</b> & <img src=x>"
    stem = network[layer_id(bench.document, "stem")]
    bench.document.open(network.with_layers(replace(stem, name=name)))
    for title, column in (("Timings", 0), ("Memory", 1)):
        panel = show(title)
        assert column_texts(panel.table, "Layer")[column] == name
        assert name in plain(panel.plot.tip_at(panel.plot.pixel_of(column, 0.001)))


def test_memory_gives_the_peak_against_the_baseline(bench, show):
    assert "Peak 57.3 kB · " in show("Memory").summary.text()
    set_layer(bench.document, "stem", "stride=1")
    bench.document.apply(commands.AcceptFixes())
    memory = show("Memory")
    assert "Peak 229 kB (baseline 57.3 kB)" in memory.summary.text()
    click_column(memory.plot, 3)
    assert selected(bench) == ["expand"]


def test_the_roofline_has_a_point_for_each_layer_with_arithmetic(bench, show):
    roofline = show("Roofline")
    names = ["stem", "expand", "depthwise", "project", "reduce", "dense"]
    assert column_texts(roofline.table, "Layer") == names
    assert "float32 peak" in roofline.summary.text()
    pixel = roofline.plot.pixel_of(*roofline.plot.points[-1])
    assert "MACs per byte" in plain(roofline.plot.tip_at(pixel))
    click(roofline.plot, pixel)
    assert selected(bench) == ["dense"]


def sweep(show, setting, values=None):
    panel = show("Sweep")
    choose(panel.setting, setting)
    if values is not None:
        panel.values.selectAll()
        QTest.keyClicks(panel.values, values)
    QTest.mouseClick(panel.start_button, LEFT)
    return show("Sweep")


def test_a_sweep_marks_broken_values_and_a_click_applies_one_in_place_of_the_last(bench, show):
    document, depthwise = bench.document, layer_id(bench.document, "depthwise")
    assert not show("Sweep").start_button.isEnabled()
    document.select([depthwise])
    panel = sweep(show, "Dilation", "1, 0, 2,3 4")
    assert column_texts(panel.table, "Value") == ["1", "0", "2,3", "4"]
    assert [each.startswith("breaks") for each in column_texts(panel.table, "Outcome")] == [
        0,
        1,
        0,
        0,
    ]
    assert column_texts(panel.table, "Drift")[0] == "0.0%"
    for column, dilation in ((2, (2, 3)), (3, (4, 4)), (1, (4, 4))):
        click_column(show("Sweep").plots[0], column)
        assert document.network[depthwise].op.dilation == dilation
        assert document.undo_stack.count() == 1


def test_a_sweep_of_input_sizes_applies_with_its_fixes(bench, show):
    panel = sweep(show, "Input size", "16 64x32")
    click_column(panel.plots[1], 1)
    assert bench.document.network.inputs[0].shape == (1, 64, 32, 3)
    assert not bench.document.problems


def test_a_sweep_shows_the_warnings_that_its_fixes_leave(bench, show):
    net = SeededBuilder()
    x = net.conv(net.input((1, 8, 8, 3)), 3, 4, 5, padding=(0, 0, 0, 0))
    bench.document.open(net.returning(x))
    panel = sweep(show, "Input size", "16 3")
    assert column_texts(panel.table, "Value") == ["16", "⚠ 3"]
    assert "its kernel did not fit" in panel.summary.text()


def test_the_inspector_and_timings_give_one_share_and_numbers_keep_their_digits(bench, show):
    panel, profile = show("Timings"), bench.profiler.result.profile
    layer = bench.document.network[panel.rows[0].layers[0]]
    time = cost_facts(bench.document.network, [layer], bench.profiler)["Time"]
    assert f"({panel.rows[0].ms / profile.steps_ms:.1%})" in time
    panel.table.show_rows([Column("ms", float, "0.0", "{:.3f}".format)], [123456.163], str)
    assert panel.table.columnWidth(0) > panel.fontMetrics().horizontalAdvance("123456.163")


def test_a_sweep_of_threads_changes_the_toolbar(bench, show):
    panel = sweep(show, "Threads", "1,3")
    click_row(panel.table, 1)
    QTest.keyClick(panel.table, Qt.Key.Key_Return)
    assert bench.threads.currentText() == "3 threads"
    assert bench.document.undo_stack.count() == 0


def test_a_sweep_of_methods_tries_all_that_the_backend_has(bench, show):
    stem = layer_id(bench.document, "stem")
    bench.document.select([stem])
    panel = sweep(show, "Method")
    assert column_texts(panel.table, "Value") == ["numpy"]
    click_column(panel.plots[0], 0)
    assert bench.profiler.config.methods == {stem: "numpy"}


def test_a_value_that_cannot_be_read_is_named(bench, show):
    bench.document.select([layer_id(bench.document, "stem")])
    assert "not 'wide'" in sweep(show, "Stride", "1 wide").hint.text()
