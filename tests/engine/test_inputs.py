import numpy as np
import pytest
from PIL import Image

from atrous.engine.inputs import read_inputs
from atrous.schema import ModelError
from atrous.schema.tensors import FLOAT32, INT8, Quantization
from support.networks import SeededBuilder


def taking(*shapes, dtype=FLOAT32, quantization=None):
    net = SeededBuilder()
    names = "ab"[: len(shapes)]
    ports = [
        net.input(shape, dtype, quantization, name=name)
        for shape, name in zip(shapes, names, strict=True)
    ]
    return net.returning(*ports)


@pytest.mark.parametrize("keys", [("0", "1"), ("a", "b"), ("a", "1")])
def test_npz_keys_are_binding_ids_or_names(tmp_path, keys):
    np.savez(tmp_path / "in.npz", **{keys[1]: np.ones(3), keys[0]: np.zeros(2)})
    arrays = read_inputs(taking((2,), (3,)), tmp_path / "in.npz")
    assert [each.tolist() for each in arrays] == [[0, 0], [1, 1, 1]]


@pytest.mark.parametrize(
    ("network", "normalization", "pixel"),
    [
        (taking((1, 4, 6, 3)), None, [1, -1, -0.6]),
        (taking((1, 3, 5, 6)), "unit", [1, 0, 0.2]),
        (
            taking((1, 4, 6, 3), dtype=INT8, quantization=Quantization.per_tensor(0.1)),
            None,
            [127, -128, -77],
        ),
        (
            taking((1, 4, 6, 3), dtype=INT8, quantization=Quantization.per_tensor(0.1)),
            "unit",
            [10, 0, 2],
        ),
    ],
)
def test_a_picture_is_resized_and_scaled(tmp_path, network, normalization, pixel):
    Image.new("RGBA", (20, 10), (255, 0, 51, 255)).save(tmp_path / "red.PNG")
    (array,) = read_inputs(network, tmp_path / "red.PNG", normalization)
    assert (array.shape, array.dtype) == (network.inputs[0].shape, network.inputs[0].dtype)
    first = array[0, 0, 0] if array.shape[-1] == 3 else array[0, :, 0, 0]
    np.testing.assert_allclose(first, pixel, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("gone.npy", lambda path: None, "cannot read it"),
        ("empty.npz", lambda path: path.touch(), "damaged"),
        ("cut.npz", lambda path: path.write_bytes(b"PK\3\4 and no more"), "damaged"),
        ("notes.txt", lambda path: path.write_text("hello"), "neither a picture"),
        ("keys.npz", lambda path: np.savez(path, x=[1], y=[2]), "no array '0' or 'a'.*x, y"),
        ("shape.npy", lambda path: np.save(path, [1.0]), "takes shape 2, not 1"),
        ("flat.png", lambda path: Image.new("L", (2, 2)).save(path), "picture does not fit"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ModelError, match=f"{name}: .*{message}"):
        read_inputs(taking((2,)), tmp_path / name)
