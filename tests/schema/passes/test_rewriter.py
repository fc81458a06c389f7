"""The rewriter, the pattern matcher, the constant evaluator and legalization."""

import numpy as np
import pytest

from atrous.schema.errors import RefusalError
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.activation import Activation, Function
from atrous.schema.layers.convolution import Convolution2d
from atrous.schema.layers.elementwise import Binary, ElementwiseBinary
from atrous.schema.layers.normalization import Softmax
from atrous.schema.layers.shapes import Shape
from atrous.schema.passes.constants import ConstantEvaluator
from atrous.schema.passes.legalization import Legalization
from atrous.schema.passes.patterns import Op, Through, Value
from atrous.schema.passes.rewriter import Rewriter, rewrite, rule
from support.composites import network_of, silu
from support.editing import assert_same_results
from support.networks import SeededBuilder, small_classifier

X = Value()
SILU = X * Op(Activation(Function.SIGMOID), X)


def match(pattern, formula, **options):
    network = network_of(formula)
    return pattern.match(network, network.output_layers[0].inputs[0], **options)


def test_a_product_matches_in_either_order_and_a_part_is_one_tensor():
    assert len(match(SILU, silu).layers) == 2
    assert match(SILU, lambda x: x.activation("Sigmoid") * x)
    assert not match(SILU, lambda x: (x + 1) * x.activation("Sigmoid"))
    assert match(X / 2, lambda x: x / 2)
    assert not match(X / 2, lambda x: x / 3)


def test_a_match_is_open_if_others_read_its_inner_tensors():
    def leaking(x):
        return [x * (gate := x.activation("Sigmoid")), gate]

    assert match(SILU, leaking)
    assert not match(SILU, leaking, closed=True)


def test_through_passes_only_the_layers_that_it_is_told_to():
    pattern = Through(lambda each: isinstance(each.op, ElementwiseBinary), Op(Softmax, X))
    assert len(match(pattern, lambda x: x.then(Softmax()) * 2 + 1).layers) == 3
    assert not match(pattern, lambda x: x.then(Softmax()).unary("Exp") + 1)


@rule
def square_as_product(rewriter: Rewriter[Activation]):
    squares = rewriter.op.function is Function.SQUARE
    return rewriter.binary(Binary.MUL, rewriter.x, rewriter.x) if squares else None


def test_a_rule_sees_its_own_operator_alone_and_the_result_keeps_the_identity():
    network = network_of(lambda x: (x + 1).activation("Square"))
    rewritten = rewrite(network, square_as_product)
    assert rewritten[network.listed[-2].id].op == ElementwiseBinary(Binary.MUL)
    assert_same_results(network, rewritten)
    assert rewrite(rewritten, square_as_product) is rewritten


def test_the_builder_infers_again_after_a_change_upstream():
    network = small_classifier()
    builder, stem = Builder(network), find_layer(network, "stem")
    later = find_layer(network, "reduce").port()
    assert builder.info(later).shape == (1, 8, 8, 16)
    builder.update(stem.id, op=Convolution2d(padding=stem.op.padding))
    assert builder.info(later).shape == (1, 16, 16, 16)
    builder.remove(stem.id)
    assert builder.info(later) is None


def test_the_evaluator_obeys_its_policy_and_takes_shapes_only_if_told():
    net = SeededBuilder()
    total = net.add(ElementwiseBinary(), *(net.constant(np.ones(s)) for s in ((9, 1), (1, 9))))
    shape = net.add(Shape(), net.input((2, 3)))
    assert (ConstantEvaluator(net).value(total) == np.full((9, 9), 2)).all()
    assert (
        ConstantEvaluator(net, lambda resolved: resolved.outputs[0].size <= 80).value(total) is None
    )
    assert ConstantEvaluator(net).value(shape) is None
    assert ConstantEvaluator(net, shapes_are_final=lambda _: True).value(shape).tolist() == [2, 3]


def test_legalization_finds_every_refusal_and_blames_the_users_own_layers():
    def target(rewriter):
        if rewriter.op == Activation(Function.SQUARE):
            return rewriter.add(Activation(Function.ABS), square_as_product(rewriter))
        if rewriter.op in (ElementwiseBinary(Binary.MUL), Softmax()):
            rewriter.refuse("it has none")
        return None

    network = network_of(lambda x: x.activation("Square").then(Softmax()))
    legalization = Legalization(network, "Abacus")
    legalization.apply(target)
    assert legalization.refusals.keys() == {layer.id for layer in network.listed[1:3]}
    assert legalization.decomposed == {network.listed[1].id: ["ElementwiseBinary", "Activation"]}
    with pytest.raises(
        RefusalError, match=r"@2\) cannot be written as Abacus: it has none"
    ) as raised:
        legalization.require_legal()
    assert (raised.value.layer.position, raised.value.reason) == (2, "it has none")
