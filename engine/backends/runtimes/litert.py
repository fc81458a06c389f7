"""The ``litert`` backend. Its Python interface times no operators, so there is only a total."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.program import Options, Program
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class LiteRtProgram(ExportedProgram):
    runtime, suffix = "LiteRT", ".tflite"
    module, package = "ai_edge_litert.interpreter", "ai-edge-litert"
    steps = ()

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        kernels = self.library.OpResolverType
        with self.explaining():
            try:
                self._interpreter = self._load(kernels.AUTO)
            except RuntimeError:  # XNNPACK is stricter than LiteRT's own kernels
                self._interpreter = self._load(kernels.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
                self.device += ", without XNNPACK"
        details = self._interpreter.get_input_details()
        self._inputs = [(each["index"], tuple(each["shape"])) for each in details]
        self._outputs = [each["index"] for each in self._interpreter.get_output_details()]

    def _load(self, kernels: Any) -> Any:
        interpreter = self.library.Interpreter(
            model_content=self.path.read_bytes(),
            num_threads=self.threads,
            experimental_op_resolver_type=kernels,
        )
        for detail, binding in zip(
            interpreter.get_input_details(), self.network.inputs, strict=True
        ):
            if binding.shape and tuple(detail["shape"]) != binding.shape:
                interpreter.resize_tensor_input(detail["index"], list(map(int, binding.shape)))
        interpreter.allocate_tensors()
        return interpreter

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        self._interpreter.reset_all_variables()  # every run starts afresh, as on other backends
        for (index, shape), array in zip(self._inputs, inputs, strict=True):
            self._interpreter.set_tensor(index, array.reshape(shape))
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]

    def step_seconds(self) -> Array:
        return np.zeros(0)


def build(network: Network, options: Options) -> Program:
    return LiteRtProgram(network, options)


method, devices = LiteRtProgram.method, LiteRtProgram.devices
