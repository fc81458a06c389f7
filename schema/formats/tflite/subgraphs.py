"""A file's subgraphs: which one a signature names, and moving them within or between files."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from atrous.schema.errors import ModelError
from atrous.schema.formats.tflite import records
from atrous.schema.formats.tflite.container import Container, pack, unpack
from atrous.schema.formats.tflite.tables import Tables


def signatures_of(model: Any) -> dict[str, int]:
    """The subgraph of each signature."""
    return {
        records.text(each.signatureKey): each.subgraphIndex for each in model.signatureDefs or ()
    }


def with_signature(container: Container, signature: str | None) -> Container:
    """The file with this signature's subgraph as its main one. None stands for the first."""
    known = signatures_of(container.model)
    if signature is not None and signature not in known:
        choices = f"choose from {', '.join(known)}" if known else "it has none"
        raise ModelError(f"there is no signature '{signature}': {choices}")
    return container if signature is None else replace(container, main=known[signature])


def with_main_first(container: Container) -> Container:
    """The file with its main subgraph in the first place, which is the one that tools run."""
    if not container.main:
        return container
    model, swap = copy.copy(container.model), {0: container.main, container.main: 0}

    def moved(index: int) -> int:
        return swap.get(index, index)

    model.subgraphs = [
        _renumbered(model.subgraphs[moved(at)], moved) for at in range(len(model.subgraphs))
    ]
    model.signatureDefs = list(map(copy.copy, model.signatureDefs))
    for each in model.signatureDefs:
        each.subgraphIndex = moved(each.subgraphIndex)
    return replace(container, model=model, main=0)


def make_default(path: Path, signature: str, copy_path: Path) -> None:
    """Write a copy of the file in which the signature's subgraph comes first."""
    pack(with_main_first(with_signature(unpack(path.read_bytes()), signature)), copy_path)


def adopt(tables: Tables, other: Tables, name: str) -> int:
    """Add all subgraphs of another new file, and return the index of its main one."""
    model, first = tables.model, len(tables.model.subgraphs)
    buffers = len(model.buffers) - 1  # the first of each file is the empty one
    model.buffers += other.model.buffers[1:]
    other.main.name = name
    for each in other.model.subgraphs:
        subgraph = _renumbered(each, lambda index: first + index)
        for tensor in subgraph.tensors:
            tensor.buffer += buffers if tensor.buffer else 0
        for operator in subgraph.operators:
            code = other.model.operatorCodes[operator.opcodeIndex]
            operator.opcodeIndex = tables.code(records.operator_name(code), code.version)
        model.subgraphs.append(subgraph)
    return first


def _renumbered(subgraph: Any, moved: Callable[[int], int]) -> Any:
    """A copy whose operators refer to other subgraphs by their new indices."""
    subgraph = copy.copy(subgraph)
    subgraph.operators = list(map(copy.copy, subgraph.operators or ()))
    for operator in subgraph.operators:
        for table in ("builtinOptions", "builtinOptions2"):
            options = copy.copy(getattr(operator, table))
            setattr(operator, table, options)
            for field, value in vars(options).items() if options else ():
                if field.endswith("SubgraphIndex"):
                    setattr(options, field, moved(value))
                elif field.endswith("SubgraphIndices"):
                    setattr(
                        options, field, np.array([*map(moved, records.numbers(value))], np.int32)
                    )
    return subgraph
