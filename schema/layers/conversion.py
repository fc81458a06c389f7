"""Changes of storage type. The new type is the one that the layer declares for its output."""

from collections.abc import Sequence
from dataclasses import dataclass

from atrous.schema.layers.operation import Elementwise, Infos, require
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import FLOAT32, INT8, Array, Quantization, TensorInfo


@dataclass(frozen=True)
class Conversion(Elementwise):
    """A layer that changes how numbers are stored."""

    abstract = True
    category = Category.CONVERSION
    scale_rule = ScaleRule.DECLARED

    def infer(self, x: TensorInfo) -> TensorInfo:
        return x.with_shape(x.shape)


@dataclass(frozen=True)
class Cast(Conversion):
    """Converts to the output's type. Floats become integers by dropping the fraction."""

    preset_type = FLOAT32, None

    def evaluate(self, x: Array) -> Array:
        return x


@dataclass(frozen=True)
class Quantize(Conversion):
    """Converts real or quantized values to the output's quantization."""

    preset_type = INT8, Quantization.per_tensor(1 / 16)
    ties_to_even: bool = False  # ONNX's rounding; the others round halves away from zero

    def check_types(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> None:
        require(outputs[0].quantization, "its output has no scale and zero point")

    def evaluate_stored(
        self, arrays: Sequence[Array | None], inputs: Infos, outputs: Sequence[TensorInfo]
    ) -> list[Array]:
        assert inputs[0]
        assert arrays[0] is not None
        return [outputs[0].from_real(inputs[0].to_real(arrays[0]), ties_to_even=self.ties_to_even)]


@dataclass(frozen=True)
class Dequantize(Conversion):
    """Converts quantized or float16 values to floats."""

    def infer(self, x: TensorInfo) -> TensorInfo:
        return TensorInfo(x.shape)

    def evaluate(self, x: Array) -> Array:
        return x
