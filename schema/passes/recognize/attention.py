"""Recognition of attention: ``softmax(Q Kᵀ) V``, with any scale, mask and reshapes between."""

from collections.abc import Iterator

from atrous.schema.ir.inference import Resolved
from atrous.schema.layers.dense import BatchMatMul, FullyConnected
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.operation import Elementwise
from atrous.schema.passes.patterns import Op, Pattern, Through, Value
from atrous.schema.passes.recognize.composite import Composite, Kind
from atrous.schema.passes.recognize.regions import Regions


def _mixes_nothing(resolved: Resolved) -> bool:
    return isinstance(resolved.op, Elementwise) or resolved.op.moves_data


def _product(left: Pattern, right: Pattern) -> Pattern:
    # TFLite's converter writes a product of two matrices as a dense layer.
    return Op(BatchMatMul, left, right) | Op(FullyConnected, left, right)


def find_attention(regions: Regions) -> Iterator[Composite]:
    """The two matrix products of each attention, and the layers on the way between them."""
    network = regions.network
    if not any(isinstance(layer.op, Softmax) for layer in network.order):
        return
    query = Value()  # it may be learnt
    key, value = (Value(lambda _, port: port.layer not in regions.constant_layers) for _ in "kv")
    scores = Through(_mixes_nothing, _product(query, key))
    weights = Through(_mixes_nothing, Op(Softmax, scores))
    attention = _product(weights, value) | _product(value, weights)
    for layer in network.order:
        is_product = isinstance(layer.op, BatchMatMul | FullyConnected)
        if is_product and (match := attention.match(network, layer.port())):
            layers = tuple(each.id for each in reversed(match.layers))
            yield Composite(Kind.ATTENTION, layers, tuple(map(match.port, (query, key, value))))
