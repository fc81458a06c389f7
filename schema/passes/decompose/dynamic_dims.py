"""Open sizes, for formats that store a number for each."""

from atrous.schema.errors import ModelError
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Symbol, format_shape


def open_batches(network: Network, target: str) -> list[str]:
    """The names of the open sizes, which must all be batches: no other has an obvious value."""
    names: dict[str, None] = {}
    for binding in network.inputs:
        shape = binding.shape or ()
        if any(isinstance(size, Symbol) for size in shape[1:]):
            raise ModelError(
                f"{network.label(binding.layer)} has the open shape {format_shape(shape)}, but "
                f"{target} needs numbers: set the input's shape, as with --input-shape"
            )
        names.update((size.name, None) for size in shape if isinstance(size, Symbol))
    return list(names)
