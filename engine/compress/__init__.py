"""Making a network smaller and faster without training, from a folder of samples."""

from atrous.engine.compress.mixed_precision import AccuracyLimit
from atrous.engine.compress.quantization import Quantized, quantize
from atrous.schema.passes.quantize.precision import Precision

__all__ = ["AccuracyLimit", "Precision", "Quantized", "quantize"]
