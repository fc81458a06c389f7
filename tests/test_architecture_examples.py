"""The layer and the rules of docs/architecture.md work as that page says."""

import dataclasses
import re
import sys
import types
import typing
from pathlib import Path

import numpy as np
import pytest

from atrous.schema import load, save
from atrous.schema.ir import graph
from atrous.schema.layers import elementwise, operation, parameters, traits
from atrous.schema.layers.geometry import Layout
from atrous.schema.layers.reshaping import Reordering
from atrous.schema.passes import patterns, rewriter
from atrous.schema.passes.layout.convert import convert_layout
from support.editing import assert_same_results
from support.networks import SeededBuilder

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


@pytest.fixture
def page(monkeypatch):
    module = types.ModuleType("architecture")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for each in (
        dataclasses,
        typing,
        graph,
        operation,
        elementwise,
        parameters,
        traits,
        rewriter,
        patterns,
    ):
        vars(module).update({name: value for name, value in vars(each).items() if name[0] != "_"})
    module.np = np
    for indent, code in re.findall(
        r"^( *)```python\n(.*?)```", PAGE.read_text("utf-8"), re.M | re.S
    ):
        exec(re.sub(f"(?m)^{indent}", "", code), vars(module))
    return module


def test_the_layer_and_its_rules(page, tmp_path):
    net = SeededBuilder()
    x = net.add(page.Softsign(), net.conv(net.input((1, 6, 6, 3)), 3, 4), name="soft")
    network = net.returning(net.conv(x, 4, 2))
    turned = convert_layout(network, Layout.NCHW)
    assert sum(isinstance(layer.op, Reordering) for layer in turned.order) == 2

    save(rewriter.rewrite(network, page.decompose_softsign), tmp_path / "soft.armnn")
    assert_same_results(network, load(tmp_path / "soft.armnn"))

    composed = rewriter.rewrite(
        rewriter.rewrite(network, page.decompose_softsign), page.compose_softsign
    )
    assert [layer.op for layer in composed.listed] == [layer.op for layer in network.listed]
