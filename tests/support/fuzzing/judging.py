"""What becomes of a case on its way to each target."""

import re
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx

from atrous.engine import Session
from atrous.schema import load, save
from atrous.schema.edits.recipes import parse_recipe, replay
from atrous.schema.errors import ModelError
from atrous.schema.layers.boundary import Opaque
from support.fuzzing.graph import run_session, session_of
from support.shared import run_in_armnn
from support.tflite_models import run_in_litert

RIGHT, REFUSED, UNJUDGED, FAILED = "right", "refused", "unjudged", "FAILED"
TOLERANCE = 1e-5  # of an output's largest value; beyond it, the case's rounding is measured
MARGIN = 2  # on the measured rounding, which is the largest of only a few trials
# Every name in a case has one of these in it, also after a quantizer or Atrous has added to it.
NAME = re.compile(r"[^\s'(]*(?:node|value|input|constant)\d+[^\s':,)]*")


@dataclass(frozen=True)
class Outcome:
    verdict: str
    reason: str = ""  # the same for like outcomes
    detail: str = ""


class VerdictError(Exception):
    """Ends a case early."""

    def __init__(self, verdict, message, detail=""):
        reason = re.sub(r"(?<![a-zA-Z\d])-?\d+(\.\d+)?(e-?\d+)?", "N", NAME.sub("_", message))
        reason = re.sub(r"layer '_' \((\w+), @N\)", r"\1", reason)
        reason = re.sub(r"N(\s*[×,x]\s*N)+", "N", " ".join(reason.split()))
        self.outcome = Outcome(verdict, reason[:240], f"{message}\n{detail}".strip())


def judge(case, target, folder):
    """The outcome of one case for one of TARGETS. The files on the way are left in `folder`."""
    onnx.save(case.model, original := folder / "original.onnx")
    try:
        network = load(original)
        network.require_valid()
        TARGETS[target](case, network, folder)
    except VerdictError as error:
        return error.outcome
    except Exception as error:
        message = f"{type(error).__name__}: {error}".replace(f"{folder}/", "")
        trace = "".join(traceback.format_tb(error.__traceback__, -3))
        return VerdictError(FAILED, message, trace * ("atrous" in trace)).outcome
    return Outcome(RIGHT)


def compare(case, feed, actual, who, *, narrowed=False):
    """Raise VerdictError unless these are the outputs for a feed.

    If `narrowed`, they have passed through a format without scalars or 64-bit integers.
    """
    who += " at another size" * (feed > 0)
    if len(actual) != len(case.truths[feed]):
        raise VerdictError(FAILED, f"{who} gives {len(actual)} outputs")
    for index, (got, wanted) in enumerate(zip(actual, case.truths[feed], strict=True)):
        name = case.model.graph.output[index].name
        if narrowed and (got.shape, wanted.shape) == ((1,), ()):
            got = got.reshape(())
        if narrowed and (got.dtype, wanted.dtype) == (np.int32, np.int64):
            got = got.astype(np.int64)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            detail = f"{name} is {got.shape} {got.dtype}, not {wanted.shape} {wanted.dtype}"
            raise VerdictError(FAILED, f"{who} gives a wrong shape or type", detail)
        errors = np.abs(got.astype(float) - wanted)
        largest = float(np.abs(wanted.astype(float)).max(initial=0))
        if (errors <= TOLERANCE * largest).all():
            continue
        spread = case.spreads[feed][index]
        usual = np.median(spread) if wanted.dtype.kind == "f" else 0
        allowed = TOLERANCE * largest + MARGIN * np.maximum(spread, usual)
        if (wrong := ~(errors <= allowed)).any():
            at = np.unravel_index(np.argmax(np.nan_to_num(errors - allowed, nan=np.inf)), got.shape)
            detail = (
                f"{wrong.sum()} of {wrong.size} in {name}; at {list(map(int, at))}, {got[at]:.6g} "
                f"for {wanted[at]:.6g} ± {allowed[at]:.2g}, of at most {largest:.3g}"
            )
            raise VerdictError(FAILED, f"{who} gives wrong values", detail)
        if np.median(allowed) > largest / 2:
            raise VerdictError(UNJUDGED, "rounding alone can change an output beyond recognition")


@contextmanager
def _may_refuse(folder):
    try:
        yield
    except ModelError as error:
        message = re.sub(rf"{re.escape(str(folder))}\S*: ", "", str(error))
        if error.layer or NAME.search(message):
            raise VerdictError(REFUSED, message) from error
        raise VerdictError(FAILED, f"a refusal names no layer: {message}") from error


def _in_atrous(backend, case, network, folder):
    with _may_refuse(folder):
        session = Session(network, backend, threads=1)
    for feed, inputs in enumerate(case.feeds):
        compare(case, feed, session.run(inputs), backend)


def _in_runtime(case, network, folder, *, to, release=None, through=None, edit=None):
    """Convert, and judge the file both in its runtime and as Atrous reads it back."""
    narrowed, feeds, notes = "armnn" in (to, through), list(enumerate(case.feeds)), []
    with _may_refuse(folder):
        if narrowed and len(feeds) > 1:  # Arm NN has no dynamic dimensions
            feeds = feeds[-1:]
            shape = ",".join(map(str, feeds[0][1][0].shape))
            edit = f"input-shape input0={shape}"
        if edit:
            network = replay(network, parse_recipe(f"atrous recipe 1\n{edit}\n"))
    for suffix in filter(None, (through, to)):
        with _may_refuse(folder):
            notes += save(network, path := folder / f"converted.{suffix}", release)
        source, network = network, load(path)
    for feed, inputs in feeds:
        fed = _as_taken(inputs, network)
        if fed is None:
            if feed == feeds[0][0] or not any("fixed" in note for note in notes):
                raise VerdictError(FAILED, "the file does not take the inputs, and no note says so")
            continue
        if to == "armnn":
            actual = run_in_armnn(path, release, source, fed)
            compare(case, feed, actual, f"Arm NN {release}", narrowed=True)
        elif to == "tflite":
            compare(case, feed, run_in_litert(path, fed), "LiteRT")
        else:
            _in_onnxruntime(case, feed, path, fed, narrowed)
        if any(isinstance(layer.op, Opaque) for layer in source.order):
            continue
        read_back = Session(network, "reference").run(fed)
        if to == "armnn":  # which knows outputs by id, and may list them in another order
            ids = [each.binding_id for each in network.outputs]
            read_back = [read_back[ids.index(each.binding_id)] for each in source.outputs]
        compare(case, feed, read_back, f"the .{to} read back", narrowed=narrowed)


def _in_onnxruntime(case, feed, path, inputs, narrowed):
    def check(model, fed):
        actual = run_session(session_of(model, default=True), fed)
        compare(case, feed, actual, "ONNX Runtime", narrowed=narrowed)

    try:
        check(path, inputs)
    except Exception:
        try:
            check(case.model, case.feeds[feed])
        except Exception as error:
            raise VerdictError(UNJUDGED, "a default session fails on the original too") from error
        raise


def _as_taken(inputs, network):
    """The inputs in the file's types, or None if it has fixed other sizes."""
    fed = []
    for array, binding in zip(inputs, network.inputs, strict=True):
        array = array.reshape(1) if (array.shape, binding.shape) == ((), (1,)) else array
        sizes = zip(binding.shape, array.shape, strict=True)
        if any(type(size) is int and size != given for size, given in sizes):
            return None
        fed.append(array.astype(np.int32) if binding.dtype == np.int32 else array)
    return fed


TARGETS = {
    "reference": partial(_in_atrous, "reference"),
    "cpu": partial(_in_atrous, "cpu"),
    "onnx": partial(_in_runtime, to="onnx"),
    "fold": partial(_in_runtime, to="onnx", edit="fold"),
    "layout": partial(_in_runtime, to="onnx", edit="layout NHWC"),
    "tflite": partial(_in_runtime, to="tflite"),
    "tflite-onnx": partial(_in_runtime, to="onnx", through="tflite"),
    "armnn-onnx": partial(_in_runtime, to="onnx", through="armnn"),
    "armnn-23.08": partial(_in_runtime, to="armnn", release="23.08"),
    "armnn-20.08": partial(_in_runtime, to="armnn", release="20.08"),
}
NEED_ARMNN = ("armnn-23.08", "armnn-20.08")
