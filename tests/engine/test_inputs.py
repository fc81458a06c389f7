import zipfile

import numpy as np
import pytest
from PIL import Image

from atrous.engine.inputs import read_inputs
from atrous.schema import ModelError, load
from atrous.schema.tensors import INT8, UINT8, Quantization, Symbol
from support.networks import taking
from support.onnx_models import model_of, stored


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


def archive(path, name):
    with zipfile.ZipFile(path, "w") as file:
        file.writestr(name, "hello")


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("gone.npy", lambda path: None, "cannot read it"),
        ("empty.npz", lambda path: path.touch(), "damaged"),
        ("cut.npz", lambda path: path.write_bytes(b"PK\3\4 and no more"), "damaged"),
        ("notes.txt", lambda path: path.write_text("hello"), "neither a picture"),
        ("keys.npz", lambda path: np.savez(path, x=[1], y=[2]), "no array '0' or 'a'.*x, y"),
        ("none.npz", np.savez, "holds no arrays"),
        ("text.npz", lambda path: archive(path, "a.txt"), "holds no arrays"),
        ("false.npz", lambda path: archive(path, "a.npy"), "is no array"),
        ("shape.npy", lambda path: np.save(path, [1.0]), "takes shape 2, not 1"),
        ("flat.png", lambda path: Image.new("L", (2, 2)).save(path), "picture does not fit"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(ModelError, match=f"{name}: .*{message}"):
        read_inputs(taking((2,)), tmp_path / name)


@pytest.mark.parametrize(("names", "keys"), [("12", "12"), ("12", "01"), ("10", "10")])
def test_names_that_are_numbers_come_before_ids(tmp_path, names, keys):
    np.savez(tmp_path / "in.npz", **{keys[0]: [5.0], keys[1]: [3.0]})
    arrays = read_inputs(taking((1,), (1,), names=names), tmp_path / "in.npz")
    assert [each.item() for each in arrays] == [5, 3]


def test_one_array_is_never_taken_for_two_inputs(tmp_path):
    np.savez(tmp_path / "in.npz", **{"1": [5.0]})
    with pytest.raises(ModelError, match="no array '1' or '2'"):
        read_inputs(taking((1,), (1,), names="12"), tmp_path / "in.npz")


RAMP = np.linspace(0, 1, 6)[np.newaxis]


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(
    ("name", "dtype", "white"),
    [
        ("a.png", "u1", 255),
        ("a.png", "<u2", 65535),
        ("a.tif", ">u2", 65535),
        ("a.ppm", "i4", 65535),
        ("a.tif", "i4", 255),
        ("a.tif", "i4", 65535),
        ("a.tif", "f4", 1),
        ("a.tif", "f4", 255),
    ],
)
def test_every_depth_spans_black_to_white(tmp_path, name, dtype, white, channels):
    Image.fromarray((RAMP * white).round(3).astype(dtype)).save(tmp_path / name)
    (floats,) = read_inputs(taking((1, channels, 1, 6)), tmp_path / name, "unit")
    np.testing.assert_allclose(floats[0], [RAMP, RAMP, RAMP, RAMP**0][:channels], atol=1e-6)
    (codes,) = read_inputs(taking((1, channels, 1, 6), dtype=UINT8), tmp_path / name)
    assert codes[0, 0, 0].tolist() == [0, 51, 102, 153, 204, 255]


@pytest.mark.parametrize("resizing", ["stretch", "crop", "letterbox"])
def test_16_bits_keep_their_precision_when_resized(tmp_path, resizing):
    Image.fromarray(np.full((9, 9), 100, np.uint16)).save(tmp_path / "dark.png")
    (array,) = read_inputs(taking((1, 5, 5, 1)), tmp_path / "dark.png", "unit", resizing)
    np.testing.assert_allclose(array, 100 / 65535, rtol=1e-5)


@pytest.mark.parametrize("values", [[-1, 1], [0, 4000], [0, np.nan]])
def test_floats_of_an_unknown_range_are_refused(tmp_path, values):
    Image.fromarray(np.float32([values])).save(tmp_path / "depth.tif")
    with pytest.raises(ModelError, match=r"depth\.tif: its pixels run from .*\.npy"):
        read_inputs(taking((1, 1, 2, 1)), tmp_path / "depth.tif")


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("mode", "clear", "ink", "options"),
    [
        ("RGBA", (0, 0, 0, 0), (0, 0, 0, 255), {}),
        ("LA", (0, 0), (0, 255), {}),
        ("P", (9, 9, 9), (0, 0, 0), {"transparency": 0}),
        ("RGB", (9, 9, 9), (0, 0, 0), {"transparency": (9, 9, 9)}),
        ("I;16", 9, 0, {"transparency": 9}),
    ],
)
def test_transparency_shows_white(tmp_path, mode, clear, ink, options, channels):
    picture = Image.new(mode, (2, 1), clear)
    picture.putpixel((1, 0), ink)
    picture.save(tmp_path / "ink.png", **options)
    (array,) = read_inputs(taking((1, 1, 2, channels)), tmp_path / "ink.png", "unit")
    assert array[0, 0].tolist() == [[1] * channels, [0] * channels]


def test_an_input_with_four_channels_gets_the_alpha(tmp_path):
    Image.new("RGBA", (1, 1), (1, 2, 3, 4)).save(tmp_path / "a.png")
    (array,) = read_inputs(taking((1, 1, 1, 4)), tmp_path / "a.png", "raw")
    assert array.ravel().tolist() == [1, 2, 3, 4]


H, W = Symbol("h"), Symbol("w")


@pytest.mark.parametrize(
    ("shape", "wanted"),
    [
        ((Symbol("n"), H, W, 3), (1, 10, 30, 3)),
        ((1, 3, H, W), (1, 3, 10, 30)),
        ((1, 3, 20, W), (1, 3, 20, 60)),
        ((1, 3, H, 15), (1, 3, 5, 15)),
        ((1, 3, H, H), (1, 3, 10, 10)),
    ],
)
def test_a_picture_gives_dynamic_dimensions_its_size(tmp_path, shape, wanted):
    Image.new("RGB", (30, 10)).save(tmp_path / "a.png")
    assert read_inputs(taking(shape), tmp_path / "a.png")[0].shape == wanted


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_picture_is_turned_upright_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(np.uint8([[1, 2, 3], [4, 5, 6]])).save(tmp_path / name, exif=exif)
    (array,) = read_inputs(taking((1, H, W, 1)), tmp_path / name, "raw")
    assert array[0, ..., 0].tolist() == [[4, 1], [5, 2], [6, 3]]


def test_a_size_that_breaks_a_skip_connection_is_rounded(tmp_path):
    graph = """(float[1,3,h,w] x) => (float[1,3,h,w] y) {
        small = MaxPool <kernel_shape = [8, 8], strides = [8, 8]> (x)
        large = Resize (small, , scales)
        y = Add (x, large)
    }"""
    network = load(stored(tmp_path, model_of(graph, scales=np.float32([1, 1, 8, 8]))))
    Image.new("RGB", (51, 21)).save(tmp_path / "a.png")
    assert read_inputs(network, tmp_path / "a.png")[0].shape == (1, 3, 24, 48)
