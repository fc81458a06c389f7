from dataclasses import replace
from xml.etree import ElementTree

import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QContextMenuEvent, QImage, QTextDocumentFragment, QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from atrous.app.graph import COLOURINGS, GraphView
from atrous.app.theme import theme
from atrous.schema import ModelError, Network
from atrous.schema.edits import commands
from atrous.schema.ir.graph import Port, Use
from support.graphs import inception, residual
from support.workbench import LEFT, PLAIN, click, drag, layer_id, set_layer

CTRL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
BELOW = QPoint(0, 20)  # from a node's middle to its lower edge


@pytest.fixture
def graph(qtbot, document):
    view = GraphView(document)
    qtbot.addWidget(view)
    view.resize(800, 700)
    view.show()
    QApplication.processEvents()
    return view


def at(graph, name):
    return graph.position_of(layer_id(graph.document, name))


def selected(graph):
    return [layer.name for layer in graph.document.selected_layers]


def colour_at(graph, pixel):
    return graph.viewport().grab().toImage().pixelColor(pixel).name()


def turn_wheel(graph, pixel, notches, modifiers=PLAIN):
    turn, phase = QPoint(0, 120 * notches), Qt.ScrollPhase.NoScrollPhase
    buttons = Qt.MouseButton.NoButton
    event = QWheelEvent(pixel, pixel, QPoint(), turn, buttons, modifiers, phase, False)
    QApplication.sendEvent(graph.viewport(), event)


def test_a_model_opens_readable_at_its_input(graph):
    assert graph.zoom == 1
    assert abs(at(graph, "input").x() - graph.viewport().width() / 2) <= 2
    assert 20 < at(graph, "input").y() < 60


def test_clicks_select_add_and_clear(graph):
    click(graph, at(graph, "stem"))
    assert selected(graph) == ["stem"]
    assert colour_at(graph, at(graph, "stem") + QPoint(60, 22)) == theme().colours.accent
    click(graph, at(graph, "expand"), CTRL)
    assert selected(graph) == ["stem", "expand"]
    click(graph, at(graph, "stem"), CTRL)
    assert selected(graph) == ["expand"]
    click(graph, QPoint(30, 300))
    assert selected(graph) == []


def test_a_drag_pans_and_with_shift_sweeps_out_a_selection(graph):
    before = at(graph, "stem")
    drag(graph.viewport(), QPoint(30, 300), QPoint(80, 260))
    assert (at(graph, "stem"), selected(graph)) == (before + QPoint(50, -40), [])
    drag(graph.viewport(), at(graph, "stem") - QPoint(200, 0), at(graph, "expand"), SHIFT)
    assert selected(graph) == ["stem", "expand"]


def test_the_wheel_scrolls_and_with_ctrl_zooms_about_the_pointer(graph):
    before = at(graph, "expand")
    turn_wheel(graph, before, -1)
    pointer = at(graph, "expand")
    assert pointer == before - QPoint(0, 120)
    turn_wheel(graph, pointer, 3, CTRL)
    assert graph.zoom == pytest.approx(1.25**3)
    assert (at(graph, "expand") - pointer).manhattanLength() <= 3


def test_from_afar_all_is_in_view_and_can_still_be_picked(graph):
    graph.document.open(inception(100))
    graph.folding.open_all()
    graph.fit()
    assert graph.in_view.contains(graph.content)
    assert graph.zoom < 0.2
    assert not graph.minimap.isVisible()
    pixel = at(graph, "layer55")
    assert colour_at(graph, pixel) == "#0072b2"
    click(graph, pixel)
    assert selected(graph) == ["layer55"]
    QTest.mouseDClick(graph.viewport(), LEFT, PLAIN, pixel)
    assert graph.zoom == 1
    assert graph.viewport().rect().contains(at(graph, "layer55"))


def test_the_minimap_moves_the_view(graph):
    minimap = graph.minimap
    QTest.mouseClick(minimap, LEFT, PLAIN, QPoint(minimap.width() // 2, minimap.height() - 8))
    assert graph.viewport().rect().contains(at(graph, "softmax"))
    graph.set_minimap_visible(False)
    assert not minimap.isVisible()


def test_a_selection_made_elsewhere_comes_into_view(graph):
    assert not graph.viewport().rect().contains(at(graph, "dense"))
    graph.document.select([layer_id(graph.document, "dense")])
    assert graph.viewport().rect().contains(at(graph, "dense"))


def test_the_keys_walk_the_graph(graph, qtbot):
    def press(*keys, modifiers=PLAIN):
        for key in keys:
            QTest.keyClick(graph, Qt.Key[f"Key_{key}"], modifiers)
        return selected(graph)

    graph.document.open(inception(20))
    assert press("Down") == ["input"]
    assert press("Down", "Down") == ["layer5"]  # down the longest branch, which is the spine
    assert press("Right") == ["layer3"]
    assert press("Left", "Up") == ["layer4"]
    assert press("Down", modifiers=SHIFT) == ["layer4", "layer5"]
    assert press("End") == ["output"]
    assert graph.viewport().rect().contains(graph.position_of(graph.document.selection[0]))
    with qtbot.waitSignal(graph.activated, timeout=0):
        press("Up", "Up", "Return")
    concat = graph.document.selection[0]
    press("E", "E")
    assert graph.document.selected_edge == Use(concat, 1)
    assert press("Home") == ["input"]
    assert press("Escape") == []


def test_an_edge_is_selected_by_a_click_and_asks_for_a_layer_by_two(graph, qtbot):
    between = (at(graph, "expand") + at(graph, "depthwise")) / 2
    edge = Use(layer_id(graph.document, "depthwise"), 0)
    click(graph, between)
    assert graph.document.selected_edge == edge
    with qtbot.waitSignal(graph.insert_requested, timeout=0) as asked:
        QTest.mouseDClick(graph.viewport(), LEFT, PLAIN, between)
    assert asked.args == [edge]


def test_a_drag_from_an_output_connects_to_the_nearest_input(graph, qtbot):
    start = at(graph, "expand") + BELOW
    with qtbot.waitSignal(graph.connection_drawn, timeout=0) as drawn:
        drag(graph.viewport(), start, at(graph, "add") + QPoint(40, 0))
    document = graph.document
    assert drawn.args == [
        Port(layer_id(document, "expand_relu")),
        Use(layer_id(document, "add"), 1),
    ]
    assert isinstance(drawn.args[0], Port)
    with qtbot.assertNotEmitted(graph.connection_drawn):
        drag(graph.viewport(), start, QPoint(60, 400))


def test_a_wire_takes_a_free_input_unless_it_is_aimed_at_one_in_use(graph, qtbot):
    graph.document.open(inception(4))
    start, concat = at(graph, "layer1") + BELOW, at(graph, "layer9")
    for offset, slot in ((QPoint(0, 5), 4), (QPoint(0, -18), 2)):
        with qtbot.waitSignal(graph.connection_drawn, timeout=0) as drawn:
            drag(graph.viewport(), start, concat + offset)
        assert drawn.args[1].slot == slot


def test_removing_the_layers_in_view_leaves_no_blank_canvas(graph):
    graph.document.open(residual(36))
    graph.jump_to(layer_id(graph.document, "layer18"))
    graph.document.apply(commands.Remove(tuple(f"layer{n}" for n in range(7, 31))))
    assert graph.picture.geometry.nodes_in(graph.in_view)


def test_a_right_click_selects_first_and_keeps_a_wider_selection(graph, qtbot):
    def right_click(name):
        pixel, reason = at(graph, name), QContextMenuEvent.Reason.Mouse
        with qtbot.waitSignal(graph.menu_requested, timeout=0):
            QApplication.sendEvent(graph.viewport(), QContextMenuEvent(reason, pixel, pixel))

    right_click("stem")
    click(graph, at(graph, "expand"), CTRL)
    right_click("stem")
    assert selected(graph) == ["stem", "expand"]


def test_edits_move_neither_the_nodes_nor_the_view(graph):
    names = ["input", "expand", "project", "softmax"]
    before = [at(graph, name) for name in names]
    graph.document.apply(commands.Insert("Softmax", "expand_relu"))
    set_layer(graph.document, "depthwise", "layout=NCHW")
    assert [at(graph, name) for name in names] == before
    graph.lay_out_again()
    assert (at(graph, "softmax") - at(graph, "input")).y() > (before[-1] - before[0]).y()


def test_new_shapes_problems_and_previews_show_at_once(graph):
    def tip(pixel):
        return QTextDocumentFragment.fromHtml(graph.tip_at(pixel)).toPlainText()

    colours, edge = theme().colours, at(graph, "stem") + QPoint(0, 38)
    assert "1×16×16×8 float32" in tip(edge)
    set_layer(graph.document, "stem", "stride=1")
    assert "1×32×32×8 float32" in tip(edge)
    set_layer(graph.document, "depthwise", "dilation=0")
    assert "must be at least 1" in tip(at(graph, "depthwise"))
    assert colour_at(graph, at(graph, "depthwise") + QPoint(60, -20)) == colours.error
    plain = colour_at(graph, pixel := at(graph, "stem") + QPoint(30, -15))
    graph.document.set_highlight([layer_id(graph.document, "stem")])
    assert colour_at(graph, pixel) != plain


def test_a_name_stays_text_in_a_tooltip(graph):
    network, stem = graph.document.network, layer_id(graph.document, "stem")
    graph.document.open(network.with_layers(replace(network[stem], name="<img src=x><b>a")))
    tip = graph.tip_at(graph.position_of(stem))
    assert "<img src=x><b>a" in QTextDocumentFragment.fromHtml(tip).toPlainText()


@pytest.mark.parametrize(
    ("key", "layer", "figure"),
    [
        ("time", "stem", "2.00 ms"),
        ("macs", "stem", "55.3 kMAC"),
        ("weights", "dense", "680 B"),
        ("activations", "expand", "24.6 kB"),
        ("receptive_field", "depthwise", "7 px"),
        ("output_stride", "reduce", "4 px"),
    ],
)
def test_each_colouring_shows_its_figure(graph, key, layer, figure):
    graph.set_times({layer_id(graph.document, "stem"): 0.002})
    graph.set_colouring(key)
    assert graph.picture.shading.figure(layer_id(graph.document, layer)) == figure


def test_the_slowest_layer_is_the_hottest_in_both_themes(graph):
    graph.set_times({layer_id(graph.document, name): 1 / len(name) for name in ("stem", "expand")})
    for mode in ("dark", "light"):
        theme().set_mode(mode)
        assert colour_at(graph, at(graph, "stem") + QPoint(30, -16)) == theme().colours.ramp[-1]
        assert colour_at(graph, QPoint(30, 300)) == theme().colours.canvas


@pytest.mark.parametrize("key", COLOURINGS)
def test_an_empty_network_paints_and_takes_input(graph, key):
    graph.set_colouring(key)
    graph.resize(100, 60)
    graph.document.open(Network())
    graph.resize(800, 700)
    click(graph, QPoint(400, 300))
    QTest.keyClick(graph, Qt.Key.Key_Down)
    graph.fit()
    assert colour_at(graph, QPoint(5, 5)) == theme().colours.canvas
    graph.document.apply(commands.Add("Input"))
    assert graph.in_view.contains(QPointF(graph.content.center()))


def test_the_whole_graph_exports_as_png_and_svg(graph, tmp_path):
    graph.export_image(tmp_path / "graph.png")
    assert QImage(str(tmp_path / "graph.png")).height() > 2 * graph.content.height()
    graph.export_image(tmp_path / "graph.SVG")
    assert "softmax" in set(ElementTree.parse(tmp_path / "graph.SVG").getroot().itertext())
    with pytest.raises(ModelError, match=r"neither \.png nor \.svg"):
        graph.export_image(tmp_path / "graph.pdf")
    with pytest.raises(ModelError, match="cannot write"):
        graph.export_image(tmp_path / "absent" / "graph.png")


def test_a_layout_that_a_worker_prepared_is_the_one_shown(graph, monkeypatch):
    network = inception(20)
    GraphView.prepare(network)
    monkeypatch.delattr("atrous.app.graph.placing.lay_out")
    graph.document.open(network)
    assert len(graph.picture.geometry.nodes) == len(network.listed)
