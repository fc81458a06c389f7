from PySide6.QtTest import QTest
from PySide6.QtWidgets import QMenu

from atrous.app.window.recovery import Journal
from atrous.schema.edits.commands import Rename
from support import control_flow as models
from support.driving import LEFT, PLAIN, let_events_pass
from support.onnx_models import layer_types


def test_a_loop_opens_and_is_inlined(user, tmp_path):
    user.open(models.counting_loop(tmp_path, start=0))
    user.click_layer("loop")
    user.menu("layer.subgraphs")
    dialog = user.dialog
    assert [dialog.tabs.tabText(index) for index in range(dialog.tabs.count())] == ["cond", "body"]
    bar, page = dialog.tabs.tabBar(), dialog.pages[1]
    user.click(bar, bar.tabRect(1).center())
    dense = next(each for each in page.document.network.order if each.op.initializable)
    user.click(page.graph.viewport(), page.graph.position_of(dense.id))
    assert page.heading.text() == "FullyConnected"
    assert "1×4" in page.facts.values["Output"].text()
    user.answer("Close")
    user.menu("rewrite.inline")
    assert layer_types(user.document.network).count("FullyConnected") == 3


def test_a_double_click_goes_into_nested_subgraphs(user, tmp_path):
    user.open(models.nested_composites(tmp_path, 2))
    graph = user.window.graph
    for level in ("level1", "level2"):
        where = graph.position_of(graph.document.network.listed[1].id)
        user.click(graph.viewport(), where)
        QTest.mouseDClick(graph.viewport(), LEFT, PLAIN, where)
        let_events_pass()
        assert user.dialog.tabs.tabText(0) == level
        graph = user.dialog.pages[0].graph


def test_a_signature_is_chosen_and_its_edits_can_be_recovered(user, tmp_path):
    user.open(models.two_signatures(tmp_path))
    menu = next(each for each in user.window.findChildren(QMenu) if "Signat&ure" in each.title())
    menu.popup(user.window.pos())
    user.click(menu, menu.actionGeometry(menu.actions()[1]).center())
    user.settle()
    assert "(decode)" in user.window.windowTitle()
    user.document.apply(Rename("@1", "renamed"))
    user.settle()
    store = user.window.files.recovery._store
    recovered = store.replay(Journal.read(store.folder), lambda *_: None)[-1]
    assert (recovered.outputs[0].shape, recovered.listed[1].name) == ((2, 2), "renamed")
