"""The tables of LiteRT's ``benchmark_model --enable_op_profiling``, as text or CSV."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from atrous.engine.timings.imported.families import PRODUCTS, kernel_families
from atrous.engine.timings.imported.recording import RecordedKernel, Recording
from atrous.engine.timings.statistics import Timing
from atrous.schema.errors import ModelError

SIGN = re.compile(
    r"\bnode type\b[^\n]{0,80}\bfirst\b|Inference timings in us|Inference \(avg\):", re.IGNORECASE
)
_HEADER = re.compile(r'[\["]?\bnode type\b.{0,80}\bfirst\b', re.IGNORECASE)
_NUMBER = r"[0-9]{1,15}(?:\.[0-9]{0,20})?(?:e[-+]?[0-9]{1,2})?"
_GAP = r"[\s,;|]++"
_SHARE = rf"(?:{_NUMBER}|-?nan|inf) ?%"
# By the number of columns before the average. A GPU kernel's type ends in a number too.
_FIGURES = {
    columns: re.compile(
        rf"(?<![\s,;|])(?:{_GAP}-?{_NUMBER}){{{columns}}}{_GAP}(?P<average>{_NUMBER}){_GAP}"
        rf"(?P<share>{_SHARE}){_GAP}(?P<so_far>{_SHARE}){_GAP}-?{_NUMBER}{_GAP}"
        rf"(?P<calls>[0-9]{{1,9}})(?:\.0+)?(?:{_GAP}|$)",
        re.IGNORECASE,
    )
    for columns in (1, 2)
}
_STATISTICS = re.compile(
    rf"count=(?P<count>[0-9]{{1,9}}) (?:first=\S+ )?curr=(?P<last>{_NUMBER})"
    rf"(?: min=(?P<least>{_NUMBER}) max=\S+ avg=(?P<mean>{_NUMBER}) std=(?P<std>{_NUMBER}))?"
)
_MEAN = re.compile(rf"Inference \(avg\): *(?P<mean>{_NUMBER})(?P<in_ms> *ms)?")
_GPU_NODE = re.compile(r"[a-z0-9_]+ ([0-9]+)")
_NOT_OPERATORS = re.compile(r"AllocateTensors|ModifyGraphWithDelegate|[Ii]nvoke$|LiteRT::")
_PARTITION = re.compile(r"Delegate(?:V[0-9])?$|^DELEGATE$|^DISPATCH_OP$|edgetpu|ethos", re.I)
_WHOLE = 99.99  # percent
_STD_TO_SPREAD = 1.349  # the middle half of a bell curve, in standard deviations


class _Row(NamedTuple):
    type: str
    average_ms: float  # of one call
    calls: int
    name: str
    share: float  # percent of the table's time
    so_far: float  # the same, with the rows before

    @property
    def inside_delegate(self) -> bool:
        return self.name.startswith("Delegate/") or self.type.startswith("Delegate/")

    @property
    def is_partition(self) -> bool:
        return not self.inside_delegate and bool(_PARTITION.search(self.type.partition("/")[0]))

    @property
    def label(self) -> str:
        """What a delegate calls its kernel."""
        label = self.name if self.type == "DelegateOpInvoke" else self.type
        return re.sub(r":[0-9]+$", "", label.removeprefix("Delegate/"))

    @property
    def number(self) -> int | None:
        """The place of a delegate's kernel within its partition."""
        found = re.search(r":([0-9]{1,6})$", self.name) if self.inside_delegate else None
        return int(found[1]) if found else None


def read(text: str) -> list[Recording]:
    """The ways to read each benchmark in the text: the last first, and the most detailed first."""
    runs = re.split(r"(?<=\n)(?=.{0,80}STARTING!)", text)
    found = [recording for run in reversed(runs) for recording in _recordings(run)]
    if not found:
        raise ModelError(
            "it has no times of operators: add --enable_op_profiling=true, "
            "or in LiteRT 2 --use_profiler=true"
        )
    return found


def _recordings(text: str) -> Iterator[Recording]:
    whole = list(_tables(text.split("\n")))
    operators = ([row for row in table if not _NOT_OPERATORS.match(row.type)] for table in whole)
    if not (tables := list(filter(None, operators))):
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
        # Some versions count the calls of all runs. Others divide by the runs, and round down.
        fewest = min((row.calls for row in way if row.calls), default=1)
        counted = [row._replace(calls=max(round(row.calls / fewest), 1)) for row in way]
        kernels = list(_kernels(counted))
        total = _total(text, sum(kernel.timing.median_ms for kernel in kernels))
        notes = ["LiteRT gives means, which stand here for medians and for the steps' minima."]
        if any(row.calls > 1 for row in counted):
            notes.append("LiteRT merged the rows of some kernels: their layers share the time.")
        if rare := [row.type for row in way if not row.calls]:
            notes.append(
                f"Some runs are missing for {len(rare)} of the kernels, such as {rare[0]}: "
                "'times called' is 0. Each counts here as called once."
            )
        yield Recording(
            "LiteRT",
            tuple(replace(each, timing=replace(each.timing, runs=total.runs)) for each in kernels),
            total,
            threads=int(threads[1]) if threads else None,
            notes=tuple(notes),
            is_cut=_is_cut(whole[-1]),
        )


def _is_cut(table: Sequence[_Row]) -> bool:
    """Whether the rows add up to what the last one says, and that is less than all."""
    so_far = table[-1].so_far
    return so_far < _WHOLE and abs(sum(row.share for row in table) - so_far) < 1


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
            row = _row(line[len(prefix) :], header[0])
            if row:
                rows.append(row)


def _row(line: str, header: str) -> _Row | None:
    line, figures = line.replace('"', ""), _FIGURES[1 + ("start" in header.lower())]
    found = figures.search(re.sub(r"(?<=[0-9]),(?=[0-9])", ".", line) if ";" in header else line)
    if not found:
        return None
    kind, name = line[: found.start()].strip(" \t,;|"), line[found.end() :].strip(" \t,;|")
    share, so_far = (float(found[each].rstrip("%")) for each in ("share", "so_far"))
    return _Row(kind, float(found["average"]), int(found["calls"]), name, share, so_far)


def _kernels(rows: Sequence[_Row]) -> Iterator[RecordedKernel]:
    """A kernel for each layer's work, in the order in which they ran."""
    order = _run_order(rows)
    unplaced = {index: rows[index].calls - count for index, count in Counter(order).items()}
    for _, group in itertools.groupby(order, lambda index: _gpu_node(rows[index]) or object()):
        index, *others = group
        row, calls = rows[index], 1 + unplaced.pop(index, 0)
        parts = [row, *(rows[each] for each in others)]
        time = row.average_ms * calls + sum(each.average_ms for each in parts[1:])
        if not row.inside_delegate:
            yield _operator_kernel(row, Timing(time, time, 0.0), calls)
            continue
        label = " + ".join(each.label for each in parts)
        for operator in delegate_operators(label):
            yield RecordedKernel(label, operator, Timing(time, time, 0.0), calls=calls, row=index)
            time = 0.0


def _run_order(rows: Sequence[_Row]) -> list[int]:
    """The rows by index, with a merged row wherever the numbers of a later partition skip it.

    Each partition numbers its kernels from 0, and LiteRT merges rows of one type and number.
    """
    order: list[int] = []
    spare: defaultdict[int, list[int]] = defaultdict(list)  # by number, a row for each further call
    expected = 0
    for index, row in enumerate(rows):
        if row.number is not None:
            skipped = range(expected if row.number >= expected else 0, min(row.number, len(rows)))
            order += [spare[number].pop(0) for number in skipped if spare[number]]
            spare[row.number] += [index] * min(row.calls - 1, len(rows))
        order.append(index)
        expected = 0 if row.number is None else row.number + 1
    return order


def _gpu_node(row: _Row) -> str | None:
    """The GPU delegate's number for an operator, which it may run as several kernels."""
    found = _GPU_NODE.match(row.label) if row.inside_delegate else None
    return found[1] if found else None


def delegate_operators(label: str) -> list[str]:
    """The products that a delegate's kernels compute, or else their first operator.

    XNNPACK writes "Convolution (NHWC, F32) DWConv", and the GPU "dw_conv2d->conv1x1 -> relu 4".
    """
    if label.endswith("DWConv"):
        return ["DWConv"]
    words = [re.split(r" \(| [0-9]", each.strip())[0] for each in re.split(r"->| \+ ", label)]
    return [word for word in words if kernel_families(word)[0] in PRODUCTS] or words[:1]


def _operator_kernel(row: _Row, timing: Timing, calls: int) -> RecordedKernel:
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
    lines = ((line, _STATISTICS.search(line)) for line in text.split("\n") if "count=" in line)
    stated = [(line, found) for line, found in lines if found and "Memory (" not in line]
    own = [found for line, found in stated if "Timings (" not in line]  # the warm-up comes first
    # Without a mean, the table's is of one run or, in LiteRT 2, the sum over all.
    tables = [found for line, found in stated if "Timings (" in line and found["mean"]]
    if not own and (average := _MEAN.search(text)):
        mean = float(average["mean"]) / (1 if average["in_ms"] else 1e3)
        return Timing(mean, mean, 0.0)
    if not (found := own[-1] if own else next(iter(tables), None)):
        return Timing(steps_ms, steps_ms, 0.0)
    mean = float(found["mean"] or found["last"]) / 1e3
    least = float(found["least"] or found["last"]) / 1e3
    runs = int(found["count"]) if found["mean"] else 1
    return Timing(least, mean, _STD_TO_SPREAD * float(found["std"] or 0) / 1e3, runs)
