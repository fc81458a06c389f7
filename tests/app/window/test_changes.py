from atrous.schema import apply_recipe, save
from atrous.schema.edits.commands import SetParameters
from support.networks import small_classifier
from support.workbench import click_row, click_view, column_texts, settle


def marked(document):
    return {document.network[each].name for each in document.highlight}


def test_edits_are_listed_and_marked_while_the_panel_is_in_sight(user, window, qtbot):
    tabs, panel = window.arrangement.tabs, window.changes
    click_view(tabs, "Changes")
    settle(qtbot, window.profiler)
    assert panel.is_empty
    user.document.apply(SetParameters(("depthwise",), ("dilation=2",)))
    settle(qtbot, window.profiler)
    assert column_texts(panel.table, "Change") == ["dilation 1,1 → 2,2"]
    assert marked(user.document) == marked(panel.other) == {"depthwise"}
    click_view(tabs, "Memory")
    assert not user.document.highlight


def test_looking_at_the_changes_keeps_the_selection(user, window, qtbot):
    user.document.apply(SetParameters(("depthwise",), ("dilation=2",)))
    user.click_layer("depthwise")
    click_view(window.arrangement.tabs, "Changes")
    settle(qtbot, window.profiler)
    assert not window.changes.is_empty
    assert user.document.selection == (user.layer("depthwise").id,)


def test_another_file_is_shown_beside_and_becomes_the_baseline(user, window, qtbot, tmp_path):
    recipe = "atrous recipe 1\nremove softmax\ninsert TanH add name=squash\n"
    save(apply_recipe(small_classifier(), recipe), tmp_path / "other.armnn")
    user.menu("file.compare")
    user.name_file(tmp_path / "other.armnn")
    settle(qtbot, window.profiler)
    panel = window.changes
    assert panel.isVisible()
    assert column_texts(panel.table, "Change") == ["Softmax added", "Activation removed"]
    assert (marked(user.document), marked(panel.other)) == ({"softmax"}, {"squash"})
    click_row(panel.table, 1)
    assert (user.document.current, panel.other.current.name) == (None, "squash")
    click_row(panel.table, 0)
    assert (user.document.current.name, panel.other.current) == ("softmax", None)
    window.profiler.set_backend("reference")
    user.click(panel.adopt)
    user.press("F5")
    user.settle()
    assert window.profiler.result.comparison.before.network.source.path.name == "other.armnn"
    for title in ("Timings", "Memory", "Outputs"):
        click_view(window.arrangement.tabs, title)
        settle(qtbot, window.profiler)
        assert not window.panels[title].is_empty
