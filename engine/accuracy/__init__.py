"""Accuracy: how well a network answers, and how far the values of two networks differ."""

from atrous.engine.accuracy.agreement import Agreement, measure_agreement
from atrous.engine.accuracy.change import AccuracyChange, compare_accuracy
from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import Drift, LayerDrift, measure_drift, worst
from atrous.engine.accuracy.evaluation import Evaluation, evaluate
from atrous.engine.accuracy.folders import input_files
from atrous.engine.accuracy.input_adaptation import inputs_for_both, with_inputs_like
from atrous.engine.accuracy.labels import read_labels
from atrous.engine.accuracy.postprocess import TASKS
from atrous.engine.accuracy.rewrite_check import RewriteCheck, check_rewrite
from atrous.engine.accuracy.samples import Sample, Samples
from atrous.engine.accuracy.scorer import Scorer, better_normalization

__all__ = [
    "TASKS",
    "AccuracyChange",
    "Agreement",
    "Deviation",
    "Drift",
    "Evaluation",
    "LayerDrift",
    "RewriteCheck",
    "Sample",
    "Samples",
    "Scorer",
    "better_normalization",
    "check_rewrite",
    "compare_accuracy",
    "evaluate",
    "input_files",
    "inputs_for_both",
    "measure_agreement",
    "measure_drift",
    "read_labels",
    "with_inputs_like",
    "worst",
]
