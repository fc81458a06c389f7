"""The edits that take a network between floats and integers."""

from dataclasses import dataclass

from atrous.schema.edits.command import Command, Group, Names
from atrous.schema.edits.data_command import DataCommand, Location
from atrous.schema.errors import ModelError
from atrous.schema.ir.lineage import inherit
from atrous.schema.ir.network import Network
from atrous.schema.passes.quantize.dequantize import dequantize
from atrous.schema.passes.quantize.precision import Precision


@dataclass(frozen=True)
class QuantizeNetwork(
    DataCommand, verb="quantize", usage="|".join(Precision), group=Group.COMPRESSION
):
    """Quantize the network, or calibrate a quantized one again.

    The fields are the arguments of ``atrous.engine.compress.quantize`` and its ``AccuracyLimit``.
    """

    solver = "atrous.engine.compress.edits:solve_quantization"

    precision: str
    keep_float: Names = ()
    keep_16_bit: Names = ()
    max_drop: float | None = None
    data: Location = ""
    labels: Location = ""
    promote: str = "float"  # or "int16": what the limit makes of sensitive layers

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "precision", Precision.parse(self.precision).value)
        if self.promote not in ("float", "int16"):
            raise ModelError(f"promote takes float or int16, not '{self.promote}'")
        if self.max_drop is None and (self.data or self.labels or self.promote != "float"):
            raise ModelError("data, labels and promote serve an accuracy limit: give max-drop too")

    @property
    def label(self) -> str:
        if Precision(self.precision).activations is not None:
            return f"Quantize to {self.precision}"
        return f"Store the weights as {'int8' if self.precision == 'weights' else self.precision}"


@dataclass(frozen=True)
class DequantizeNetwork(Command, verb="dequantize", usage="", group=Group.COMPRESSION):
    """Take a quantized or float16 network back to float32."""

    needs_sound = True

    @property
    def label(self) -> str:
        return "Dequantize"

    def apply(self, network: Network) -> Network:
        return inherit(network, dequantize(network))
