"""What the tests of edits share."""

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema.selection import find_layer
from support.compare import assert_outputs_close


def run(network, inputs=None):
    return Session(network, "reference").run(sample_inputs(network) if inputs is None else inputs)


def assert_same_results(before, after, **tolerances):
    assert_outputs_close(run(after), run(before), **tolerances)


def types(network):
    return [layer.op.type_name for layer in network.listed]


def id_of(network, name):
    return find_layer(network, name).id


def op_of(network, name):
    return find_layer(network, name).op


def shape_of(network, name):
    return network.info(find_layer(network, name).port()).shape
