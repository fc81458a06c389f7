"""``atrous edit``: apply edits in the order given, and write the result once it has no errors."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from atrous.app.cli import options
from atrous.app.cli.output import print_line, print_notes, progress_bar
from atrous.engine.accuracy.rewrite_check import check_rewrite
from atrous.engine.export import export
from atrous.schema import ModelError, Network, load
from atrous.schema.analysis.diff import diff_networks
from atrous.schema.diagnosis import TARGETS, find_problems, require_sound
from atrous.schema.edits import commands
from atrous.schema.edits.clipboard import copy_layers
from atrous.schema.edits.recipes import read_recipe, replay, write_recipe
from atrous.schema.edits.references import reference, resolve, resolve_all
from atrous.schema.edits.structure import empty_network
from atrous.schema.edits.weights import export_weights
from atrous.schema.formats import format_of, naming
from atrous.schema.passes.fold import FOLDS
from atrous.schema.tensors import format_shape

EXAMPLES = """
  atrous edit model.armnn -o out.armnn --set conv3 dilation=2 --set conv3 padding=same
  atrous edit model.tflite -o out.tflite --input-shape 1,320,320,3 --fix
  atrous edit model.onnx -o out.onnx --output-stride 8 --save-recipe stride8.recipe
  atrous edit retrained.onnx -o out.onnx --recipe stride8.recipe
  atrous edit model.onnx -o out.onnx --remove pool1 --insert ReLu6 @12 name=clamp

LAYER is a name, else a glob, or @N for a position in `atrous info MODEL`.
"""

# An option, its words and its help. Most are steps of the same name.
_EDITS: dict[str, dict[str, tuple[str, str]]] = {
    "parameters": {
        "set": ("LAYER PARAM=VALUE", "a layer's settings apply together"),
        "rename": ("LAYER NAME", "give a layer another name"),
        "reinitialise": ("LAYER", "make up weights that fit its input"),
        "import-weights": ("LAYER SLOT FILE", "read weights, bias or the like from .npy"),
        "export-weights": ("LAYER SLOT FILE", "write them to .npy, as they are stored"),
    },
    "rewrites": {
        "input-shape": ("[NAME=]1,320,320,3", "change an input's shape"),
        "layout": ("NHWC|NCHW", "give all layers this layout"),
        "output-stride": ("N", "trade strides for dilation, or back"),
        "stride-to-dilation": ("LAYER", "remove one stride, and dilate what follows"),
        "fold": ("", f"fold {', '.join(FOLDS)}"),
        "fold-only": ("KIND", "apply one of those folds"),
        "recipe": ("FILE", "replay saved edits"),
    },
    "structure": {
        "add": ("TYPE [SOURCE PARAM=VALUE]", "add a layer, which reads SOURCE"),
        "insert": ("TYPE SOURCE [READER PARAM=VALUE]", "put a layer after SOURCE"),
        "remove": ("LAYER", "remove a layer, and reconnect"),
        "connect": ("SOURCE READER [SLOT]", "feed an input of READER"),
        "disconnect": ("READER [SLOT]", "cut an input of READER"),
        "duplicate": ("LAYER", "add a copy, which shares the weights"),
        "paste": ("FILE LAYER [SOURCE]", "add layers from another model"),
        "mark-output": ("LAYER", "make its result an output"),
        "remove-output": ("LAYER", "remove an output, and all that only it needs"),
        "extract": ("FIRST LAST", "keep only the part between two layers"),
    },
}
_REWRITES = (
    commands.ConvertLayout,
    commands.SetOutputStride,
    commands.StrideToDilation,
    commands.Fold,
)


class _InOrder(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, option: str | None = None) -> None:
        namespace.edits = [*namespace.edits, [self.option_strings[0].removeprefix("--"), *values]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "atrous edit MODEL -o OUT [EDIT]... [--fix] [--release 20.08]"
    parser.add_argument("model", type=Path, nargs="?", metavar="MODEL", help="the file to edit")
    parser.add_argument("--new", action="store_true", help="start from an empty network instead")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="the file to write")
    options.add_release(parser)
    parser.add_argument("--fix", action="store_true", help="accept the fixes that are offered")
    parser.add_argument("--target", choices=TARGETS, help="warn of what it would refuse")
    parser.add_argument("--save-recipe", type=Path, metavar="FILE", help="save these edits")
    parser.add_argument("--no-verify", action="store_true", help="run nothing to check the result")
    parser.set_defaults(edits=[], usage_error=parser.error)
    for title, edits in _EDITS.items():
        group = parser.add_argument_group(title)
        for option, (usage, summary) in edits.items():
            required, _, optional = usage.removesuffix("]").partition(" [")
            names = (required, optional) if optional else tuple(usage.split())
            group.add_argument(
                f"--{option}",
                action=_InOrder,
                nargs="+" if optional else len(names),
                dest="edits",
                metavar=names or None,
                help=summary,
                default=argparse.SUPPRESS,
            )


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    if arguments.output:
        format_of(arguments.output)  # before the wait for a large model
    network = empty_network() if arguments.new else load(arguments.model)
    print_notes(network.source.notes if network.source else ())
    editor = _Editor(network, fixes=arguments.fix, verifies=not arguments.no_verify)
    with naming(arguments.model or arguments.output):
        for words in _sets_together(arguments.edits):
            editor.follow(words)
        editor.accept_fixes()
        if arguments.output:
            _require_sound(editor.network)
    problems = find_problems(editor.network, arguments.target)
    print_notes(
        f"warning: {editor.network.label(each.layer)}: {each.message}"
        + (f" (--fix would do this: {each.fix.label})" if each.fix else "")
        for each in problems
    )
    if arguments.output:
        _write(editor, arguments)
    if arguments.save_recipe:
        write_recipe(editor.history, arguments.save_recipe)
    return 0


def _check_usage(arguments: argparse.Namespace) -> None:
    if arguments.new == (arguments.model is not None):
        arguments.usage_error("give either MODEL or --new")
    if not (arguments.output or any(words[0] == "export-weights" for words in arguments.edits)):
        arguments.usage_error("the following arguments are required: -o/--output")
    for option, *words in arguments.edits:
        if option in ("add", "insert", "connect", "disconnect", "set", "output-stride"):
            try:
                commands.parse_command([option, *words])
            except ModelError as error:
                arguments.usage_error(f"--{error}")
        if option == "paste" and len(words) not in (2, 3):
            arguments.usage_error("--paste takes FILE LAYER [SOURCE]")
        if option == "layout" and words[0].upper() not in ("NHWC", "NCHW"):
            arguments.usage_error("--layout takes NHWC or NCHW")


def _sets_together(edits: Sequence[list[str]]) -> list[list[str]]:
    """Join neighbouring settings of one layer into one step, and shapes likewise."""
    joined: list[list[str]] = []
    for words in edits:
        shared = {"set": 2, "input-shape": 1}.get(words[0])
        if shared and joined and joined[-1][:shared] == words[:shared]:
            joined[-1] += words[shared:]
        else:
            joined.append(list(words))
    return joined


class _Editor:
    def __init__(self, network: Network, *, fixes: bool, verifies: bool) -> None:
        self.original = self.network = network
        self.history: list[commands.Command] = []
        self._fixes, self._verifies = fixes, verifies

    def follow(self, words: list[str]) -> None:
        option, *rest = words
        if option == "paste":
            other = load(rest[0])
            with naming(rest[0]):
                copied = copy_layers(other, [each.id for each in resolve_all(other, rest[1:2])])
            return self._apply(commands.Paste(copied, *map(self._by_name, rest[2:])))
        rest = list(map(self._by_name, rest))
        if option == "recipe":
            recipe = read_recipe(rest[0])
            with naming(rest[0]):
                self.network = replay(self.network, recipe)
            self.history += recipe
            print_line(f"Replay {rest[0]}: {len(recipe)} step{'s' * (len(recipe) != 1)}")
        elif option == "export-weights":
            export_weights(self.network, resolve(self.network, rest[0]).id, rest[1], rest[2])
        elif option == "import-weights":
            layer = resolve(self.network, rest[0])
            self._apply(commands.ImportWeights.of(self.network, layer.id, rest[1], rest[2]))
        else:
            self._apply(commands.parse_command([option.removesuffix("-only"), *rest]))
        return None

    def accept_fixes(self) -> None:
        offered = [each for each in find_problems(self.network) if each.fix] if self._fixes else []
        for problem in offered:
            assert problem.fix
            print_line(f"Fix {self.network.label(problem.layer)}: {problem.fix.label}")
        if offered:
            self.history.append(commands.AcceptFixes())
            self.network = self.history[-1].apply(self.network)

    def _apply(self, step: commands.Command) -> None:
        rewrites = isinstance(step, _REWRITES)
        if rewrites:  # they work from shapes
            self.accept_fixes()
        if isinstance(step, commands.SetOutputStride | commands.StrideToDilation):
            _require_sound(self.network)
        before, self.network = self.network, step.apply(self.network)
        self.history.append(step)
        print_line(f"{step.label}: {diff_networks(before, self.network)}")
        if rewrites and self._verifies and self.network is not before:
            with progress_bar() as progress:
                check = check_rewrite(before, self.network, progress=progress)
            if check.agrees is False:
                print_notes([f"warning: {check}"])
            else:
                print_line(f"  {check}")

    def _by_name(self, word: str) -> str:
        """``@N`` is a position in the model as it was opened, whatever earlier edits have moved."""
        match = re.fullmatch(r"(@[0-9]+)(#[0-9]+)?", word)
        if match is None or not self.original.layers:
            return word
        layer = resolve(self.original, match[1])
        if layer.id not in self.network.layers:
            raise ModelError(f"an earlier edit has removed {self.original.label(layer.id)}")
        return reference(self.network, layer.id) + (match[2] or "")


def _require_sound(network: Network) -> None:
    try:
        require_sound(network)
    except ModelError as error:
        errors = [each for each in find_problems(network) if not each.warning]
        fixes = [each.fix.label for each in errors if each.fix]
        hint = f"; --fix would do this: {fixes[0]}" if errors and len(fixes) == len(errors) else ""
        others = [f"{network.label(each.layer)}: {each.message}" for each in errors]
        others = [each for each in others if each != str(error)]
        more = f". {len(others)} more, such as {others[0]}" if others else ""
        raise ModelError(f"{error}{hint}{more}") from None


def _write(editor: _Editor, arguments: argparse.Namespace) -> None:
    old = {each.layer: each.shape for each in editor.original.outputs}
    for each in editor.network.outputs:
        if each.shape is not None and old.get(each.layer) != each.shape:
            print_line(f"Output '{each.name}' is now {format_shape(each.shape)}")
    with progress_bar() as progress:
        report = export(
            editor.network,
            arguments.output,
            release=arguments.release,
            verify=not arguments.no_verify,
            progress=progress,
        )
    for line in report.lines():
        print_line(line)
