"""Commands on several layers, and fixes that would remove some."""

from atrous.schema import apply_recipe
from atrous.schema.edits import commands
from atrous.schema.edits.commands import Add, Connect, Rename, SetParameters
from atrous.schema.edits.recipes import format_recipe
from atrous.schema.ir.graph import Use
from support.driving import CTRL
from support.workbench import click_view, column_texts


def select(user, first, *others):
    user.click_layer(first)
    for name in others:
        user.click_layer(name, CTRL)


def sources(user, layer):
    return [user.document.network[port.layer].name for port in layer.inputs]


def from_palette(user, keys, kind):
    user.press(keys)
    user.type(f"{kind}\r")
    user.settle()


def test_outputs_are_marked_and_removed_together(user):
    select(user, "stem", "add")
    user.menu("layer.mark_output")
    user.settle()
    outputs = user.document.network.output_layers
    assert [sources(user, each) for each in outputs] == [["softmax"], ["stem"], ["add"]]
    user.menu("layer.remove_output")
    user.settle()
    assert (len(user.document.network.outputs), len(user.document.edits)) == (1, 2)


def test_each_layer_gets_an_inserted_one_and_a_concat_reads_them_all(user):
    document = user.document
    select(user, "stem_relu", "project", "add")
    from_palette(user, "Ctrl+I", "tanh")
    inserted = document.selected_layers
    assert [sources(user, each) for each in inserted] == [["stem_relu"], ["project"], ["add"]]
    from_palette(user, "Ctrl+Shift+I", "concat")
    assert sources(user, document.current) == [each.name for each in inserted]
    assert len(document.edits) == 2
    replayed = apply_recipe(document.original, format_recipe(document.commands))
    assert [x.name for x in replayed.listed] == [x.name for x in document.network.listed]


def test_a_command_says_why_it_cannot_take_the_selection(user, window):
    select(user, "stem_relu", "project", "add")
    from_palette(user, "Ctrl+Shift+I", "mul")
    assert "takes 2 inputs, and 3 are selected" in window.toast.text()
    select(user, "stem", "output", "add")
    user.menu("layer.mark_output")
    assert "gives no tensor" in window.toast.text()
    assert not user.document.modified


def test_a_wire_dropped_on_an_input_in_use_asks(user, window):
    user.document.apply(Add("Concat", "add", ("name=join",)))
    window.graph.connection_drawn.emit(user.layer("project").port(), Use(user.layer("join").id, 0))
    user.answer("Add an Input")
    assert sources(user, user.layer("join")) == ["add", "project"]


def test_fix_all_counts_the_layers_that_it_would_remove_and_can_reconnect(user):
    document = user.document
    document.apply(Connect("stem_relu", "add", 1))
    assert "the 4 layers that only it needs" in document.problems[0].fix.label
    user.menu("edit.fix_all")
    assert "removes 5 layers" in user.dialog.text()
    user.answer("Reconnect")
    assert sources(user, user.layer("add")) == ["stem_relu", "project"]
    user.press("Ctrl+Z")
    user.menu("edit.fix_all")
    user.answer("Remove 5 Layers")
    assert len(document.original.listed) - len(document.network.listed) == 5


def test_one_cause_is_one_short_row(user, window):
    document, panel = user.document, window.problems
    joined = ";".join(f"model/block_{n}/add" for n in range(12))
    document.apply(SetParameters(("depthwise",), ("stride=2",)), Rename("add", joined))
    document.apply(*(Add("TanH", name) for name in ("stem", "expand", "input")))
    click_view(window.arrangement.tabs, "Problems")
    error, unread = column_texts(panel.rows, "Problem")
    assert "block_0/add (@" in error
    assert "block_1" not in error + window.inspector.problem.message.text()
    assert (unread, column_texts(panel.rows, "Fix")[1]) == (
        "Nothing reads its result",
        "Remove all 3",
    )
    panel.details.click()
    error, *unread = column_texts(panel.rows, "Problem")
    assert "block_1" in error
    assert len(unread) == 3


def test_undo_takes_back_an_edit_of_what_a_search_found(user):
    before = user.document.network
    user.press("Ctrl+F")
    user.type("relu")
    user.press("Ctrl+Return")
    user.menu("layer.mark_output")
    user.settle()
    assert user.document.network is not before
    user.press("Ctrl+Z")
    assert user.document.network is before


def test_the_palette_refuses_once_its_layers_have_gone(user, window):
    select(user, "stem_relu", "project")
    user.press("Ctrl+I")
    user.document.apply(commands.Remove(("stem_relu",)))
    user.type("tanh\r")
    user.settle()
    assert "changed meanwhile" in window.toast.text()
    assert len(user.document.edits) == 1
