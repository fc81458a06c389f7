"""Making a network smaller and faster without training, from a folder of samples."""

from atrous.engine.compress.mixed_precision import AccuracyLimit
from atrous.engine.compress.pruning.pruner import Pruned, Pruner, prune
from atrous.engine.compress.quantization import Quantized, quantize
from atrous.engine.compress.refitting import Refitted, refit
from atrous.schema.passes.quantize.precision import Precision

__all__ = [
    "AccuracyLimit",
    "Precision",
    "Pruned",
    "Pruner",
    "Quantized",
    "Refitted",
    "prune",
    "quantize",
    "refit",
]
