"""How far a compressed network's results lie from the float network's."""

import math
from collections.abc import Iterator

import numpy as np

from atrous.engine.accuracy.samples import Samples
from atrous.engine.accuracy.tensors import output_ports, tensor_info
from atrous.engine.compress.statistics import spread, telling_values
from atrous.engine.program import Progress
from atrous.engine.session import Session
from atrous.schema.ir.graph import Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import constant_layers, downstream
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.traits import Category
from atrous.schema.passes.quantize.precision import head_layers, real_inputs
from atrous.schema.tensors import FLOAT32, Array

_MOST_ELEMENTS = 2**18  # that are compared, of one tensor and sample


class Fidelity:
    """A float network's results on some samples, to hold networks with the same layers against.

    They are taken before the final softmax or selection, where a few samples say much more than
    the outputs would, and for boxes and scores apart.
    """

    def __init__(self, network: Network, samples: Samples, progress: Progress) -> None:
        self._network, self._samples, self._progress = network, samples, progress
        self._ports = _probes(network)
        self._exact = list(self._results(network, "Running the float model"))
        self._signal = np.sum([list(map(_energy, each)) for each in self._exact], 0)

    def noise(self, network: Network, doing: str) -> float:
        """The energy of the network's error over that of the results, averaged over the results."""
        errors = [
            [_energy(new - old) for old, new in zip(*pair, strict=True)]
            for pair in zip(self._exact, self._results(network, doing), strict=True)
        ]
        shares = np.sum(errors, 0) / np.maximum(self._signal, 1e-30)
        return float(np.nan_to_num(shares.mean(), nan=math.inf)) if self._ports else 0.0

    def require_comparable(self, network: Network) -> None:
        """Raise ModelError unless a network has the layers whose results are compared."""
        for port in self._ports:
            old, new = self._network.info(port), network.info(port)
            if not (old and new and old.shape == new.shape):
                now = "have another shape" if new else "are gone"
                reason = f"its results {now}, so nothing shows whether new weights are better"
                raise self._network.error(port.layer, reason)

    def _results(self, network: Network, doing: str) -> Iterator[list[Array]]:
        session = Session(network, threads=1, keep=self._ports)
        for sample in self._samples.stream(network, self._progress, doing):
            session.run(sample.inputs)
            yield [self._some(network, port, session.tensor(port)) for port in self._ports]

    def _some(self, network: Network, port: Port, stored: Array) -> Array:
        real = telling_values(self._network, port, tensor_info(network, port).to_real(stored))
        return spread(real, _MOST_ELEMENTS).copy()


def decibels(noise: float) -> float:
    """The ratio of signal to noise, for this share of noise."""
    return -10 * math.log10(noise) if noise > 0 else math.inf


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _probes(network: Network) -> list[Port]:
    """The last float tensors that change smoothly with the weights, and hold one kind of number."""
    head, constant = head_layers(network), constant_layers(network)
    selecting = (
        layer.id
        for layer in network.order
        if layer.id in head
        and layer.op.category is not Category.SHAPE
        and (layer.op.index_outputs or layer.op.category is Category.DETECTION)
    )
    abrupt = downstream(network, selecting)
    wanted, found = set(output_ports(network)), []
    for layer in reversed(network.order):
        for port in [port for port in layer.ports if port in wanted and layer.id not in constant]:
            info, sources = tensor_info(network, port), real_inputs(network, layer).values()
            moves_all = info.size == sum(tensor_info(network, each).size for each in sources)
            passes_on = (layer.op.moves_data and moves_all) or isinstance(layer.op, Softmax)
            if layer.id in abrupt or info.dtype != FLOAT32 or passes_on:
                wanted.update(filter(None, layer.inputs))
            else:
                found.append(port)
    return found
