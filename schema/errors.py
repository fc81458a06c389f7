"""The exceptions that users see."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NewType

LayerId = NewType("LayerId", int)

_LONGEST_NAME = 160  # in a message; TFLite joins the names of everything that it fused


@dataclass(frozen=True)
class LayerLabel:
    """A layer as messages name it. Names may be empty or repeated; positions are not."""

    id: LayerId
    name: str
    type_name: str
    position: int | None  # the N of ``@N``; None for a constant that only holds weights

    def __str__(self) -> str:
        cut = "…" * (len(self.name) > _LONGEST_NAME)
        name = f"'{self.name[:_LONGEST_NAME]}{cut}' " if self.name else ""
        position = "" if self.position is None else f", @{self.position}"
        return f"layer {name}({self.type_name}{position})"


class ModelError(Exception):
    """A fault in a model, its file or its input: the reason and, if known, the layer and file."""

    def __init__(
        self,
        reason: str,
        *,
        layer: LayerLabel | None = None,
        path: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason, self.layer = reason, layer
        self.path = None if path is None else Path(path)

    @property
    def fault(self) -> str:
        """The message without the file's name."""
        return f"{self.layer}: {self.reason}" if self.layer else self.reason

    def __str__(self) -> str:
        return f"{self.path}: {self.fault}" if self.path else self.fault


class RefusalError(ModelError):
    """A layer that a format or runtime, the ``target``, has no form for."""

    def __init__(self, reason: str, *, layer: LayerLabel | None = None, target: str = "") -> None:
        super().__init__(reason, layer=layer)
        self.target = target

    @property
    def fault(self) -> str:
        return f"{self.layer or 'the network'} cannot be written as {self.target}: {self.reason}"


@contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Give this path to a ModelError that names no file yet."""
    try:
        yield
    except ModelError as error:
        if error.path is None:
            error.path = Path(path)
        raise
