import numpy as np
import pytest

from atrous.schema.layers.operation import LayerError
from atrous.schema.layers.views import ViewConcat, ViewSplitter
from atrous.schema.tensors import TensorInfo


def test_boxes_that_tile_a_tensor_join_to_it_again():
    x, origins = np.arange(6).reshape(2, 3), (0, 2, 0, 0, 1, 0)
    parts = ViewSplitter(origins, (2, 1, 1, 2, 1, 2)).evaluate(x)
    assert [part.tolist() for part in parts] == [[[2], [5]], [[0, 1]], [[3, 4]]]
    np.testing.assert_array_equal(ViewConcat(origins).evaluate(*parts), x)


@pytest.mark.parametrize(
    ("op", "count", "message"),
    [
        (ViewConcat((0, 0, 1, 1)), 2, "overlaps"),
        (ViewConcat((0, 0, 0, 3)), 2, "gaps in 2×5"),
        (ViewConcat((0, 0, 0)), 2, "needs 2 numbers for each view"),
        (ViewSplitter((1, 0), (2, 2)), 1, "does not fit in 2×2"),
    ],
)
def test_views_that_do_not_fit(op, count, message):
    with pytest.raises(LayerError, match=message):
        op.infer(*[TensorInfo((2, 2))] * count)
