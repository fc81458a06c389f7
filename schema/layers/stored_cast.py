"""Arm NN's Cast, where it differs from ours: on quantized tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

from atrous.schema.layers.conversion import Conversion
from atrous.schema.layers.operation import Infos
from atrous.schema.tensors import FLOAT32, Array, Quantization, TensorInfo


@dataclass(frozen=True)
class StoredCast(Conversion):
    """Converts the stored numbers to the output's type, whatever their scales and zero points."""

    in_palette = False

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        [x], [output] = arrays, outputs
        assert x is not None
        if output.quantization:
            return [Quantization.per_tensor(1).quantize(x.astype(FLOAT32), output.dtype)]
        return [x.astype(output.dtype)]
