"""What the window runs networks on."""

from dataclasses import dataclass
from pathlib import Path

from atrous.engine.accuracy.input_adaptation import adapt_inputs, inputs_for_both
from atrous.engine.inputs import Assume, is_picture, picture_input, read_inputs, sample_inputs
from atrous.engine.preprocessing import Preprocessing
from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array


@dataclass(frozen=True)
class Feed:
    """A picture, a file of arrays or, with no path, seeded random values."""

    path: Path | None = None
    preprocessing: Preprocessing | None = None  # by default, the network's own
    chosen_for: Network | None = None  # arrays fit this one, and are adapted to its edits

    @property
    def name(self) -> str:
        return self.path.name if self.path else "random values"

    def arrays_for(self, network: Network, assume: Assume = lambda guess: None) -> list[Array]:
        if self.path is None:
            return sample_inputs(network)
        if is_picture(self.path):
            preprocessing = self.preprocessing or Preprocessing.of(network)
            return [picture_input(network, self.path, preprocessing, assume)]
        if self.chosen_for is None:
            return read_inputs(network, self.path)
        return adapt_inputs(read_inputs(self.chosen_for, self.path), self.chosen_for, network)

    def arrays_for_both(self, before: Network, after: Network) -> tuple[list[Array], list[Array]]:
        if self.path is None:
            return inputs_for_both(before, after)
        return self.arrays_for(before), self.arrays_for(after)

    def arrays_or_random(self, network: Network) -> list[Array]:
        """For timing, where values hardly matter, and an edit may have outgrown the file."""
        try:
            return self.arrays_for(network)
        except ModelError:
            return sample_inputs(network)
