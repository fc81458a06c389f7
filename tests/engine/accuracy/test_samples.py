import threading

import numpy as np
import pytest
from PIL import Image

from atrous.engine import Cancelled, Normalization, Preprocessing, read_inputs
from atrous.engine.accuracy import Samples
from atrous.schema import ModelError, load
from atrous.schema.tensors import INT8, UINT8, Quantization
from support.networks import taking
from support.onnx_models import model_of, normal, stored

UNIT_INT8 = Quantization.per_tensor(1 / 255, -128)


@pytest.fixture
def folder(tmp_path):
    for number, name in enumerate(["a.png", "b.PNG", "sub/c.png", ".git/d.png", "__MACOSX/e.png"]):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (8, 4), (51 * number,) * 3).save(tmp_path / name, "PNG")
    (tmp_path / "._a.png").write_bytes(b"resource fork")
    (tmp_path / "Thumbs.db").write_bytes(b"")
    return tmp_path


def test_an_edit_gets_the_same_real_values_in_its_own_size_layout_and_type(folder):
    samples = Samples(folder, taking((1, 4, 8, 3), dtype=INT8, quantization=UNIT_INT8))
    assert samples.names == ("a.png", "b.PNG", "sub/c.png")
    assert np.unique(samples.read(samples.network, "b.PNG").inputs[0]) == [51 - 128]
    (floats,) = samples.read(taking((2, 3, 6, 6)), "b.PNG").inputs
    np.testing.assert_allclose(floats, np.full((2, 3, 6, 6), 0.2), rtol=1e-6)
    assert np.unique(samples.read(taking((1, 5, 5, 3), dtype=UINT8), "b.PNG").inputs[0]) == [51]


def test_files_are_decoded_once_as_far_as_the_limit_allows(folder):
    network = taking((1, 4, 8, 3))
    samples = Samples(folder, network, cache_bytes=2 * 8 * 4 * 4)
    assert len(list(samples.stream(network))) == 3
    for name in samples.names:
        (folder / name).unlink()
    skipped = {}
    assert len(list(samples.stream(taking((1, 2, 2, 3)), skipped=skipped))) == 2
    assert list(skipped) == ["sub/c.png"]
    with pytest.raises(ModelError, match=r"c\.png: cannot read it"):
        list(samples.stream(network))


def test_a_split_is_seeded_and_nested_and_a_stream_can_be_cancelled(folder):
    samples = Samples(folder, taking((1, 4, 8, 3)))
    some, rest = samples.split(2)
    assert sorted(some.names + rest.names) == list(samples.names)
    assert samples.split(1)[0].names == some.names[:1]

    def stop(done, total, doing):
        if done:
            raise Cancelled

    with pytest.raises(Cancelled):
        list(samples.stream(samples.network, stop))


def test_arrays_are_real_or_stored_values_with_or_without_a_batch(tmp_path):
    np.save(tmp_path / "real.npy", np.full((5, 2), 0.2))
    np.save(tmp_path / "stored.npy", np.full((1, 5, 2, 1), -77, np.int8))
    np.save(tmp_path / "nan.npy", np.full((5, 2), np.nan))
    np.save(tmp_path / "turned.npy", np.zeros((2, 5)))
    quantized, skipped = taking((1, 5, 2, 1), dtype=INT8, quantization=UNIT_INT8), {}
    samples = Samples(tmp_path, quantized)
    for network, value in ((quantized, -77), (taking((1, 5, 2, 1)), 0.2)):
        arrays = [each.inputs[0] for each in samples.stream(network, skipped=skipped)]
        np.testing.assert_allclose(arrays, np.full((2, 1, 5, 2, 1), value), rtol=1e-6)
    assert "NaN" in skipped["nan.npy"]
    assert "takes shape" in skipped["turned.npy"]
    assert samples.assumed == []


def test_a_dynamic_input_gets_one_size_and_says_so(folder):
    Image.new("RGB", (30, 30)).save(folder / "z.png")
    graph = "(float[1,3,h,w] x) => (float[1,2,p,q] y) { y = Conv (x, k) }"
    network = load(stored(folder, model_of(graph, k=normal(2, 3, 3, 3))))
    samples = Samples(folder, network, "unit", "crop")
    assert {each.inputs[0].shape for each in samples.stream(network)} == {(1, 3, 4, 8)}
    assert samples.assumed == ["the dynamic input is 1×3×h=4×w=8 for all pictures"]


@pytest.mark.parametrize(
    "text",
    ["0.485,0.456,0.406/0.229,0.224,0.225", "[123.675, 116.28, 103.53] / (58.395 57.12 57.375)"],
)
def test_a_mean_and_deviation_can_be_typed(folder, text):
    network = taking((1, 4, 8, 3))
    typed, named = (read_inputs(network, folder / "b.PNG", each) for each in (text, "ImageNet"))
    np.testing.assert_allclose(typed, named, rtol=1e-6)


@pytest.mark.parametrize("text", ["", "imagnet", "1/0", "1,2/3", "nan/1", "1/2/3"])
def test_a_wrong_normalization_is_refused(text):
    with pytest.raises(ModelError):
        Normalization.parse(text)


@pytest.mark.parametrize("resizing", ["stretch", "crop", "letterbox"])
def test_the_placement_is_where_the_picture_went(resizing):
    picture = Image.new("L", (300, 200))
    picture.paste(255, (120, 50, 180, 150))
    preprocessing = Preprocessing.of(taking((1, 101, 99, 1)), None, resizing)
    found = preprocessing.resize(picture, (99, 101)).point(lambda x: 255 * (x > 127)).getbbox()
    top, left, height, width = preprocessing.placement(picture.size, (99, 101))
    expected = [left + 0.4 * width, top + 0.25 * height, left + 0.6 * width, top + 0.75 * height]
    np.testing.assert_allclose(found, np.multiply(expected, [99, 101, 99, 101]), atol=0.6)


def test_large_pictures_are_read_on_several_threads_and_come_in_their_order(tmp_path, monkeypatch):
    monkeypatch.setattr("atrous.engine.accuracy.samples.usable_cores", lambda: 2)
    noise = np.random.default_rng(0).integers(256, size=(11, 200, 200, 3), dtype=np.uint8)
    for number, pixels in enumerate(noise):
        Image.fromarray(pixels).save(tmp_path / f"{number:02}.png")
    (tmp_path / "03.png").write_bytes(bytes(20_000))
    network, threads, skipped = taking((1, 200, 200, 3), dtype=UINT8), set(), {}

    class Watched(Samples):
        def read(self, network, name):
            threads.add(threading.current_thread())
            return super().read(network, name)

    found = list(Watched(tmp_path, network).stream(network, skipped=skipped))
    np.testing.assert_array_equal([x.inputs[0][0] for x in found], np.delete(noise, 3, 0))
    assert list(skipped) == ["03.png"]
    assert len(threads) > 1
    assert [each for each in threads if each.is_alive()] == [threading.current_thread()]
