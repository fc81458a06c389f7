"""The ``litert`` backend. Its Python interface times no operators, so there is only a total."""

from collections.abc import Sequence

import numpy as np

from atrous.engine.backends.runtimes.exported import ExportedProgram
from atrous.engine.backends.runtimes.sessions import LiteRtSession
from atrous.engine.program import Options, Program
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


class LiteRtProgram(ExportedProgram):
    """A network in LiteRT, with its default delegate if that accepts the file."""

    runtime = LiteRtSession
    steps = ()

    def __init__(self, network: Network, options: Options) -> None:
        super().__init__(network, options)
        with self.explaining():
            try:
                self._session = self._load(fallback=False)
            except RuntimeError:  # XNNPACK is stricter than LiteRT's own kernels
                self._session = self._load(fallback=True)
                self.device += f", {self.runtime.fallback}"

    def _load(self, *, fallback: bool) -> LiteRtSession:
        session = LiteRtSession(self.path, fallback=fallback, threads=self.threads)
        session.allocate([binding.shape or () for binding in self.network.inputs])
        return session

    def invoke(self, inputs: Sequence[Array]) -> Sequence[Array]:
        return self._session.run(inputs)

    def step_seconds(self) -> Array:
        return np.zeros(0)


def build(network: Network, options: Options) -> Program:
    return LiteRtProgram(network, options)


method, devices = LiteRtProgram.method, LiteRtProgram.devices
