"""Accuracy: the values that a network computes, and how far two sets of them differ."""

from atrous.engine.accuracy.agreement import Agreement, measure_agreement
from atrous.engine.accuracy.deviation import Deviation
from atrous.engine.accuracy.drift import Drift, LayerDrift, measure_drift, worst
from atrous.engine.accuracy.input_adaptation import inputs_for_both, with_inputs_like
from atrous.engine.accuracy.rewrite_check import RewriteCheck, check_rewrite
from atrous.engine.accuracy.samples import Sample, Samples, input_files

__all__ = [
    "Agreement",
    "Deviation",
    "Drift",
    "LayerDrift",
    "RewriteCheck",
    "Sample",
    "Samples",
    "check_rewrite",
    "input_files",
    "inputs_for_both",
    "measure_agreement",
    "measure_drift",
    "with_inputs_like",
    "worst",
]
