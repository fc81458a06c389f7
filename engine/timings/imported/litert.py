"""The tables of LiteRT's ``benchmark_model --enable_op_profiling``, as text or CSV."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from atrous.engine.timings.imported.recording import RecordedKernel, Recording
from atrous.engine.timings.statistics import Timing
from atrous.schema.errors import ModelError

SIGN = re.compile(r"\bnode type\b[^\n]{0,80}\bfirst\b|Inference timings in us", re.IGNORECASE)
_HEADER = re.compile(r'[\["]?\bnode type\b.{0,80}\bfirst\b', re.IGNORECASE)
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{0,20})?(?:e[-+]?[0-9]{1,2})?"
_GAP = r"[\s,;|]++"
_SHARE = rf"(?:{_NUMBER}|-?nan|inf) ?%"
_FIGURES = re.compile(
    rf"(?<![\s,;|])(?:{_GAP}-?{_NUMBER}){{1,2}}{_GAP}(?P<average>{_NUMBER}){_GAP}{_SHARE}{_GAP}"
    rf"{_SHARE}{_GAP}-?{_NUMBER}{_GAP}(?P<calls>[0-9]{{1,9}})(?:\.0+)?(?:{_GAP}|$)",
    re.IGNORECASE,
)
_STATISTICS = re.compile(
    rf"count=(?P<count>[0-9]{{1,9}}) (?:first=\S+ )?curr=(?P<last>{_NUMBER})"
    rf"(?: min=(?P<least>{_NUMBER}) max=\S+ avg=(?P<mean>{_NUMBER}) std=(?P<std>{_NUMBER}))?"
)
_NOT_OPERATORS = re.compile(r"AllocateTensors|ModifyGraphWithDelegate|[Ii]nvoke$|LiteRT::")
_PARTITION = re.compile(r"Delegate(?:V[0-9])?$|^DELEGATE$|^DISPATCH_OP$|edgetpu|ethos", re.I)
_STD_TO_SPREAD = 1.349  # the middle half of a bell curve, in standard deviations


class _Row(NamedTuple):
    type: str
    average_ms: float
    calls: int
    name: str

    @property
    def inside_delegate(self) -> bool:
        return self.name.startswith("Delegate/") or self.type.startswith("Delegate/")

    @property
    def is_partition(self) -> bool:
        return not self.inside_delegate and bool(_PARTITION.search(self.type.partition("/")[0]))


def read(text: str) -> list[Recording]:
    """The ways to read each benchmark in the text: the last first, and the most detailed first."""
    runs = re.split(r"(?<=\n)(?=.{0,80}STARTING!)", text)
    found = [recording for run in reversed(runs) for recording in _recordings(run)]
    if not found:
        raise ModelError("it has no times of operators: add --enable_op_profiling=true")
    return found


def _recordings(text: str) -> Iterator[Recording]:
    tables = list(_tables(text.split("\n")))
    if not tables:
        return
    rows = tables[0]  # later ones are subgraphs, whose time is in the operator that calls them
    inner = [row for table in tables[1:] for row in table if row.inside_delegate]
    plain = [row for row in rows if not row.inside_delegate]
    partitions = [index for index, row in enumerate(rows) if row.is_partition]
    ways = [rows]
    if partitions and (inner or len(plain) < len(rows)):
        # A delegate's row holds the time of the kernels inside it: take it or them, never both.
        detailed = [*rows[: partitions[0]], *inner, *rows[partitions[0] :]]
        ways = [[row for row in detailed if not row.is_partition], plain]
    threads = re.search(r"Num threads: \[([0-9]{1,4})\]", text)
    for way in ways:
        fewest = min(row.calls for row in way)  # some versions count the calls of all runs
        kernels = [_kernel(row, round(row.calls / fewest)) for row in way]
        total = _total(text, sum(kernel.timing.median_ms for kernel in kernels))
        notes = ["LiteRT gives means, which stand here for medians and for the steps' minima."]
        if any(kernel.calls > 1 for kernel in kernels):
            notes.append("LiteRT merged the rows of some kernels: their layers share the time.")
        yield Recording(
            "LiteRT",
            tuple(replace(each, timing=replace(each.timing, runs=total.runs)) for each in kernels),
            total,
            threads=int(threads[1]) if threads else None,
            notes=tuple(notes),
        )


def _tables(lines: Sequence[str]) -> Iterator[list[_Row]]:
    """The rows of each "Run Order" table that times operators."""
    rows: list[_Row] = []
    header, ranking = None, False
    for line in (*lines, "=== End ==="):
        found = _HEADER.search(line)
        if found or "===" in line:
            if rows:
                yield rows
            ranking = ranking if found else "Top by" in line
            rows, header = [], None if ranking else found
        elif header:
            # Whatever a logger put before the header stands before each row too.
            prefix = header.string[: header.start()].rstrip()
            row = _row(line[len(prefix) :], decimal_commas=";" in header[0])
            if row and row.calls and not _NOT_OPERATORS.match(row.type):
                rows.append(row)


def _row(line: str, *, decimal_commas: bool) -> _Row | None:
    line = line.replace('"', "")
    found = _FIGURES.search(re.sub(r"(?<=[0-9]),(?=[0-9])", ".", line) if decimal_commas else line)
    if not found:
        return None
    kind, name = line[: found.start()].strip(" \t,;|"), line[found.end() :].strip(" \t,;|")
    return _Row(kind, float(found["average"]), int(found["calls"]), name)


def _kernel(row: _Row, calls: int) -> RecordedKernel:
    timing = Timing(row.average_ms * calls, row.average_ms * calls, 0.0)
    if row.inside_delegate:
        label = row.name if row.type == "DelegateOpInvoke" else row.type
        label = re.sub(r":[0-9]+$", "", label.removeprefix("Delegate/"))
        # As in "Convolution (NHWC, F32) DWConv", or the GPU's "convolution_2d 3 -> relu 4".
        operator = "DWConv" if label.endswith("DWConv") else re.split(r" \(| [0-9]", label)[0]
        return RecordedKernel(label, operator, timing, calls=calls)
    outputs = re.match(r"\[(.*)\]", row.name)
    listed = [outputs[1], *re.split(r"[,\t] ", outputs[1])] if outputs else []
    names = tuple(
        each for each in dict.fromkeys(listed) if each not in ("", "Builtin", "Delegate", "Unknown")
    )
    operator = row.type.partition("/")[0]
    return RecordedKernel(
        row.type, operator, timing, names, calls=calls, partition=row.is_partition
    )


def _total(text: str, steps_ms: float) -> Timing:
    """By the benchmark's own clock, else the table's, else the sum of the rows."""
    before, _, after = text.rpartition("Operator-wise Profiling Info")
    outside = list(_STATISTICS.finditer(text.partition("Inference timings in us")[0]))
    timed_outside = outside and "Inference timings in us" in (before or after)
    found = outside[-1] if timed_outside else _STATISTICS.search(after)
    if not found:
        return Timing(steps_ms, steps_ms, 0.0)
    mean = float(found["mean"] or found["last"]) / 1e3
    least = float(found["least"] or found["last"]) / 1e3
    runs = int(found["count"]) if found["mean"] else 1
    return Timing(least, mean, _STD_TO_SPREAD * float(found["std"] or 0) / 1e3, runs)
