"""Files with one deliberate change each."""

import pytest

from atrous.engine import Session
from atrous.schema import ModelError, load, save
from atrous.schema.diagnosis import fix_all
from support.compare import assert_outputs_close
from support.shared import ARMNN, CORPUS, manifest, needs_shared, stored_arrays

pytestmark = needs_shared
VARIANTS = ARMNN / "variants"
UNREADABLE = {
    "truncated": "cut short",
    "no_descriptor": r"'convolution2d\d'.* descriptor is missing",
    "no_tensor_info": r"'convolution2d\d'.* tensorInfo is missing",
    "short_weights": r"should have \d+ values, but the file holds",
}
# The type of the layer at fault, and words of its problem.
BROKEN = {
    "no_connection": ("Convolution2d", "not connected"),
    "missing_source": ("Convolution2d", "not connected"),
    "missing_source_slot": ("Convolution2d", "not connected"),
    "repeated_input_id": ("Input", "binding id"),
    "cycle": ("", "cycle"),
    "wrong_output_shape": ("Convolution2d", "the file stores its output as"),
    "zero_stride": ("Convolution2d", "stride is"),
    "zero_dilation": ("Convolution2d", "dilation is"),
    "zero_scale": ("Convolution2d", "scale 0"),
    "concat_overlap": ("Concat", "overlaps"),
}
# These are valid, and mean something else than the file that they were made from.
OTHER_OUTPUTS = ("wrong_output_type", "bias_disabled", "bias_scale_doubled", "softrelu", "gelu")


@pytest.mark.parametrize("entry", manifest(VARIANTS), ids=lambda entry: entry["name"])
def test_variant(entry, tmp_path):
    path, change = VARIANTS / f"{entry['name']}.armnn", entry["name"].partition("_")[2]
    if change in UNREADABLE:
        with pytest.raises(ModelError, match=UNREADABLE[change]):
            load(path)
        return
    network = load(path)
    if change in BROKEN:
        [problem] = network.analysis.problems
        assert BROKEN[change][0] in network[problem.layer].op.type_name
        assert BROKEN[change][1] in problem.message
        return
    original = CORPUS / f"{entry['madeFrom']}.armnn"
    inputs = stored_arrays(original, "in", network.inputs)
    outputs = Session(network, "reference").run(inputs)
    expected = stored_arrays(original, "out", network.outputs)
    if change in OTHER_OUTPUTS:
        assert outputs[0].tobytes() != expected[0].tobytes()
    else:
        assert_outputs_close(outputs, expected)
    save(network, tmp_path / "saved.armnn")
    again = Session(load(tmp_path / "saved.armnn"), "reference").run(inputs)
    assert_outputs_close(again, outputs, float32=0, steps=0)


def test_wrong_stored_shape_can_be_repaired(tmp_path):
    save(fix_all(load(VARIANTS / "v2008_wrong_output_shape.armnn")), tmp_path / "repaired.armnn")
    assert not load(tmp_path / "repaired.armnn").analysis.problems
