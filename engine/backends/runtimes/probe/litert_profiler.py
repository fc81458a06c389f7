"""LiteRT's own profiler, which only the C interface of the wheel's library reaches."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_int32, c_size_t, c_uint64, c_void_p
from importlib import util
from pathlib import Path
from typing import Any

_OPERATOR, _IN_DELEGATE = 2, (4, 8)  # kinds of event
_CPU, _FOR_WRITING = 1, 1
_LAYOUT_WORDS = 17  # the rank, eight sizes and eight strides
_KEEP = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: None)  # a destructor for what Python owns


class _Event(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_char_p),
        ("kind", c_int),
        ("start", c_uint64),
        ("microseconds", c_uint64),
        ("memory", c_size_t * 6),
        ("operator", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


class LiteRtProfiler:
    """A model with static shapes, compiled for the CPU with the profiler on."""

    def __init__(self, path: Path, threads: int, inputs: Sequence[bytes]) -> None:
        package = util.find_spec("ai_edge_litert")
        folders = (package and package.submodule_search_locations) or ()
        library = next((x for each in folders for x in Path(each).glob("libLiteRt.*")), None)
        if library is None:
            raise RuntimeError("its profiler comes only with ai-edge-litert 2.1 and later")
        self._library = ctypes.CDLL(str(library))
        self._made: list[tuple[str, Any]] = []
        self._settings = {
            b"runtime_options_string": b"enable_profiling = true\n",
            b"xnnpack": b"num_threads = %d\n" % threads,
        }
        self._environment = self._create("Environment", "", 0, None)
        # The releases that can load from a descriptor also want the environment.
        first = [self._environment] * hasattr(self._library, "LiteRtCreateModelFromFd")
        model = self._create("Model", "FromFile", *first, bytes(path))
        options = self._create("Options", "")
        self._call("SetOptionsHardwareAccelerators", options, _CPU)
        for name, text in self._settings.items():
            opaque = self._get("CreateOpaqueOptions", name, text, _KEEP)
            self._call("AddOpaqueOptions", options, opaque)
        self._compiled = self._create("CompiledModel", "", self._environment, model, options)
        self._signature = self._get("GetModelSignature", model, c_size_t(0))
        self._inputs, self._outputs = self._buffers("Input"), self._buffers("Output")
        for buffer, data in zip(self._inputs, inputs):  # noqa: B905 - Python 3.8
            self._fill(c_void_p(buffer), data)
        self._profiler = self._get("CompiledModelGetProfiler", self._compiled)

    def run(self) -> list[tuple[str, int | None, int]]:
        """Each kernel's name, operator and microseconds. A delegate's kernels have no operator."""
        self._call("ResetProfiler", self._profiler)
        self._call("StartProfiler", self._profiler)
        sides = [x for each in (self._inputs, self._outputs) for x in (c_size_t(len(each)), each)]
        self._call("RunCompiledModel", self._compiled, c_size_t(0), *sides)
        count = self._get("GetNumProfilerEvents", self._profiler, kind=c_int)
        events = (_Event * count.value)()
        self._call("GetProfilerEvents", self._profiler, count, events)
        kernels = []
        covered = 0  # a loop's own event holds those of its body
        for each in events:
            if each.kind == _OPERATOR and each.subgraph == 0:
                kernels.append((each.tag.decode(), each.operator, each.microseconds))
                covered = each.start + each.microseconds
            elif each.kind in _IN_DELEGATE and not 0 < each.start < covered:
                kernels.append((each.tag.decode(), None, each.microseconds))
        return kernels

    def close(self) -> None:
        """Free what the library holds."""
        while self._made:
            kind, handle = self._made.pop()
            getattr(self._library, f"LiteRtDestroy{kind}")(handle)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._library, f"LiteRt{name}")(*arguments):
            raise RuntimeError(f"LiteRt{name} gave the status {status}")

    def _get(self, name: str, *arguments: object, kind: Any = c_void_p) -> Any:
        result = kind()
        self._call(name, *arguments, byref(result))
        return result

    def _create(self, kind: str, how: str, *arguments: object) -> Any:
        self._made.append((kind, self._get(f"Create{kind}{how}", *arguments)))
        return self._made[-1][1]

    def _buffers(self, side: str) -> Any:
        """Their shapes come from the compiled model: a detector's file has none for its outputs."""
        first = c_size_t(0)
        count = self._get(f"GetNumSignature{side}s", self._signature, kind=c_size_t)
        layouts = (c_int32 * _LAYOUT_WORDS * count.value)()
        if side == "Output":
            self._call(
                "GetCompiledModelOutputTensorLayouts", self._compiled, first, count, layouts, 1
            )
        buffers = []
        for position, layout in enumerate(layouts):
            index = c_size_t(position)
            if side == "Input":
                self._call(
                    "GetCompiledModelInputTensorLayout", self._compiled, first, index, layout
                )
            tensor = self._get(f"GetSignature{side}TensorByIndex", self._signature, index)
            ranked = self._get("GetRankedTensorType", tensor, kind=c_int32 * (4 * _LAYOUT_WORDS))
            ranked[1 : 1 + _LAYOUT_WORDS] = layout[:]
            needs = self._get(
                f"GetCompiledModel{side}BufferRequirements", self._compiled, first, index
            )
            name = "CreateManagedTensorBufferFromRequirements"
            buffers.append(self._get(name, self._environment, ranked, needs))
            self._made.append(("TensorBuffer", buffers[-1]))
        return (c_void_p * len(buffers))(*buffers)

    def _fill(self, buffer: c_void_p, data: bytes) -> None:
        size, memory = (
            self._get("GetTensorBufferPackedSize", buffer, kind=c_size_t).value,
            c_void_p(),
        )
        self._call("LockTensorBuffer", buffer, byref(memory), _FOR_WRITING)
        # A signature may order the inputs otherwise, and then zeros are the safe values.
        ctypes.memmove(memory, data if len(data) == size else bytes(size), size)
        self._call("UnlockTensorBuffer", buffer)
