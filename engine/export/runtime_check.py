"""Checking a written file in LiteRT or ONNX Runtime, as its user would run it."""

import re
import textwrap
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.accuracy.tolerance import Difference, Tolerance, beyond, largest
from atrous.engine.backends.runtimes.child_process import Failure, run_in_child
from atrous.engine.backends.runtimes.sessions import RUNTIMES
from atrous.engine.export.comparing import off_error, record_comparison, record_if_reordered
from atrous.engine.export.original import Original
from atrous.engine.export.report import Check, Findings
from atrous.engine.export.samples import Sample
from atrous.schema.errors import ModelError
from atrous.schema.formats import format_of, signature_in
from atrous.schema.tensors import Array

_MAX_MESSAGE = 500
Result = list[Array] | Failure


class RuntimeCheck:
    """The runs of a written file in its runtime.

    The default options come first. The fallback options and the original file are run only when
    something is amiss, to find out whether the export is to blame.
    """

    def __init__(
        self,
        staged: Path,
        samples: Sequence[Sample],
        original: Original,
        findings: Findings,
        waiting: Callable[[], None],
    ) -> None:
        self._staged, self._samples, self._original = staged, samples, original
        self._findings, self._waiting = findings, waiting
        self._runtime = RUNTIMES[format_of(staged)]
        self._title = self._runtime.title()
        self._network = samples[0].run.network
        self._run = partial(run_in_child, signature=signature_in(staged, self._network))
        self._tolerance = Tolerance(self._network, in_runtime=True)
        self._inputs = [sample.file_inputs for sample in samples]
        self._reported: set[Failure] = set()

    def check(self) -> None:
        """Add to the findings, or raise ModelError if the written file is at fault."""
        for index, result in enumerate(self._run(self._staged, self._inputs, self._waiting)):
            outputs = self._retry(index, result) if isinstance(result, Failure) else result
            if outputs is None:
                continue
            count = len(self._network.output_layers)
            if len(outputs) != count:
                raise ModelError(f"{self._title} gives {len(outputs)} outputs, not {count}")
            title = self._title + f" {self._runtime.fallback}" * isinstance(result, Failure)
            if self._samples[index].is_runnable:
                self._compare_with_network(index, outputs, title)
            else:
                self._compare_with_original(index, outputs, title)

    @cached_property
    def _fallback(self) -> list[Result]:
        return self._run(self._staged, self._inputs, self._waiting, fallback=True)

    @cached_property
    def _original_runs(self) -> list[tuple[ReferenceRun, Result]]:
        """For each sample, the original's input and result. Empty if it is of another format."""
        path = self._original.path
        if path and format_of(path) == format_of(self._staged) and self._original.network:
            with suppress(ModelError):
                runs = self._original.runs(self._samples, self._waiting)
                results = self._run(path, [each.inputs for each in runs], self._waiting)
                return list(zip(runs, results, strict=True))
        return []

    def _original_result(self, index: int) -> Result | None:
        return self._original_runs[index][1] if self._original_runs else None

    def _original_outputs(self, index: int) -> list[Array] | None:
        """What the original gives in the runtime, if it takes this very input."""
        result = self._original_result(index)
        if not isinstance(result, list) or len(result) != len(self._network.output_layers):
            return None
        ours, theirs = self._samples[index].run.inputs, self._original_runs[index][0].inputs
        same = len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
        return result if same else None

    def _retry(self, index: int, failure: Failure) -> list[Array] | None:
        """The outputs with the fallback options. None, if the export is not why there are none."""
        sample, retried = self._samples[index], self._fallback[index]
        verb = f"crashed (status {failure.status}) on" if failure.status else "refuses"
        refusal = f"{self._title} {verb} the written file" + f" at {sample.size}" * bool(index)
        cause = textwrap.shorten(failure.message, _MAX_MESSAGE, placeholder=" …")
        inherited = self._is_same_fault(failure, self._original_result(index))
        if failure in self._reported:
            return None if isinstance(retried, Failure) else retried
        if not isinstance(retried, Failure):
            too = ", as it does the original," * inherited
            self._findings.doubt(
                f"with its default options, {refusal}{too} and runs it only "
                f"{self._runtime.fallback}: {cause}"
            )
            self._reported.add(failure)
            return retried
        if index and not sample.is_runnable and self._original_outputs(index) is None:
            self._findings.skipped.append(
                f"{self._title} refuses another size, which an opaque layer may not take."
            )
        elif inherited:
            self._findings.doubt(f"{refusal}, as it does the original: {cause}")
            self._reported.add(failure)
        elif not sample.is_runnable and not self._network.analysis.problems:
            self._findings.doubt(f"{refusal} on a random input, which Atrous cannot run: {cause}")
        else:
            raise ModelError(f"{refusal}: {cause}")
        return None

    def _is_same_fault(self, failure: Failure, original: Result | None) -> bool:
        """Whether the runtime says nothing new about the written file, numbers and names apart."""
        if not isinstance(original, Failure) or failure.status != original.status:
            return False
        names = (
            text
            for layer in self._network.order
            for text in (layer.name, *(each.name for each in layer.outputs))
        )
        return _words(failure.message) <= _words(" ".join([original.message, *names]))

    def _compare_with_network(self, index: int, outputs: list[Array], title: str) -> None:
        sample, compare = self._samples[index], self._tolerance.compare
        expected = sample.run.results
        found = compare(expected, outputs)
        if beyond(found) and record_if_reordered(
            self._findings, title, sample, self._tolerance, outputs
        ):
            return
        noises = [compare(expected, sample.run.perturbed)] if beyond(found) else []
        if beyond(found, *noises) and isinstance(plain := self._fallback[index], list):
            noises.append(compare(plain, outputs))  # the runtime's own spread
            worst = largest(found)
            if not worst.is_slight and not beyond(compare(expected, plain), noises[0]):
                check = Check.of(title, self._network, worst, sample.size)
                self._findings.checks.append(check)
                self._findings.doubt(
                    f"with its default options, {check.place} differs by {worst}. "
                    f"It agrees only {self._runtime.fallback}."
                )
                return
        wrong = beyond(found, *noises)
        if not wrong:
            record_comparison(self._findings, title, sample, found)
            return
        worst = largest(wrong)
        check = Check.of(title, self._network, worst, sample.size)
        warn: Callable[[str], None] = self._findings.doubt
        if self._original_differs(index, worst):
            warning = f"{check.place} and Atrous differ by {worst}, as they do on the original."
            if (before := self._original_outputs(index)) and not beyond(compare(before, outputs)):
                warning += " There, the two files agree."
                warn = self._findings.warnings.append
        elif self._tolerance.in_steps and np.isfinite(worst.excess):
            warning = f"{check.place} differs by {worst}, more than rounding usually explains."
        else:
            raise off_error(check, worst)
        self._findings.checks.append(check)
        warn(warning)

    def _original_differs(self, index: int, worst: Difference) -> bool:
        """Whether the runtime and Atrous disagree about as much on the original file."""
        result = self._original_result(index)
        if not isinstance(result, list):
            return False
        run = self._original_runs[index][0]
        with suppress(ModelError):
            theirs = largest(Tolerance(run.network, in_runtime=True).compare(run.results, result))
            # An edit changes how large the disagreement comes out, but not by orders of magnitude.
            return theirs.excess > 1 and 10 * theirs.excess >= worst.excess
        return False

    def _compare_with_original(self, index: int, outputs: list[Array], title: str) -> None:
        """For a network that Atrous cannot run, only the original says what is right."""
        sample, expected = self._samples[index], self._original_outputs(index)
        found = self._tolerance.compare(expected, outputs) if expected else []
        if found and not beyond(found) and any(np.isfinite(each).any() for each in outputs):
            remark = "against the original file"
            check = Check.of(title, self._network, largest(found), sample.size, remark)
            self._findings.checks.append(check)
            return
        if beyond(found) and self._original.is_unedited:
            # Random layers, and kernels that vary, differ between two runs of one file too.
            again = self._fallback[index]
            noises = [self._tolerance.compare(again, outputs)] if isinstance(again, list) else []
            if wrong := beyond(found, *noises):
                worst = largest(wrong)
                raise off_error(Check.of(title, self._network, worst, sample.size), worst)
        unlike = "its outputs are not the original's" if beyond(found) else "nothing to compare"
        self._findings.skipped.append(f"It loads and runs in {title}; {unlike}.")


def _words(message: str) -> set[str]:
    return set(re.findall("[A-Za-z]+", message))
