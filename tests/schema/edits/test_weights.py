import numpy as np
import pytest

from atrous.schema import ModelError
from atrous.schema.edits.weights import export_weights, import_weights, read_array, weight_slots
from atrous.schema.ir.queries import real_values
from atrous.schema.layers.conversion import Dequantize
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.tensors import INT8, UINT8
from support.editing import assert_exports_rightly, assert_same_results, id_of, run
from support.networks import SeededBuilder, small_classifier
from support.random_networks import quantized


def real(network, name, slot):
    return real_values(network, weight_slots(network, id_of(network, name))[slot])


@pytest.mark.parametrize("numbers", [None, INT8, UINT8])
@pytest.mark.parametrize("slot", ["weights", "bias", "1"])
def test_exported_weights_import_unchanged(slot, numbers, tmp_path):
    network = quantized(small_classifier(), numbers) if numbers else small_classifier()
    export_weights(network, id_of(network, "depthwise"), slot, tmp_path / "w.npy")
    back = import_weights(network, id_of(network, "depthwise"), slot, np.load(tmp_path / "w.npy"))
    assert len(back.layers) == len(network.layers)
    assert_same_results(network, back, float32=0, steps=0)


@pytest.mark.parametrize("numbers", [INT8, UINT8])
def test_floats_are_quantized_and_the_bias_follows_their_scales(numbers, tmp_path):
    network = quantized(small_classifier(), numbers)
    export_weights(network, id_of(network, "stem"), "weights", tmp_path / "w.npy", real=True)
    halved = np.load(tmp_path / "w.npy").astype(np.float64) / 2
    changed = import_weights(network, id_of(network, "stem"), "weights", halved)
    np.testing.assert_allclose(
        real(changed, "stem", "weights"), halved, atol=np.abs(halved).max() / 200
    )
    np.testing.assert_allclose(
        real(changed, "stem", "bias"), real(network, "stem", "bias"), atol=1e-4
    )
    assert_exports_rightly(changed, tmp_path / "changed.tflite", steps=3)


def test_compressed_weights_stay_so_and_others_keep_what_was_shared():
    net = SeededBuilder()
    x, weights = net.input((1, 2)), net.add(Dequantize(), net.constant(np.eye(2, dtype=np.float16)))
    network = net.returning(*(net.add(FullyConnected(), x, weights, name=name) for name in "ab"))
    changed = import_weights(network, id_of(network, "a"), "weights", 2 * np.eye(2))
    first, second = run(changed)
    np.testing.assert_array_equal(first, 2 * second)
    assert {each.op.value.dtype.name for each in changed.order if hasattr(each.op, "value")} == {
        "float16"
    }


@pytest.mark.parametrize(
    ("slot", "array", "message"),
    [
        ("weights", np.ones((3, 3, 3, 8)), "3×3×3×8 does not fit its weights, which is 8×3×3×3"),
        ("bias", np.full(8, np.nan), "not a number"),
        ("bias", np.full(8, 1e300), "cannot hold"),
        ("gamma", np.ones(8), "no constant 'gamma'; it has weights, bias"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(slot, array, message):
    network = small_classifier()
    with pytest.raises(ModelError, match=message):
        import_weights(network, id_of(network, "stem"), slot, array)


def test_files_that_hold_no_plain_numbers_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "text.npy", np.array(["a"]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "text.npy").read_bytes()[:-2])
    (tmp_path / "empty.npy").touch()
    for name in ("objects", "text", "cut", "empty", "missing"):
        with pytest.raises(ModelError, match=f"{name}.npy: "):
            read_array(tmp_path / f"{name}.npy")


def test_byte_order_and_fortran_order_do_not_matter(tmp_path):
    values = np.arange(6, dtype=">f4").reshape(2, 3)
    np.save(tmp_path / "w.npy", np.asfortranarray(values))
    array = read_array(tmp_path / "w.npy")
    assert (array.dtype, array.tolist()) == (np.float32, values.tolist())
