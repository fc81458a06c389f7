"""Running a network."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from atrous.engine.backends import DEFAULT_BACKEND, find_backend
from atrous.engine.branches import build_by_course
from atrous.engine.control import State, build_program
from atrous.engine.host import usable_cores
from atrous.engine.memory import live_bytes
from atrous.engine.program import Options, Program
from atrous.engine.run_time_sizes import build_in_parts
from atrous.schema import limits
from atrous.schema.errors import ModelError
from atrous.schema.ir.dynamic_dims import bind_to_shapes
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Binding, Network
from atrous.schema.ir.selection import find_layers
from atrous.schema.tensors import Array

MAX_THREADS = 256


class Session:
    """A network planned for a backend. Plan once, and run many times, from any thread.

    ``keep`` names tensors for ``tensor`` to return. ``methods`` forces layers, given by identity
    or as on the command line, to one of the methods that ``choose_method`` lists.
    """

    def __init__(
        self,
        network: Network,
        backend: str = DEFAULT_BACKEND,
        threads: int | None = None,
        *,
        device: str | None = None,
        keep: Iterable[Port] = (),
        methods: Mapping[LayerId, str] | Mapping[str, str] | None = None,
    ) -> None:
        if not find_backend(backend).runs:
            raise ModelError(f"{backend} only times networks, and cannot run one")
        self.backend = backend
        self.threads = min(usable_cores(), MAX_THREADS) if threads is None else threads
        if not 1 <= self.threads <= MAX_THREADS:
            raise ModelError(f"threads must be between 1 and {MAX_THREADS}, not {threads}")
        forced = {
            layer.id: method
            for key, method in (methods or {}).items()
            for layer in (find_layers(network, key) if isinstance(key, str) else [network[key]])
        }
        self._options = Options(self.threads, device, frozenset(keep), forced)
        self._lock = threading.Lock()
        self._state: State = {}
        self._plan(network)

    def run(self, inputs: Sequence[ArrayLike]) -> list[Array]:
        """Arrays in the order of ``network.inputs``, to arrays in that of ``network.outputs``."""
        with self._lock:
            # The usual case, tested quickly: a wake-word model's whole run takes microseconds.
            if type(inputs) is list and len(inputs) == len(self._forms):
                for position, shape, dtype in self._forms:
                    array = inputs[position]
                    if (
                        type(array) is not np.ndarray
                        or array.shape != shape
                        or array.dtype != dtype
                    ):
                        break
                else:
                    return self.program.run(inputs)
            arrays = stored_inputs(self.network, inputs, self._bindings)
            if (shapes := [array.shape for array in arrays]) != self._shapes:
                self._plan(bind_to_shapes(self.network, shapes))
            return self.program.run(arrays)

    def tensor(self, port: Port) -> Array:
        """The last run's value of a tensor named in ``keep``."""
        with self._lock:
            return self.program.tensor(port)

    def reset(self) -> None:
        """Give the variables their initial values again. Until then, runs carry them on."""
        with self._lock:
            self._state.clear()

    def cancel(self) -> None:
        """From another thread: make the run under way raise Cancelled."""
        self.program.cancel()

    def _plan(self, network: Network) -> None:
        require_runnable(network)
        backend = find_backend(self.backend)
        build = backend.load().build
        build = build if backend.exports else partial(build_in_parts, build)
        inline = not backend.exports
        plan = partial(
            build_program, build, options=self._options, state=self._state, inline=inline
        )
        self.program: Program = build_by_course(plan, network) if inline else plan(network)
        self.network = network  # with the dynamic dimensions of the last run
        self._bindings = network.inputs
        self._shapes = [binding.shape for binding in self._bindings]
        self._forms = [(at, each.shape, each.dtype) for at, each in enumerate(self._bindings)]


def stored_inputs(
    network: Network, inputs: Sequence[ArrayLike], bindings: Sequence[Binding]
) -> list[Array]:
    """A caller's inputs as arrays of the bindings' types; ModelError if that would change them."""
    if isinstance(inputs, np.ndarray | Mapping):
        raise ModelError("the inputs must be a list of arrays, as in run([image])")
    if len(inputs) != len(bindings):
        raise ModelError(f"the network takes {len(bindings)} inputs, not {len(inputs)}")
    return [_as_stored(network, *each) for each in zip(inputs, bindings, strict=True)]


def _as_stored(network: Network, value: ArrayLike, binding: Binding) -> Array:
    array = np.asarray(value)
    wanted = binding.dtype
    assert wanted is not None
    if array.dtype == wanted:
        return array
    if array.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            stored = array.astype(wanted)
        if array.dtype.kind == wanted.kind == "f" or (
            array.dtype.kind != "f" and wanted.kind != "f" and (stored == array).all()
        ):
            return stored
    raise network.error(binding.layer, f"it takes {wanted.name} values, not {array.dtype.name}")


def require_runnable(network: Network) -> None:
    """Raise ModelError, naming the layer, unless every layer can run, and within memory."""
    network.require_valid()
    for problem in network.analysis.problems:
        if not problem.runs:
            raise network.error(problem.layer, problem.message)
    require_memory(network)


def require_memory(network: Network) -> None:
    """Raise ModelError, naming the layer, if a run would hold more tensors than the limit."""
    layer, peak = max(live_bytes(network).items(), key=lambda each: each[1], default=(None, 0))
    if layer is not None and peak > limits.MAX_RUN_BYTES:
        raise network.error(
            layer,
            f"the run would hold {peak / 2**30:,.0f} GiB of tensors here, "
            f"and the limit is {limits.MAX_RUN_BYTES // 2**30} GiB",
        )
