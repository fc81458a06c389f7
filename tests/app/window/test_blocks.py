import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtTest import QTest

from atrous.schema.edits import commands
from support.composites import network_of, silu
from support.graphs import staged
from support.workbench import LEFT, PLAIN, click, drag


@pytest.fixture
def graph(user, window):
    window.profiler.set_live(False)
    user.document.open(staged())
    return window.graph


def on_show(graph):
    return list(graph.picture.geometry.diagram.closed.values())


def at(graph, block, x=120):
    """A pixel near the top of a block, so far from its left edge."""
    return graph.mapFromScene(graph.picture.geometry.block_rect(block).topLeft() + QPointF(x, 10))


def selected(user):
    return [layer.name for layer in user.document.selected_layers]


def rows(window):
    model = window.layers.model
    return [model.index(row).data() for row in range(model.rowCount())]


def test_a_model_opens_as_blocks_that_open_and_close_in_place(graph, window):
    assert len(on_show(graph)) == 12
    assert graph.zoom >= graph.picture.detail_zoom
    graph.zoom_to(1.0, at(graph, "stage0/unit1"))
    before = at(graph, "stage0/unit1")
    QTest.mouseDClick(graph.viewport(), LEFT, PLAIN, before)
    assert "stage0/unit1" not in on_show(graph)
    assert abs(at(graph, "stage0/unit1").y() - before.y()) <= 2
    assert rows(window)[4:7] == ["unit0", "unit1", "stage0/unit1/expand"]
    click(graph, at(graph, "stage0/unit1", x=10))
    assert "stage0/unit1" in on_show(graph)
    assert rows(window)[4:7] == ["unit0", "unit1", "unit2"]


def test_a_closed_block_has_its_layers_time_work_shapes_and_problems(graph, user):
    inside = [user.layer(f"stage0/unit0/{name}").id for name in ("expand", "project")]
    graph.set_times(dict.fromkeys(inside, 0.001))
    node = graph.picture.geometry.node_for(inside[0])
    assert graph.picture.shading.figure(node) == "2.00 ms"
    assert graph.picture.caption(node)[:3] == ("unit0", "5 layers  34.8 kMAC", "B ×12")
    user.document.apply(commands.SetParameters(("stage0/unit0/depthwise",), ("dilation=0",)))
    tip = QTextDocumentFragment.fromHtml(graph.tip_at(at(graph, "stage0/unit0"))).toPlainText()
    assert "1×16×16×4" in tip
    assert "must be at least 1" in tip


def test_search_opens_the_way_to_its_match(graph, user, window):
    window.commands["view.close_all"].trigger()
    user.type("stage2/unit3/dep", into=window.layers.search)
    QTest.keyClick(window.layers.search, Qt.Key.Key_Return)
    layer = user.layer("stage2/unit3/depthwise").id
    assert layer in graph.picture.geometry.nodes
    assert graph.viewport().rect().contains(graph.position_of(layer))
    assert {"stage0", "stage2/unit2"} <= set(on_show(graph))


def test_the_list_selects_opens_and_closes_blocks(graph, user, window):
    view = window.layers.view
    user.click_cell(view, rows(window).index("unit0"))
    assert len(selected(user)) == 5
    assert "stage0/unit0" in on_show(graph)
    QTest.keyClick(view, Qt.Key.Key_Right)
    assert "stage0/unit0" not in on_show(graph)
    QTest.keyClick(view, Qt.Key.Key_Left)
    assert "stage0/unit0" in on_show(graph)


def test_a_block_is_edited_as_a_whole_and_a_layer_in_every_block_of_its_kind(graph, user, window):
    click(graph, at(graph, "stage0/unit0"))
    assert [name.rpartition("/")[0] for name in selected(user)] == ["stage0/unit0"] * 5
    user.click_layer("stage1/unit2/depthwise")
    window.commands["edit.select_counterparts"].trigger()
    assert [name.rpartition("/")[2] for name in selected(user)] == ["depthwise"] * 12
    user.click_layer("stem")
    window.commands["edit.select_counterparts"].trigger()
    assert "not within one block" in window.toast.text()


def test_an_edit_keeps_the_blocks_as_they_are(graph, user):
    user.click_layer("stage0/unit1/depthwise")
    closed, where = on_show(graph), at(graph, "stage0/unit2")
    user.document.apply(commands.Insert("Softmax", "stage0/unit1/depthwise"))
    assert (on_show(graph), at(graph, "stage0/unit2")) == (closed, where)
    assert len(graph.picture.outline.members["stage0/unit1"]) == 6


def test_a_tag_and_a_composite_are_selected_by_a_click(user, window):
    user.click_layer("stem_relu")
    assert selected(user) == ["stem_relu"]
    user.document.open(network_of(silu))
    graph, last = window.graph, user.document.network.listed[-2].id
    click(graph, graph.position_of(last))
    assert len(selected(user)) == 2
    window.commands["view.every_layer"].trigger()
    click(graph, graph.position_of(last))
    assert user.document.selection == (last,)


def test_a_dragged_node_stays_where_it_is_put(user, window):
    graph, layers = window.graph, [user.layer(name).id for name in ("stem", "expand")]
    graph.jump_to(layers[0])
    graph.actual_size()
    stem, expand = map(graph.position_of, layers)
    drag(graph.viewport(), stem, stem + QPoint(150, -10))
    user.document.apply(commands.Insert("Softmax", "dense"))
    assert list(map(graph.position_of, layers)) == [stem + QPoint(150, -10), expand]


def test_dragged_nodes_and_blocks_stay_as_blocks_open_and_close(graph, user, window):
    def across(block):
        return graph.picture.geometry.block_rect(block).center().x()

    block, other = "stage0/unit1", "stage0/unit2"
    graph.zoom_to(1.0, at(graph, block))
    drag(graph.viewport(), at(graph, block), at(graph, block) + QPoint(150, 0))
    for name in (other, block, other, block):
        graph.folding.toggle(name)
        assert across(block) - across("stage1/unit1") == pytest.approx(150, abs=30)
    window.commands["view.lay_out"].trigger()
    assert across(block) == across("stage1/unit1")


def test_a_wire_dropped_on_a_closed_block_feeds_all_that_read_its_input(graph, user):
    source, target = "stage0/unit0", "stage0/unit2"
    graph.zoom_to(1.0, at(graph, "stage0/unit1"))
    graph.look_at(graph.picture.geometry.block_rect("stage0/unit1").center())
    before, box = user.document.network, graph.picture.geometry.block_rect(source)
    old, new = (user.layer(f"{name}/expand").input(0) for name in (target, "stage0/unit1"))
    assert len(before.uses[old]) == 2  # the branch and the shortcut
    ring = graph.mapFromScene(QPointF(box.center().x(), box.bottom()))
    drag(graph.viewport(), ring, at(graph, target))
    assert set(before.uses[old]) <= set(user.document.network.uses[new])
    assert len(user.document.edits) == 1


def test_the_minimap_and_the_key_cover_no_part_of_the_canvas(graph):
    graph.set_colouring("macs")
    graph.actual_size()
    for widget in (graph.minimap, graph.key):
        assert widget.isVisible()
        assert not widget.geometry().intersects(graph.viewport().geometry())
