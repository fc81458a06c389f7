"""The script that tries a model in tflite-micro: ``python -P micro_check.py MODEL ARENA_BYTES``.

It prints JSON: ``arena``, the bytes used, or else ``error`` and, by operator index, ``refused``.
The library reports only to C's stderr and may abort, so each try is a process of its own.
"""

import copy
import json
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np

_ARENA = re.compile(r"Arena allocation total ([0-9]+) bytes")
_FAILED_NODE = re.compile(r"^Node \S+ \(number ([0-9]+)\w?\) failed.*\n", re.MULTILINE)
_SOURCE_PLACE = re.compile(r"^\S+\.(?:cc|h)(?::[0-9]+)? ", re.MULTILINE)


class _Outcome(NamedTuple):
    failed: bool
    log: str

    @property
    def reason(self) -> str:
        lines = _SOURCE_PLACE.sub("", _FAILED_NODE.sub("", self.log)).strip().splitlines()
        return lines[0].strip().rstrip(".") if lines else "it crashes"


def _try(content: bytes, arena_bytes: int, *, invoke: bool = True) -> _Outcome:
    from tflite_micro import runtime

    with tempfile.TemporaryFile() as log:
        if (child := os.fork()) == 0:
            os.dup2(log.fileno(), 2)
            status = 1
            try:
                interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena_bytes)
                if invoke:  # most kernels check their types only now
                    interpreter.invoke()
                interpreter.print_allocations()
                status = 0
            except (RuntimeError, ValueError) as error:
                os.write(2, f"{error}\n".encode())
            finally:
                os._exit(status)
        failed = os.waitpid(child, 0)[1] != 0
        log.seek(0)
        return _Outcome(failed, log.read().decode(errors="replace"))


def _alone(model: Any, operator: Any) -> tuple[bytes, bool]:
    """A model of this operator only, and whether arbitrary inputs are safe to run it on."""
    model, operator = copy.copy(model), copy.copy(operator)
    main, buffers = copy.copy(model.subgraphs[0]), model.buffers
    tensors, main.tensors, model.buffers = main.tensors, [], [type(buffers[0])()]
    computed = []

    def keep(index: int) -> int:
        if index < 0:
            return -1
        tensor = copy.copy(tensors[index])
        data = buffers[tensor.buffer].data
        if data is None or not len(data):
            computed.append(len(main.tensors))
        model.buffers.append(buffers[tensor.buffer])
        tensor.buffer = len(model.buffers) - 1
        main.tensors.append(tensor)
        return len(main.tensors) - 1

    for side in ("inputs", "outputs", "intermediates"):
        if (indices := getattr(operator, side)) is not None:
            setattr(operator, side, np.array(list(map(keep, indices)), np.int32))
    main.inputs = [int(each) for each in operator.inputs if each in computed]
    main.outputs, main.operators = operator.outputs, [operator]
    model.subgraphs = [main, *model.subgraphs[1:]]
    model.metadata = model.signatureDefs = None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    reads_indices = any(main.tensors[each].type in (2, 4) for each in main.inputs)  # int32, int64
    return bytes(builder.Output()), not reads_indices


def _check(content: bytes, arena_bytes: int) -> dict[str, object]:
    from tflite_micro import runtime

    whole = _try(content, arena_bytes)
    if not whole.failed and (arena := _ARENA.search(whole.log)):
        return {"arena": int(arena[1])}
    # It stops at the first operator that it refuses, so each is tried by itself.
    model, refused = runtime.convert_bytearray_to_object(content), {}
    for index, operator in enumerate(model.subgraphs[0].operators or ()):
        part, can_run = _alone(model, operator)
        if (outcome := _try(part, arena_bytes, invoke=can_run)).failed:
            refused[index] = outcome.reason
    if node := _FAILED_NODE.search(whole.log):
        refused.setdefault(int(node[1]), whole.reason)
    return {"error": whole.reason, "refused": refused}


if __name__ == "__main__":
    print("\n" + json.dumps(_check(Path(sys.argv[1]).read_bytes(), int(sys.argv[2]))))
