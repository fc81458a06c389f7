import subprocess
import sys

import numpy as np
import pytest

from atrous.app.cli import main
from support.onnx_models import model_of, stored

NAME = "\x1b[31mred\x1b]0;title\x07\r\n\x9b\x7f\u202e"


def is_plain(text):
    return all(line.isprintable() for line in text.split("\n"))


@pytest.mark.parametrize(
    "command",
    [
        "info m.onnx",
        "info m.onnx --json",
        "check opaque.onnx",
        "run m.onnx --input x.npy -o y.npz --backend reference",
        "run m.onnx --input wrong.npy -o y.npz",
        "run opaque.onnx --input x.npy -o y.npz",
        "edit m.onnx -o out.onnx --set @1 nosuch=1",
        "edit m.onnx -o out.onnx --set nosuch a=1",
        "convert m.onnx out.armnn",
        "convert opaque.onnx out.tflite",
        "profile m.onnx --backend reference --runs 2",
        "compare m.onnx m.onnx --backend reference --runs 2",
        "sweep m.onnx @1 nosuch=1,2",
        "info m.onnx NAME",
        "info NAME",
    ],
)
def test_a_models_text_is_spelt_out(tmp_path, monkeypatch, capfd, command):
    monkeypatch.chdir(tmp_path)
    model = model_of("(float[1,4] x) => (float[1,4] y) { y = Relu (x) }")
    graph, (node,) = model.graph, model.graph.node
    node.name = model.producer_name = NAME
    node.input[0] = graph.input[0].name = f"x{NAME}"
    node.output[0] = graph.output[0].name = f"y{NAME}"
    graph.input[0].type.tensor_type.shape.dim[0].dim_param = NAME
    stored(tmp_path, model, "m.onnx")
    node.op_type = NAME
    stored(tmp_path, model, "opaque.onnx")
    np.save("x.npy", np.ones((1, 4), np.float32))
    np.save("wrong.npy", np.ones(3))
    try:
        main([NAME if each == "NAME" else each for each in command.split()])
    except SystemExit:
        assert command.endswith("NAME")
    text = "".join(capfd.readouterr())
    assert text
    assert is_plain(text)


def test_even_in_a_traceback():
    script = f"""
from atrous.app import cli
def fail(*_):
    raise Exception({NAME!r})
cli._run_command = fail
cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script, "info"], capture_output=True, timeout=60)
    assert rb"Exception: \x1b[31mred" in done.stderr
    assert is_plain(done.stderr.decode())
