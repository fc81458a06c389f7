import numpy as np
import pytest

from atrous.schema.layers.dense import BatchMatMul
from atrous.schema.layers.operation import LayerError
from atrous.schema.tensors import TensorInfo


def test_adjoint_is_the_adjugate_even_of_a_singular_matrix():
    matrices = np.float32([[[1, 2], [3, 4]], [[1, 2], [2, 4]]])
    adjugates = BatchMatMul(adjoint_x=True).evaluate(matrices, np.eye(2, dtype=np.float32))
    np.testing.assert_allclose(adjugates, [[[4, -2], [-3, 1]], [[4, -2], [-2, 1]]], atol=1e-5)


def test_channels_last_multiplies_each_channel_alone():
    random = np.random.default_rng(0)
    x, y = random.random((2, 4, 3, 5)), random.random((1, 4, 6, 5))
    op = BatchMatMul(transpose_x=True, channels_last=True)
    assert op.infer(TensorInfo(x.shape), TensorInfo(y.shape)).shape == (2, 3, 6, 5)
    np.testing.assert_allclose(op.evaluate(x, y), np.einsum("nkic,kjc->nijc", x, y[0]))


def test_only_a_square_matrix_has_an_adjoint():
    with pytest.raises(LayerError, match="2×3 has no adjoint"):
        BatchMatMul(adjoint_x=True).infer(TensorInfo((2, 3)), TensorInfo((3, 3)))


@pytest.mark.parametrize("largest", [100, 2**20, 2**31 - 1])
def test_integer_products_are_exact_and_wrap_around(largest):
    x, y = np.random.default_rng(0).integers(-largest, largest, (2, 9, 9), np.int32)
    np.testing.assert_array_equal(BatchMatMul().evaluate(x, y), x @ y, strict=True)
