"""The table of actions. An id's first word names its menu, and None draws a line."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from atrous.app.actions import Action
from atrous.app.dialogs import deployment, pruning, rewrites
from atrous.app.dialogs.quantize import QuantizeDialog
from atrous.app.graph import COLOURINGS
from atrous.app.panels.tabs import TABS
from atrous.app.profiler.board_dialog import add_board
from atrous.app.profiler.choosers import choose_input, choose_labels
from atrous.app.profiler.data_dialog import choose_data
from atrous.app.profiler.device_dialog import choose_budget
from atrous.app.settings import remember
from atrous.app.theme import MODES, theme
from atrous.app.window import handlers
from atrous.app.window.arrangement import NUMBERED_VIEWS
from atrous.schema.diagnosis.channels import ChannelFix
from atrous.schema.edits import DequantizeNetwork
from atrous.schema.edits.commands import Inline
from atrous.schema.layers.boundary import Output
from atrous.schema.layers.control import ControlFlow
from atrous.schema.passes.decompose.types import is_encoded
from atrous.schema.passes.inlining import has_control_flow

if TYPE_CHECKING:
    from atrous.app.window.main import MainWindow

Rows = list[Action | None]


def action_table(window: "MainWindow") -> Rows:
    """Every action of the window, in the order of the menus."""
    parts = (_file, _edit, _layer, _rewrite, _profile, _view, _panels, _help)
    return [row for part in parts for row in part(window)]


# fmt: off
def _file(window: "MainWindow") -> Rows:
    document, files, editing = window.document, window.files, window.editing
    has_layers = _has_layers(window)
    return [
        Action("file.new", "&New Network", "Start from an empty network",
               files.new, "file-outline", "Ctrl+N"),
        Action("file.open", "&Open…", "Open an .armnn, .tflite or .onnx model",
               files.ask_to_open, "folder-open-outline", "Ctrl+O"),
        Action("file.example", "Open E&xample", "Open a small, dilated segmentation network",
               files.open_example),
        Action("file.compare", "Compare &With…", "List and mark what differs from another model",
               window.changes.ask_to_open, "file-compare", "", has_layers),
        Action("file.recover", "Reco&ver Edits…", "Look for edits that a crash left unsaved",
               partial(files.offer_recovery, asked=True)),
        None,
        Action("file.save", "&Save", "Check the model and write it to its file",
               files.save, "content-save-outline", "Ctrl+S", has_layers),
        Action("file.save_as", "Save &As…", "Save under another name, format or Arm NN release",
               files.save_as, "", "Ctrl+Shift+S", has_layers),
        Action("file.export", "&Export…", "Write a verified copy in any format",
               files.export, "export-variant", "Ctrl+E", has_layers),
        Action("file.image", "Export &Graph as Image…", "Write the whole graph as PNG or SVG",
               partial(handlers.export_graph, window), "image-outline", "", has_layers),
        None,
        Action("file.save_recipe", "Save Re&cipe…", "Write the history as text, to replay it",
               editing.ask_to_save_recipe, "script-text-outline", "", document.undo_stack.canUndo),
        Action("file.apply_recipe", "A&pply Recipe…", "Replay a saved history on this model",
               editing.ask_to_apply_recipe, "script-text-play-outline"),
        None,
        Action("file.quit", "&Quit", "Close Atrous", window.close, "", "Ctrl+Q"),
    ]


def _edit(window: "MainWindow") -> Rows:
    document, editing, stack = window.document, window.editing, window.document.undo_stack
    has_layers, selected = _has_layers(window), _selected(window)
    return [
        Action("edit.undo", "&Undo", "Take back the last edit",
               stack.undo, "undo", "Ctrl+Z", stack.canUndo),
        Action("edit.redo", "&Redo", "Make the undone edit again",
               stack.redo, "redo", "Ctrl+Shift+Z; Ctrl+Y", stack.canRedo),
        None,
        Action("edit.cut", "Cu&t", "Copy the selected layers, and delete them",
               editing.cut, "content-cut", "Ctrl+X", selected),
        Action("edit.copy", "&Copy", "Copy the selected layers, with their weights",
               editing.copy, "content-copy", "Ctrl+C", selected),
        Action("edit.paste", "&Paste", "Add the copied layers, reading the selected one",
               editing.paste, "content-paste", "Ctrl+V"),
        Action("edit.duplicate", "Dup&licate", "Add copies that read what the originals read",
               editing.duplicate, "", "Ctrl+D", selected),
        Action("edit.delete", "&Delete", "Remove layers and reconnect, or cut the selected edge",
               editing.delete, "delete-outline", "Del",
               lambda: document.selection or document.selected_edge),
        None,
        Action("edit.find", "&Find Layer", "Search by name, type, shape or parameter",
               partial(handlers.find_layer, window), "magnify", "Ctrl+F"),
        Action("edit.select_all", "Select &All", "Select every layer",
               editing.select_all, "", "Ctrl+A", has_layers),
        Action("edit.select_similar", "Select &Same Type", "Select every layer of this type",
               editing.select_similar, "", "Ctrl+Shift+A", selected),
        Action("edit.select_counterparts", "Select in Every Like &Block",
               "Select the same layers of every block of this one's kind",
               window.graph.select_counterparts, "", "Ctrl+Shift+B", selected),
        Action("edit.select_composites", "Select Same C&omposite",
               "Select every SiLU, GELU or LayerNorm, as the selected layer is part of one",
               editing.select_same_composites, "", "", editing.selected_composites),
        None,
        Action("edit.next_problem", "&Next Problem", "Go to the next layer with a problem",
               window.problems.go_to_next, "", "F8", lambda: document.problems),
        Action("edit.fix_all", "Fi&x All Problems", "Accept every fix that is offered",
               editing.fix_all, "auto-fix", "Shift+F8",
               lambda: document.can_fix_all),
    ]


def _layer(window: "MainWindow") -> Rows:
    document, editing, weights = window.document, window.editing, window.inspector.weights

    def has_tensor() -> object:
        return document.selected_port

    def is_or_feeds_output() -> bool:
        network, layer = document.network, document.current
        ports = (each.input(0) for each in network.output_layers)
        return layer is not None and (
            isinstance(layer.op, Output) or any(port in layer.ports for port in ports)
        )

    def shows_weights() -> bool:
        return not weights.isHidden()

    return [
        Action("layer.edit", "&Edit Parameters", "Go to the first field in the inspector",
               window.edit_parameters, "tune", "F4", _selected(window)),
        Action("layer.subgraphs", "Open Su&bgraphs", "Look inside a branch, loop or composite",
               window.open_subgraphs, "", "",
               lambda: [isinstance(x.op, ControlFlow) for x in document.selected_layers] == [True]),
        Action("layer.rename", "&Rename", "Type another name for the layer",
               partial(handlers.rename, window), "", "F2", _selected(window, 1)),
        None,
        Action("layer.add", "&Add…", "Add a layer from the palette, reading the selected one",
               editing.add, "plus-box-outline", "Ctrl+Shift+I"),
        Action("layer.insert", "&Insert…", "Insert a layer on the edge, or after the layer",
               editing.insert, "table-row-plus-after", "Ctrl+I", has_tensor),
        Action("layer.replace", "Rep&lace…", "Replace every layer or composite of one kind",
               partial(window.start_rewrite, deployment.ReplaceDialog), "find-replace", "Ctrl+H",
               _has_layers(window)),
        Action("layer.connect", "&Connect", "Feed the second selected layer from the first",
               editing.join_selected, "vector-line", "Ctrl+J", _selected(window, 2)),
        None,
        Action("layer.mark_output", "Mark as &Output", "Make this tensor an output too",
               editing.mark_output, "", "", has_tensor),
        Action("layer.remove_output", "Re&move Output", "Remove it, and all that only it needs",
               editing.remove_output, "", "", is_or_feeds_output),
        Action("layer.cut_after", "Cu&t After", "Make the selected layers the only outputs",
               editing.cut_after, "", "", _selected(window)),
        Action("layer.extract", "E&xtract", "Keep only what lies between the selected layers",
               editing.extract, "crop", "", _selected(window)),
        None,
        Action("layer.export_weights", "Export &Weights…", "Write the shown weights as .npy",
               weights.ask_to_export, "tray-arrow-up", "", shows_weights),
        Action("layer.import_weights", "Im&port Weights…", "Replace the shown weights from .npy",
               weights.ask_to_import, "tray-arrow-down", "", shows_weights),
        Action("layer.reinitialise", "Rei&nitialise Weights", "Make up new weights that fit",
               editing.reinitialise, "", "",
               lambda: any(each.op.initializable for each in document.selected_layers)),
    ]


def _rewrite(window: "MainWindow") -> Rows:
    document, start, has_layers = window.document, window.start_rewrite, _has_layers(window)

    def has_stride() -> bool:
        stride = getattr(document.current.op, "stride", ()) if document.current else ()
        return len(document.selection) == 1 and max(stride, default=1) > 1

    return [
        Action("rewrite.fit", "Fit to &Budget…", "Search for the best model within the budget",
               window.fit_to_budget, "target", "", has_layers),
        None,
        Action("rewrite.quantize", "&Quantize…", "Take the network to integers, or calibrate again",
               partial(start, partial(QuantizeDialog, window.profiler)), "", "", has_layers),
        Action("rewrite.dequantize", "D&equantize", "Take the network back to float32",
               lambda: document.apply(DequantizeNetwork()), "", "",
               lambda: any(map(is_encoded, document.network.analysis.tensors.values()))),
        Action("rewrite.prune", "&Prune…", "Remove MACs where they cost least, without training",
               partial(start, partial(pruning.PruneDialog, window.profiler.data)), "", "",
               has_layers),
        Action("rewrite.refit", "&Refit…", "Win back what the edits have changed in the results",
               partial(start, partial(pruning.RefitDialog, window.profiler.data)), "", "",
               lambda: document.network is not document.original),
        Action("rewrite.follow-channels", "&Carry Filters Through…",
               "Fit the later layers to one that has lost filters",
               partial(start, partial(pruning.FollowChannelsDialog, window.profiler.data)), "", "",
               lambda: any(isinstance(each.fix, ChannelFix) for each in document.problems)),
        None,
        Action("rewrite.output_stride", "&Output Stride…", "Trade the last strides for dilation",
               partial(start, rewrites.OutputStrideDialog), "", "Ctrl+T", has_layers),
        Action("rewrite.dilate", "Stride to &Dilation…", "Turn this layer's stride into dilation",
               partial(start, rewrites.StrideToDilationDialog), "dots-grid", "Ctrl+Shift+T",
               has_stride),
        Action("rewrite.input_size", "&Input Size…", "Resize the input, and repair the old sizes",
               partial(start, rewrites.InputSizeDialog), "resize", "Ctrl+R",
               lambda: document.network.input_layers),
        Action("rewrite.layout", "&Layout…", "Convert the whole network to NHWC or NCHW",
               partial(start, rewrites.LayoutDialog), "swap-horizontal", "", has_layers),
        Action("rewrite.ends", "Inputs &and Outputs…", "Set their layout and type, or take pixels",
               partial(start, deployment.EndsDialog), "", "", has_layers),
        Action("rewrite.fold", "&Fold…", "Merge pads, normalizations and constants into layers",
               partial(start, rewrites.FoldDialog), "arrow-collapse-vertical", "", has_layers),
        Action("rewrite.inline", "Inline &Subgraphs", "Put composites' and fixed loops' layers in",
               lambda: document.apply(Inline()), "", "",
               lambda: has_control_flow(document.network)),
    ]


def _profile(window: "MainWindow") -> Rows:
    profiler, jobs, has_layers = window.profiler, window.document.jobs, _has_layers(window)
    show_scores = partial(window.arrangement.reveal, "Scores")
    return [
        Action("profile.run", "&Profile", "Time each layer now, for longer than Live does",
               profiler.profile, "play", "F5", has_layers),
        Action("profile.live", "&Live", "Profile again after every edit",
               lambda: profiler.set_live(not profiler.live), "pulse", "Ctrl+L",
               checked=lambda: profiler.live),
        Action("profile.pin", "Pin as &Baseline", "Compare later edits with this state",
               profiler.pin_baseline, "pin-outline", "Ctrl+B", has_layers),
        Action("profile.cancel", "&Cancel", "Stop the work that is under way",
               jobs.cancel, "stop", "Ctrl+.", lambda: jobs.shown),
        None,
        Action("profile.device", "De&vice and Budget…", "Limits on time, memory and accuracy",
               partial(choose_budget, profiler, window), "gauge"),
        Action("profile.board", "Add a B&oard…", "Measure on a machine that your ssh reaches",
               partial(add_board, profiler, window)),
        Action("profile.input", "Choose &Input…", "Run on a picture, an .npy or an .npz",
               partial(choose_input, profiler, window), "", "", has_layers),
        Action("profile.data", "Choose &Data…", "Test and calibration folders, and preprocessing",
               partial(choose_data, profiler.data, window, show_scores), "image-multiple-outline",
               "", has_layers),
        Action("profile.labels", "Open L&abels…", "Name the classes of the outputs",
               partial(choose_labels, profiler, window), "", "", has_layers),
        Action("profile.import", "I&mport Profile…", "Show times that a device measured",
               partial(handlers.import_profile, window), "import", "", has_layers),
        None,
        Action("profile.report", "Save &Report…", "Write the profile as HTML, CSV or a trace",
               partial(handlers.save_report, window), "file-chart-outline", "",
               lambda: profiler.result),
        Action("profile.image", "Save Panel as Ima&ge…", "Write the panel in front as PNG",
               partial(handlers.export_panel, window), "", "",
               lambda: window.arrangement.tabs.panel is not window.problems),
    ]


def _view(window: "MainWindow") -> Rows:
    graph, folding = window.graph, window.graph.folding

    def colouring(key: str) -> Action:
        return Action(f"view.colour.{key}", COLOURINGS[key],
                      f"Colour the graph by {COLOURINGS[key].lower()}",
                      partial(window.colour_by, key), checked=lambda: graph.colouring == key)

    def mode(name: str) -> Action:
        def choose() -> None:
            theme().set_mode(name)
            remember(theme=name)

        return Action(f"view.theme.{name}", f"&{name.title()}", f"Use the {name} colours",
                      choose, checked=lambda: theme().mode == name)

    return [
        Action("view.zoom_in", "Zoom &In", "Enlarge the graph",
               graph.zoom_in, "magnify-plus-outline", "Ctrl++; Ctrl+="),
        Action("view.zoom_out", "Zoom &Out", "Shrink the graph",
               graph.zoom_out, "magnify-minus-outline", "Ctrl+-"),
        Action("view.actual_size", "&Actual Size", "Show the graph at 100%",
               graph.actual_size, "", "Ctrl+1"),
        Action("view.fit", "&Fit", "Show the whole graph",
               graph.fit, "fit-to-screen-outline", "Ctrl+0"),
        Action("view.lay_out", "&Lay Out Again", "Tidy the graph, which edits leave in place",
               graph.lay_out_again, "sitemap-outline", "Ctrl+Shift+L"),
        Action("view.minimap", "&Minimap", "Show where the view is in the graph",
               lambda: window.show_minimap(not window.has_minimap), "", "Ctrl+M",
               checked=lambda: window.has_minimap),
        None,
        Action("view.open_block", "O&pen Block", "Show what is in the selected blocks",
               graph.open_blocks, "", "Ctrl+]", _selected(window)),
        Action("view.close_block", "Close &Block", "Draw the block around the selection as a node",
               graph.close_block, "", "Ctrl+[", _selected(window)),
        Action("view.open_all", "Open All Bloc&ks", "Show what is in every block",
               folding.open_all, "", "", lambda: folding.outline.members),
        Action("view.close_all", "Close All Block&s", "Show only the outermost blocks",
               folding.close_all, "", "", lambda: folding.outline.members),
        Action("view.every_layer", "Show &Every Layer",
               "Give activations, composites' layers and shape arithmetic their own nodes",
               lambda: graph.set_merged(not graph.is_merged), checked=lambda: not graph.is_merged),
        None,
        *map(colouring, COLOURINGS),
        *map(mode, MODES),
    ]


def _panels(window: "MainWindow") -> Rows:
    arrangement = window.arrangement

    def view(tab: str, title: str) -> Action:
        name = title if title == tab else f"{tab}.{title}"
        keys = f"Alt+{NUMBERED_VIEWS.index(title) + 1}" if title in NUMBERED_VIEWS else ""
        return Action(f"window.{name.lower()}", title, TABS[tab][title],
                      partial(arrangement.reveal, title, focus=True), "", keys)

    return [
        Action("window.graph", "Go to &Graph", "Give the graph the keyboard",
               window.graph.setFocus, "", "Ctrl+G"),
        *(view(tab, title) for tab, views in TABS.items() for title in views),
        None,
        *(Action(f"window.show_{title.lower()}", f"Show &{title}", f"Show or hide the {title} dock",
                 partial(arrangement.toggle, title), checked=partial(arrangement.is_shown, title))
          for title in arrangement.docks),
        Action("window.reset", "&Reset Layout", "Put every dock back in its first place",
               arrangement.reset),
    ]


def _help(window: "MainWindow") -> Rows:
    return [
        Action("help.keys", "&Keyboard and Mouse", "List the shortcuts and gestures",
               partial(handlers.show_keys, window), "keyboard-outline", "F1"),
        Action("help.desktop", "Add to Applications &Menu", "Give Atrous a desktop entry and icon",
               partial(handlers.add_to_desktop, window), enabled=lambda: sys.platform == "linux"),
        Action("help.about", "&About Atrous", "Show the version", partial(handlers.about, window)),
    ]
# fmt: on


def _has_layers(window: "MainWindow") -> Callable[[], object]:
    return lambda: window.document.network.layers


def _selected(window: "MainWindow", count: int | None = None) -> Callable[[], object]:
    document = window.document
    return lambda: document.selection if count is None else len(document.selection) == count
