"""The file that a network was opened from, whose faults are not those of the export."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from atrous.engine.accuracy.reference_run import ReferenceRun
from atrous.engine.export.samples import Sample, random_run
from atrous.schema.errors import ModelError
from atrous.schema.formats import load, signature_in
from atrous.schema.ir.graph import Layer
from atrous.schema.ir.network import Network
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.control import ControlFlow
from atrous.schema.layers.variables import Stateful


class Original:
    """A network's source file as it is on disk now. It is read only if a check needs it."""

    def __init__(self, edited: Network) -> None:
        self._edited = edited
        self.path: Path | None = edited.source.path if edited.source else None

    @cached_property
    def network(self) -> Network | None:
        """None if there is no such file, or it cannot be read any more."""
        with suppress(ModelError, OSError):
            if self.path and self.path.is_file():
                return load(self.path, signature_in(self.path, self._edited))
        return None

    @cached_property
    def is_unedited(self) -> bool:
        """Whether the exported network has this file's layers, weights and connections."""
        ours, theirs = self._edited, self.network
        if theirs is None or len(ours.layers) != len(theirs.layers):
            return False
        pairs = list(zip(ours.layers.values(), theirs.layers.values(), strict=True))
        ids = {our.id: their.id for our, their in pairs}
        return all(
            [port and (ids[port.layer], port.output) for port in our.inputs] == list(their.inputs)
            and our.outputs == their.outputs
            and _same_operation(our, their)
            for our, their in pairs
        )

    def runs(self, samples: Sequence[Sample], waiting: Callable[[], None]) -> list[ReferenceRun]:
        """A run for each sample: on the same input if the file takes it, else on a random one."""
        assert self.network
        runs = []
        for sample in samples:
            try:
                runs.append(ReferenceRun(self.network, sample.run.inputs, waiting))
            except ModelError:
                runs.append(random_run(self.network, waiting))
        return runs


def _same_operation(ours: Layer, theirs: Layer) -> bool:
    if isinstance(ours.op, Constant) and isinstance(theirs.op, Constant):
        return np.array_equal(ours.op.value, theirs.op.value, equal_nan=True)
    if isinstance(ours.op, Opaque) and isinstance(theirs.op, Opaque):  # no edit changes these
        return ours.op.kind == theirs.op.kind
    if isinstance(ours.op, ControlFlow | Stateful):  # nor these
        return ours.op.type_name == theirs.op.type_name
    return ours.op == theirs.op
