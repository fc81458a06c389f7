import numpy as np
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.layers.blocks import BatchToSpaceNd, SpaceToBatchNd
from atrous.schema.layers.geometry import Layout, NamedPadding
from atrous.schema.layers.pooling import Pooling2d, PoolKind
from atrous.schema.passes.layout.convert import convert_layout
from support.editing import id_of, residual_network, run, segmenter
from support.networks import SeededBuilder


def field_of(network, name):
    return receptive_fields(network)[id_of(network, name)]


def test_the_field_is_the_part_of_the_input_that_an_output_depends_on():
    net = SeededBuilder()
    x = net.conv(net.input((1, 48, 48, 1)), 1, 2, stride=(2, 1))
    x = net.add(Pooling2d(kind=PoolKind.AVERAGE), net.depthwise(x, 2, dilation=(2, 3)))
    x = net.add(SpaceToBatchNd(pads=(2, 2, 2, 2)), x)
    x = net.add(BatchToSpaceNd(), net.conv(x, 2, 1, padding=NamedPadding.VALID), name="last")
    network = net.returning(x)
    [image] = sample_inputs(network)

    def reach(axis, position):
        """The rows, or columns, that one output depends on."""
        poisoned = (np.where(np.indices(image.shape)[axis] == i, np.nan, image) for i in range(48))
        return np.flatnonzero([np.isnan(run(network, [each])[0][position]) for each in poisoned])

    field = field_of(network, "last")
    rows, columns = reach(1, (0, 5, 5, 0)), reach(2, (0, 5, 5, 0))
    assert field.size == (np.ptp(rows) + 1, np.ptp(columns) + 1)
    assert field.stride == (
        reach(1, (0, 6, 5, 0))[0] - rows[0],
        reach(2, (0, 5, 6, 0))[0] - columns[0],
    )


@pytest.mark.parametrize("layout", Layout)
def test_joins_take_the_wider_field_and_a_global_pool_sees_everything(layout):
    network = convert_layout(residual_network(), layout)
    assert str(field_of(network, "a_shortcut")) == "3×3, stride 2"
    assert str(field_of(network, "a_add")) == "9×9, stride 2"
    assert str(field_of(network, "dense")) == "33×33, the whole image"
    assert id_of(network, "input") not in receptive_fields(network)


def test_upsampling_brings_the_stride_back():
    network = segmenter()
    assert field_of(network, "concat").stride == (4, 4)
    assert field_of(network, "concat").size == field_of(network, "spread").size
    assert field_of(network, "upsample").stride == (1, 1)
