"""What the sources for microcontrollers share: a TFLite export, and a tool's answers for it."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from atrous.engine.backends.runtimes.scratch import scratch_export
from atrous.engine.timings.profile import Fallback
from atrous.schema.ir.graph import LayerId
from atrous.schema.ir.network import Network

if TYPE_CHECKING:
    from atrous.schema.formats.tflite.writer import WrittenOperator

Answer = TypeVar("Answer")
_ANSWERS_KEPT = 8


class StaticExport(NamedTuple):
    """A network written as TFLite with its dynamic dimensions fixed, as these devices need."""

    operators: Sequence["WrittenOperator"]
    file_bytes: int

    def fallbacks(self, reasons: Mapping[int, str]) -> tuple[Fallback, ...]:
        """The refused operators, given by index, as layers. Each layer counts once."""
        by_layers: dict[tuple[LayerId, ...], list[int]] = {}
        for index in sorted(reasons):
            by_layers.setdefault(self.operators[index].layers, []).append(index)
        return tuple(
            Fallback(
                layers,
                " + ".join(dict.fromkeys(self.operators[each].name for each in indices)),
                ". ".join(dict.fromkeys(reasons[each] for each in indices)),
            )
            for layers, indices in by_layers.items()
            if layers
        )


class Tool(Generic[Answer]):
    """A tool's latest answers, so that a baseline, or an undone edit, is not worked out again."""

    def __init__(self) -> None:
        self._answers: OrderedDict[Hashable, Answer] = OrderedDict()

    def ask(
        self, network: Network, settings: Hashable, run: Callable[[Path], Answer]
    ) -> tuple[StaticExport, Answer]:
        """Export the network into a scratch folder, and have ``run`` answer for that file."""
        with scratch_export(network, "tflite") as (path, operators):
            content = path.read_bytes()
            key = hashlib.sha256(content).digest(), settings
            answer = self._answers.pop(key) if key in self._answers else run(path)
        self._answers[key] = answer
        if len(self._answers) > _ANSWERS_KEPT:
            self._answers.popitem(last=False)
        return StaticExport(operators, len(content)), answer
