"""Variables: tensors that keep their values from one run of a session to the next.

Evaluated alone, these layers give the results of a first run. The engine carries the state on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from atrous.schema.layers.axes import AxisMap
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.operation import Infos, Operation, Shapes, Slot, require
from atrous.schema.layers.parameters import Hidden
from atrous.schema.layers.traits import Category, ScaleRule
from atrous.schema.tensors import Array, Quantization, TensorInfo


@dataclass(frozen=True)
class Stateful(Operation):
    """A layer that deals with the state which lasts between runs."""

    abstract = True
    in_palette = False
    foldable = False
    permutable = False
    category = Category.CONTROL
    scale_rule = ScaleRule.DECLARED

    def axis_maps(self, inputs: Shapes, outputs: Shapes) -> list[AxisMap]:
        return []


@dataclass(frozen=True)
class Variable(Stateful):
    """A tensor that keeps its values between runs. The layers that read and assign it take this."""

    slots = ()
    key: Annotated[str, Hidden] = ""  # the layers that have one key are one variable
    initial: Annotated[Constant, Hidden] = field(default_factory=Constant)
    quantization: Annotated[Quantization | None, Hidden] = None

    def infer(self) -> TensorInfo:
        return TensorInfo(self.initial.value.shape, self.initial.value.dtype, self.quantization)

    def evaluate_stored(self, *_: object) -> list[Array]:
        return [self.initial.value]


@dataclass(frozen=True)
class ReadVariable(Stateful):
    """A variable's values: those that this run has ``assigned``, or else those of the last run."""

    slots = (Slot("variable"), Slot("assigned", optional=True))

    def evaluate_stored(self, arrays: Sequence[Array | None], *_: object) -> list[Array]:
        return [np.asarray(arrays[0] if arrays[1] is None else arrays[1])]


@dataclass(frozen=True)
class AssignVariable(Stateful):
    """Gives a variable new values, which the next run starts from."""

    slots = (Slot("variable"), Slot("value"))

    def infer(self, variable: TensorInfo, value: TensorInfo) -> Sequence[TensorInfo]:
        alike = (variable.shape, variable.dtype) == (value.shape, value.dtype)
        require(alike, f"its variable is {variable}, but is given {value}")
        return ()

    def check_types(self, inputs: Infos, outputs: Sequence[TensorInfo]) -> None:
        scales = {info.quantization for info in inputs if info}
        require(len(scales) == 1, "its variable has another scale than the values it is given")

    def evaluate(self, variable: Array, value: Array) -> Sequence[Array]:
        return ()


@dataclass(frozen=True)
class CallOnce(Stateful):
    """Gives the variables their initial values, before the first run."""

    slots = ()

    def infer(self) -> Sequence[TensorInfo]:
        return ()

    def evaluate(self) -> Sequence[Array]:
        return ()
