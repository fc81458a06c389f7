"""Small TFLite models with subgraphs, variables and signatures."""

from contextlib import contextmanager

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from support.tflite_models import Model, ints, normal, record

ROW = (1, 4)


@contextmanager
def subgraph(model, name):
    """While it is open, the model's methods add to a new subgraph. Yields its index."""
    outer = model.main
    model.main = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[], name=name)
    model.root.subgraphs.append(model.main)
    yield len(model.root.subgraphs) - 1
    model.main = outer


def dense(model, x, seed):
    operands = [x, normal(4, 4, seed=seed), normal(4, seed=seed)]
    y = model.add(
        "FULLY_CONNECTED", operands, record("FullyConnectedOptions"), to=model.tensor(ROW)
    )
    return model.add("TANH", [y], to=model.tensor(ROW))


def counting_loop(folder, *, start=None, step=1):
    """Repeats a dense layer until a counter reaches 3. Without `start`, that is an input."""
    model = Model()
    x = model.input(ROW)
    first = model.input((), "int32") if start is None else np.int32(start)
    with subgraph(model, "cond") as condition:
        counter, _ = model.input((), "int32"), model.input(ROW)
        model.main.outputs = [
            model.add("LESS", [counter, np.int32(3)], to=model.tensor((), "bool"))
        ]
    with subgraph(model, "body") as body:
        counter, state = model.input((), "int32"), model.input(ROW)
        counter = model.add(
            "ADD", [counter, np.int32(step)], record("AddOptions"), to=model.tensor((), "int32")
        )
        model.main.outputs = [counter, dense(model, state, 1)]
    options = record("WhileOptions", condSubgraphIndex=condition, bodySubgraphIndex=body)
    results = [model.tensor((), "int32", name="loop"), model.tensor(ROW)]
    return model.saved(folder, model.add("WHILE", [first, x], options, to=results)[1])


def branching(folder):
    model = Model()
    x, flag = model.input(ROW), model.input((1,), "bool")
    for seed, name in enumerate(("yes", "no")):
        with subgraph(model, name):
            model.main.outputs = [dense(model, model.input(ROW), seed)]
    options = record("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    return model.saved(folder, model.add("IF", [flag, x], options, to=model.tensor(ROW, name="if")))


def nested_composites(folder, depth, *, recursive=False):
    model = Model()

    def call(index):
        options = record(
            "StableHLOCompositeOptions", name="test.dense", decompositionSubgraphIndex=index
        )
        options.compositeAttributes = np.frombuffer(flexbuffers.Dumps({}), np.uint8)
        kind = schema.BuiltinOptions2.StableHLOCompositeOptions
        fields = {"builtinOptions2": options, "builtinOptions2Type": kind}
        return model.add("STABLEHLO_COMPOSITE", [model.input(ROW)], to=model.tensor(ROW), **fields)

    y = call(1)
    for level in range(1, depth + 1):
        with subgraph(model, f"level{level}"):
            is_last = level == depth and not recursive
            model.main.outputs = [
                dense(model, model.input(ROW), 0) if is_last else call(level % depth + 1)
            ]
    return model.saved(folder, y)


def accumulator(folder):
    """Adds its input to a variable, and gives that as read before and after."""
    model = Model()

    def handle():
        options = record("VarHandleOptions", sharedName="sum")
        return model.add("VAR_HANDLE", [], options, to=model.tensor((), "resource"))

    with subgraph(model, "init") as init:
        model.add("ASSIGN_VARIABLE", [handle(), normal(*ROW)], to=[])
    x = model.input(ROW)
    model.add("CALL_ONCE", [], record("CallOnceOptions", initSubgraphIndex=init), to=[])
    variable = handle()
    before = model.add("READ_VARIABLE", [variable], to=model.tensor(ROW))
    total = model.add("ADD", [before, x], record("AddOptions"), to=model.tensor(ROW))
    model.add("ASSIGN_VARIABLE", [variable, total], to=[])
    after = model.add("READ_VARIABLE", [variable], to=model.tensor(ROW))
    return model.saved(folder, dense(model, before, 0), dense(model, after, 1))


def two_signatures(folder):
    """`encode` is a dense layer; `decode` is another, and a Reshape."""
    model = Model()
    y = dense(model, model.input(ROW), 0)
    with subgraph(model, "second"):
        z = model.add(
            "RESHAPE", [dense(model, model.input(ROW), 1), ints(2, 2)], to=model.tensor((2, 2))
        )
        model.main.outputs = [z]
    model.root.signatureDefs = [
        record(
            "SignatureDef",
            signatureKey=key,
            subgraphIndex=index,
            inputs=[record("TensorMap", name="x", tensorIndex=0)],
            outputs=[record("TensorMap", name="y", tensorIndex=output)],
        )
        for index, (key, output) in enumerate({"encode": y, "decode": z}.items())
    ]
    return model.saved(folder, y)
