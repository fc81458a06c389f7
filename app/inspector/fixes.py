"""Problems as the window words them, and accepting their fixes with no layer lost unasked."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from PySide6.QtWidgets import QWidget

from atrous.app import units
from atrous.app.document import Document, EditFix
from atrous.app.messages import ask
from atrous.app.widgets import counted, short_name
from atrous.schema import LayerId, ModelError, Network, Problem
from atrous.schema.diagnosis.advice import Removal
from atrous.schema.edits.commands import AcceptFixes, Command, Connect
from atrous.schema.edits.references import reference, references, tensor_reference

_LABEL = re.compile(r"layer (?:'.*?' )?\([^()]+, @([0-9]+)\)", re.DOTALL)  # of `Network.label`
_FIGURES = re.compile(r"[0-9][0-9×,.]*")
_LONGEST_BRIEF = 140
_LONGEST_NAME = 28


def brief_name(network: Network, layer: LayerId) -> str:
    """The end of a layer's own name, and its position."""
    name = units.tail(short_name(network[layer]), _LONGEST_NAME)
    return f"{name} (@{network.positions[layer]})" if layer in network.positions else name


def with_brief_names(network: Network, message: str) -> str:
    """A message about this network, with short names for its layers."""

    def name(label: re.Match[str]) -> str:
        at, listed = int(label[1]), network.listed
        return brief_name(network, listed[at].id) if at < len(listed) else label[0]

    return _LABEL.sub(name, message)


def brief(network: Network, message: str) -> str:
    """A message with short names for its layers and, if still long, only its first clauses."""
    text = with_brief_names(network, message)
    ends = [each.start() for each in re.finditer("[:;.] ", text)]
    if len(text) <= _LONGEST_BRIEF or not ends:
        return text
    return text[: max((end for end in ends if end < _LONGEST_BRIEF), default=ends[0])] + "…"


def by_cause(problems: Iterable[Problem]) -> list[list[Problem]]:
    """The problems in groups: those of one layer or one edit, or that differ only in figures."""
    groups: dict[Hashable, list[Problem]] = {}
    for each in problems:
        key: Hashable = each.layer
        if isinstance(each.fix, EditFix):
            key = repr(each.fix.command)
        elif each.fix or each.warning:
            key = (
                each.warning,
                type(each.fix).__name__,
                _FIGURES.sub("", _LABEL.sub("", each.message)),
            )
        groups.setdefault(key, []).append(each)
    return list(groups.values())


def accept_fixes(parent: QWidget, document: Document, problems: Sequence[Problem] = ()) -> None:
    """Accept these problems' fixes, or all. If layers would go, say how many and ask first."""
    if problems and isinstance(problems[0].fix, EditFix):
        document.accept_fix(problems[0])
        return
    network, chosen = document.network, problems or document.problems
    command = AcceptFixes(references(network, dict.fromkeys(each.layer for each in problems)))
    unread = [each.fix.unread for each in chosen if isinstance(each.fix, Removal)]
    if not unread:
        document.apply(command)
        return
    try:
        lost = len(network.positions.keys() - command.apply(network).layers.keys())
    except ModelError as error:
        document.refused.emit(str(error))
        return
    answers: dict[str, Callable[[], object]] = {}
    whose = brief_name(network, unread[0]) if len(unread) == 1 else counted(len(unread), "layer")
    question = f"Nothing reads {whose}, so this removes {counted(lost, 'layer')}."
    if connections := _reconnections(document, unread):
        answers["Re&connect"] = partial(document.apply, *connections)
        question += (
            f" Reconnect restores {counted(len(connections), 'earlier connection')} instead."
        )
    answers[f"&Remove {counted(lost, 'Layer')}"] = partial(document.apply, command)
    others = [x.layer for x in chosen if x.fix and not isinstance(x.fix, Removal | EditFix)]
    if others:
        rest = AcceptFixes(references(network, dict.fromkeys(others)))
        answers["&Fix Only the Rest"] = partial(document.apply, rest)
    ask(parent.window(), "Remove Layers", question, answers)


def _reconnections(document: Document, unread: Iterable[LayerId]) -> list[Command]:
    """The edits that connect these layers as they last were. A Concat keeps what it has gained."""
    network, made = document.network, document.edits[: document.undo_stack.index()]
    found: list[Command] = []
    for layer in unread:
        for earlier in (edit.before for edit in reversed(made)):
            uses = [
                (port, use)
                for port in network[layer].ports
                for use in earlier.uses.get(port, ())
                if use.layer in network.layers
            ]
            for port, use in uses:
                slot = "" if network[use.layer].op.variadic else use.slot
                source, reader = tensor_reference(network, port), reference(network, use.layer)
                found.append(Connect(source, reader, slot))
            if uses or layer not in earlier.layers:
                break
    return found
