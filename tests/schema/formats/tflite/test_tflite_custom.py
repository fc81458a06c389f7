import struct

import numpy as np
import pytest

from atrous.schema import apply_recipe, load
from support.compare import assert_outputs_close
from support.tflite_models import (
    Model,
    assert_written_rightly,
    normal,
    operators,
    run,
    run_in_litert,
)


def transpose_bias(folder, padding, kernel, size):
    model = Model()
    options = np.frombuffer(struct.pack("<3i", padding, 2, 3), np.uint8)
    operands = [model.input((1, 4, 5, 3)), normal(2, *kernel, 3), normal(2)]
    y = model.tensor((1, *size, 2))
    model.add("Convolution2DTransposeBias", operands, to=y, customOptions=options)
    return model.saved(folder, y)


@pytest.mark.parametrize(
    "form", [(1, (3, 2), (12, 10)), (1, (4, 5), (12, 10)), (2, (4, 3), (13, 11))]
)
def test_mediapipes_transposed_convolution_runs_and_resizes(tmp_path, form):
    path, x = transpose_bias(tmp_path, *form), [normal(1, 4, 5, 3)]
    network = load(path)
    assert_outputs_close(run(network, x), run_in_litert(path, x))
    assert operators(assert_written_rightly(network, tmp_path)) == ["CUSTOM"]
    resized = apply_recipe(network, "atrous recipe 1\ninput-shape 1,7,6,3\n")
    assert operators(assert_written_rightly(resized, tmp_path)) == ["TRANSPOSE_CONV"]
