"""``atrous edit``: apply edits in the order given, and write the result once it has no errors."""

import argparse
import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from atrous.app.cli import options
from atrous.app.cli.output import print_line, print_notes, progress_bar
from atrous.engine.accuracy import check_rewrite
from atrous.engine.export import export
from atrous.schema import (
    TARGETS,
    ModelError,
    diff_networks,
    find_problems,
    format_of,
    format_shape,
    load,
    naming,
    require_sound,
)
from atrous.schema.edits import (
    COMMANDS,
    AcceptFixes,
    AppliedEdit,
    Command,
    DataCommand,
    Editor,
    Fold,
    FollowChannels,
    read_recipe,
    write_recipe,
)

EXAMPLES = """
  atrous edit model.armnn -o out.armnn --set conv3 dilation=2 --set conv3 padding=same
  atrous edit model.tflite -o out.tflite --input-shape 1,320,320,3 --fix
  atrous edit model.onnx -o out.onnx --output-stride 8 --save-recipe stride8.recipe
  atrous edit retrained.onnx -o out.onnx --recipe stride8.recipe
  atrous edit model.onnx -o out.onnx --remove pool1 --insert ReLu6 @12 name=clamp
  atrous edit model.tflite -o int8.tflite --quantize int8 --calibration photos --normalise signed
  atrous edit model.onnx -o small.onnx --prune 30 --calibration photos --normalise imagenet

LAYER is a name, else a glob, or @N for a position in `atrous info MODEL`.
"""


class _Option(NamedTuple):
    group: str
    usage: str
    summary: str

    @property
    def words(self) -> tuple[list[str], list[str]]:
        """The required words of its usage, and the optional ones."""
        optional = [word for word in self.usage.split() if word.endswith("]")]
        return [word for word in self.usage.split() if word not in optional], optional


_OPTIONS = {
    verb: _Option(kind.group, kind.option, (inspect.getdoc(kind) or "").partition("\n")[0])
    for verb, kind in COMMANDS.items()
    if kind.group
} | {
    "export-weights": _Option("parameters", "LAYER SLOT FILE", "Write them to .npy, as stored."),
    "fold-only": _Option("rewrites", "KIND", "Apply one of those folds."),
    "recipe": _Option("rewrites", "FILE", "Replay saved edits."),
}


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
    titles = dict.fromkeys(option.group for option in _OPTIONS.values())
    groups = {title: parser.add_argument_group(title) for title in titles}
    for name, option in _OPTIONS.items():
        required, optional = option.words
        is_open = optional or option.usage.endswith("...")
        more = " ".join(word.strip("[]") for word in optional) or option.usage
        groups[option.group].add_argument(
            f"--{name}",
            action=_InOrder,
            nargs="+" if is_open else len(required),
            dest="edits",
            metavar=(" ".join(required), more) if is_open else tuple(required) or None,
            help=(option.summary[:1].lower() + option.summary[1:-1]).replace("%", "%%"),
            default=argparse.SUPPRESS,
        )
    _add_data_settings(groups["compression"])
    options.add_preprocessing(parser)


def _add_data_settings(group: argparse._ArgumentGroup) -> None:
    """Each goes to every edit that has a setting of its name, those of a recipe too."""
    group.add_argument(
        "--calibration", type=Path, metavar="FOLDER", help="typical inputs: pictures or arrays"
    )
    group.add_argument(
        "--layers", action="append", metavar="LAYER", help="prune only this one; repeat it for more"
    )
    group.add_argument("--multiple", type=int, metavar="N", help="of pruned widths; default: 8")
    group.add_argument(
        "--prune-by", choices=("any", "channels"), help="channels: factor and remove no layer"
    )
    for name, kind in (("--keep-float", "float"), ("--keep-16-bit", "16 bits")):
        help_text = f"leave a layer in {kind}; repeat it for more"
        group.add_argument(name, action="append", metavar="LAYER", help=help_text)
    group.add_argument(
        "--max-drop", type=float, metavar="POINTS", help="give layers more bits until this holds"
    )
    group.add_argument("--promote", choices=("float", "int16"), help="which; default: float")
    group.add_argument("--data", type=Path, metavar="FOLDER", help="labelled samples to judge by")
    group.add_argument("--labels", type=Path, metavar="FILE", help="the names of their classes")


def run(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    _check_data_settings(arguments)
    if arguments.output:
        format_of(arguments.output)  # before the wait for a large model
    network = None if arguments.new else load(arguments.model, arguments.signature)
    print_notes(network.source.notes if network and network.source else ())
    editor: Editor = Editor(
        network,
        fix=arguments.fix,
        follow=FollowChannels().with_settings(**vars(arguments)) if arguments.calibration else None,
        on_edit=lambda edit: _report(editor, edit, verify=not arguments.no_verify),
    )
    with naming(arguments.model or arguments.output), _offering_fixes(editor):
        for name, *words in _sets_together(_io_types_last(arguments.edits)):
            _follow(editor, name, words, arguments)
        if arguments.fix:
            with progress_bar() as editor.progress:
                editor.accept_fixes()
        if arguments.output:
            require_sound(editor.network)
    problems = find_problems(editor.network, arguments.target)
    print_notes(
        f"warning: {editor.network.describe(each)}"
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
    for name, *words in arguments.edits:
        option = _OPTIONS[name]
        required, optional = option.words
        if "FILE" in required:
            if not len(required) <= len(words) <= len(required + optional):
                arguments.usage_error(f"--{name} takes {option.usage}")
        elif name in COMMANDS:
            try:
                COMMANDS[name].from_option(words)
            except ModelError as error:
                arguments.usage_error(f"--{error.reason}")


def _check_data_settings(arguments: argparse.Namespace) -> None:
    names = {words[0] for words in arguments.edits}
    names |= {FollowChannels.verb} if arguments.fix else set()
    kinds = [kind for kind in COMMANDS.values() if issubclass(kind, DataCommand)]
    for setting in dict.fromkeys(each.name for kind in kinds for each in fields(kind)):
        takers = [kind.verb for kind in kinds if setting in {each.name for each in fields(kind)}]
        if getattr(arguments, setting, None) is not None and names.isdisjoint([*takers, "recipe"]):
            option = setting.replace("_", "-")
            flags = sorted(each if each in _OPTIONS else "fix" for each in takers)
            arguments.usage_error(f"--{option} goes with --{' or --'.join(flags)}")


def _io_types_last(edits: Sequence[list[str]]) -> list[list[str]]:
    """Put ``--io-type`` after the edits that give the inputs and outputs their scales."""
    giving = ("quantize", "fold-preprocessing")
    end = max((at + 1 for at, words in enumerate(edits) if words[0] in giving), default=0)
    return [*sorted(edits[:end], key=lambda words: words[0] == "io-type"), *edits[end:]]


def _sets_together(edits: Sequence[list[str]]) -> list[list[str]]:
    """Join neighbouring settings of one layer into one edit, and shapes likewise."""
    joined: list[list[str]] = []
    for words in edits:
        shared = {"set": 2, "input-shape": 1}.get(words[0])
        if shared and joined and joined[-1][:shared] == words[:shared]:
            joined[-1] += words[shared:]
        else:
            joined.append(list(words))
    return joined


def _follow(editor: Editor, name: str, words: list[str], arguments: argparse.Namespace) -> None:
    def completed(edit: Command) -> Command:
        return edit.with_settings(**vars(arguments)) if isinstance(edit, DataCommand) else edit

    with progress_bar() as editor.progress:
        match name:
            case "recipe":
                recipe = list(map(completed, read_recipe(words[0])))
                with naming(words[0]):
                    editor.replay(recipe)
                print_line(f"Replay {words[0]}: {len(recipe)} edit{'s' * (len(recipe) != 1)}")
            case "export-weights":
                editor.export_weights(*words)
            case "fold-only":
                editor.apply(Fold(words))
            case _:
                editor.apply(completed(COMMANDS[name].from_option(words)))


def _report(editor: Editor, edit: AppliedEdit, *, verify: bool) -> None:
    command, before, after, report = edit
    if isinstance(command, AcceptFixes):
        for problem in find_problems(before):
            if problem.fix:
                print_line(f"Fix {before.label(problem.layer)}: {problem.fix.label}")
        return
    print_line(f"{command.label}: {diff_networks(before, after)}")
    for line in report.lines() if report else ():
        print_line(f"  {line}")
    if command.is_rewrite and verify and after is not before:
        check = check_rewrite(before, after, progress=editor.progress)
        if check.agrees is False:
            print_notes([f"warning: {check}"])
        else:
            print_line(f"  {check}")


@contextmanager
def _offering_fixes(editor: Editor) -> Iterator[None]:
    """Add to the refusal of a broken network what ``--fix`` would do, and its other errors."""
    try:
        yield
    except ModelError as error:
        network, named = editor.network, (error.layer and error.layer.id, error.reason)
        errors = [each for each in find_problems(network) if not each.warning]
        others = [each for each in errors if (each.layer, each.message) != named]
        if len(others) < len(errors):
            fixes = [each.fix.label for each in errors if each.fix]
            if len(fixes) == len(errors):
                error.reason += f"; --fix would do this: {fixes[0]}"
            if others:
                first = network.error(others[0].layer, others[0].message)
                error.reason += f". {len(others)} more, such as {first.fault}"
        raise


def _write(editor: Editor, arguments: argparse.Namespace) -> None:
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
