"""Residual sums, and removing their branches."""

from typing import NamedTuple

from atrous.schema.ir.builder import Builder
from atrous.schema.ir.graph import LayerId, Port
from atrous.schema.ir.network import Network
from atrous.schema.ir.queries import only_reader, stored_constant
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary

_LONGEST_BRANCH = 200  # layers


class Sum(NamedTuple):
    """An addition of two computed tensors of one shape, as seen from one of them."""

    layer: LayerId
    other: Port


def sum_after(network: Network, port: Port) -> Sum | None:
    """The sum that alone reads a tensor."""
    reader = only_reader(network, port)
    if reader is None or reader.op != ElementwiseBinary(Binary.ADD):
        return None
    other = reader.inputs[reader.inputs[0] == port]
    infos = network.info(port), network.info(other)
    if not (other and infos[0] and infos[1]) or stored_constant(network, other):
        return None
    return Sum(reader.id, other) if infos[0].shape == infos[1].shape else None


def branch_layers(network: Network, end: Port) -> set[LayerId]:
    """The layers of the residual branch that ends in this tensor; none, if it ends no branch.

    A branch starts at the tensor that it is added to, and nothing else reads its results.
    """
    added = sum_after(network, end)
    if added is None:
        return set()
    found, pending = set[LayerId](), [end]
    while pending:
        port = pending.pop()
        if port == added.other or port.layer in found or stored_constant(network, port):
            continue
        if not network[port.layer].inputs or len(found) > _LONGEST_BRANCH:
            return set()
        found.add(port.layer)
        pending += filter(None, network[port.layer].inputs)
    ports = (port for each in found for port in network[each].ports)
    readers = {use.layer for port in ports for use in network.readers(port)}
    return found if readers <= found | {added.layer} else set()


def remove_branch(builder: Builder, end: Port) -> None:
    """x + branch(x) -> x, for the branch that ends in this tensor."""
    added = only_reader(builder, end)
    assert added
    builder.redirect(added.port(), added.inputs[added.inputs[0] == end])
    builder.prune([added.port()])
