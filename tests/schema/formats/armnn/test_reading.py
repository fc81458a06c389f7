"""Older layouts and rarer encodings, in files made here."""

import re

import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, limits, load, save
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.formats.armnn.records import SCHEMA, Connection
from atrous.schema.ir.graph import Tensor
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.boundary import Constant
from atrous.schema.layers.geometry import Layout
from atrous.schema.tensors import FLOAT32, INT32, UINT8, Quantization, Symbol
from support.armnn_cases import build, operation
from support.armnn_files import (
    FBS,
    changed_file,
    flatc_read,
    flatc_write,
    needs_flatc,
    records_of,
)
from support.compare import assert_outputs_close
from support.networks import SeededBuilder, small_classifier
from support.shared import needs_shared, run_in_armnn


def run(network, inputs=None):
    return Session(network, "reference").run(inputs or sample_inputs(network))


def assert_runs_alike(network, other):
    assert_outputs_close(run(network), run(other))


def resaved(path, release=None):
    save(load(path), path.with_name("again.armnn"), release)
    return records_of(path.with_name("again.armnn"))


def with_union(names):
    return re.sub(
        r"union Layer \{[^}]*\}", f"union Layer {{ {', '.join(names)} }}", FBS.read_text()
    )


def as_json_of_2019(network, folder):
    save(network, folder / "net.armnn", "20.08")
    graph = flatc_read(folder / "net.armnn", folder)
    del graph["featureVersions"]
    for kind in ("Input", "Output"):
        layers = enumerate(graph["layers"])
        graph[f"{kind.lower()}Ids"] = [
            i for i, each in layers if each["layer_type"] == f"{kind}Layer"
        ]
    return graph


@needs_flatc
@pytest.mark.parametrize("generation", ["19.02", "19.04"])
def test_file_from_before_dilation(generation, tmp_path):
    union = SCHEMA.union("Layer1902" if generation == "19.02" else "Layer")
    schema = re.sub(r" *dilation[XY]: .*\n", "", with_union(t.name for t in union.members.values()))
    network = load(flatc_write(as_json_of_2019(small_classifier(), tmp_path), tmp_path, schema))
    assert generation in network.source.generation
    assert_runs_alike(network, small_classifier())
    [note] = save(network, tmp_path / "saved.armnn")
    assert note.endswith("file was saved as 20.08.")


@needs_flatc
def test_dequantize_of_19_05_is_not_taken_for_a_quantize(tmp_path):
    net = SeededBuilder()
    network = net.returning(
        net.add(operation("Dequantize"), net.input((4,), UINT8, Quantization((0.5,), (9,))))
    )
    names = [table.name for table in SCHEMA.union("Layer").members.values()]
    names.remove("QuantizedLstmLayer")
    old = load(flatc_write(as_json_of_2019(network, tmp_path), tmp_path, with_union(names)))
    assert old.source.generation == "Arm NN 19.05"
    assert_runs_alike(old, network)


@needs_flatc
def test_flatc_and_our_codec_read_each_other(tmp_path):
    save(small_classifier(), tmp_path / "ours.armnn")
    graph = flatc_read(tmp_path / "ours.armnn", tmp_path)
    stem = next(each for each in graph["layers"] if each["layer_type"] == "Convolution2dLayer")
    descriptor = stem["layer"]["descriptor"]
    assert (descriptor["strideX"], descriptor["padRight"], descriptor["dataLayout"]) == (
        2,
        1,
        "NHWC",
    )
    assert_runs_alike(load(flatc_write(graph, tmp_path)), small_classifier())


@needs_flatc
def test_inputs_and_outputs_follow_the_lists_of_ids(tmp_path):
    net = SeededBuilder()
    save(net.returning(net.input((1,), name="a"), net.input((2,), name="b")), tmp_path / "n.armnn")
    graph = flatc_read(tmp_path / "n.armnn", tmp_path) | {"inputIds": [1, 0], "outputIds": [1, 0]}
    network = load(flatc_write(graph, tmp_path))
    assert [each.name for each in network.inputs] == ["b", "a"]
    assert [each.shape for each in network.outputs] == [(2,), (1,)]


@needs_flatc
def test_newer_layer_is_shown_and_blocks_only_running_and_saving(tmp_path):
    save(small_classifier(), tmp_path / "net.armnn")
    graph = flatc_read(tmp_path / "net.armnn", tmp_path)
    next(e for e in graph["layers"] if e["layer_type"] == "Pooling2dLayer")["layer_type"] = "Novel"
    names = [table.name for table in SCHEMA.union("Layer").members.values()]
    novel = "table Novel { base: LayerBase; descriptor: Pooling2dDescriptor; }\nunion Layer {"
    schema = with_union([*names, "Novel"]).replace("union Layer {", novel)
    network = load(flatc_write(graph, tmp_path, schema))
    network = apply_settings(network, find_layer(network, "depthwise").id, ["dilation=2"])
    assert network.outputs[0].shape == (1, 10)
    message = r"layer 'pool' \(Layer type 74, @\d+\).* unsupported"
    with pytest.raises(ModelError, match=message):
        Session(network, "reference")
    with pytest.raises(ModelError, match=message):
        save(network, tmp_path / "saved.armnn")


@needs_flatc
def test_newer_field_is_reported_on_opening_and_on_saving(tmp_path):
    save(small_classifier(), tmp_path / "net.armnn")
    graph = flatc_read(tmp_path / "net.armnn", tmp_path) | {"novel": 1}
    last = "featureVersions: FeatureCompatibilityVersions;"
    network = load(
        flatc_write(graph, tmp_path, FBS.read_text().replace(last, f"{last} novel: int;"))
    )
    for notes in (network.source.notes, save(network, tmp_path / "saved.armnn")):
        assert "in SerializedGraph" in notes[0]


def test_layers_may_be_in_any_order_with_any_indices(tmp_path):
    def scramble(records):
        for record in records.values():
            record.index = 1000 - 7 * record.index
            record.inputs = [
                Connection(1000 - 7 * each.source, each.output) for each in record.inputs
            ]

    path = changed_file(small_classifier(), tmp_path / "net.armnn", scramble, "20.08")
    assert_runs_alike(load(path), small_classifier())
    assert [each.index for each in resaved(path)] == list(range(len(records_of(path))))


def test_name_that_is_not_utf8_keeps_its_bytes(tmp_path):
    def rename(records):
        records["stem"].name = b"caf\xe9"

    path = changed_file(small_classifier(), tmp_path / "net.armnn", rename)
    assert find_layer(load(path), "caf\ufffd")
    assert b"caf\xe9" in [each.name for each in resaved(path)]


def test_slot_that_overrides_its_shape(tmp_path):
    def override(records):
        flat = records["x1"].outputs[0]
        records["x1"].outputs[0] = flat | {"dimensions": (24,)}
        records["subject"].inputs[1] = records["subject"].inputs[1]._replace(override=flat)

    network, (x, y) = build("ElementwiseBinary operation=Sub")
    path = changed_file(network, tmp_path / "net.armnn", override)
    assert_outputs_close(run(load(path), [x, y.ravel()]), [x - y])
    assert resaved(path) == records_of(path)
    assert "Reshape" in [each.kind for each in resaved(path, "20.08")]


def test_constant_that_two_layouts_share(tmp_path):
    net = SeededBuilder()
    x, weights = net.input((1, 3, 3, 3)), net.weights(3, 2, 2, 3)
    network = net.returning(
        *(net.add(operation(f"Convolution2d layout={each}"), x, weights) for each in Layout)
    )
    save(network, tmp_path / "net.armnn")
    assert_runs_alike(load(tmp_path / "net.armnn"), network)


def test_scatter_onto_a_shape(tmp_path):
    def as_scatter(records):
        workload = records["subject"]
        workload.kind, workload.descriptor = "ScatterNd", {"m_InputEnabled": False}
        workload.inputs = [
            Connection(records[name].index, 0) for name in ("shape", "indices", "updates")
        ]

    net = SeededBuilder()
    net.constant(np.int32([4]), name="shape")
    net.constant(np.int32([[3], [1]]), name="indices")
    updates = net.input((2,), name="updates")
    network = net.returning(net.add(operation("Tile multiples=2"), updates, name="subject"))
    path = changed_file(network, tmp_path / "net.armnn", as_scatter)
    assert_outputs_close(run(load(path), [np.float32([5, 6])]), [np.float32([0, 6, 0, 5])])
    [scatter] = [each for each in resaved(path) if each.name == b"subject"]
    assert (scatter.descriptor["m_InputEnabled"], len(scatter.inputs)) == (False, 3)


def test_sequence_lstm_with_one_output(tmp_path):
    def one_output(records):
        del records["subject"].outputs[:2]
        records["y2"].inputs = [records["y2"].inputs[0]._replace(output=0)]

    network, _ = build("UnidirectionalSequenceLstm time_major=true")
    path = changed_file(network, tmp_path / "net.armnn", one_output)
    assert_runs_alike(load(path), network)
    for release, count in ((None, 1), ("23.08", 3)):
        assert [len(e.outputs) for e in resaved(path, release) if e.name == b"subject"] == [count]


def test_unknown_batch_is_an_open_size(tmp_path):
    def forget(records):
        unknown = {"dimensions": (0, 3, 4), "dimensionSpecificity": (False, True, True)}
        for name in ("x0", "subject"):
            records[name].outputs[0] |= unknown

    network = load(changed_file(build("Floor")[0], tmp_path / "net.armnn", forget))
    assert isinstance(network.inputs[0].shape[0], Symbol)
    assert run(network, [np.zeros((5, 3, 4), FLOAT32)])[0].shape == (5, 3, 4)


def test_descriptor_without_a_meaning_is_opaque_and_written_back(tmp_path):
    def contrast(records):
        records["subject"].descriptor["normMethodType"] = "LocalContrast"

    path = changed_file(
        build("Normalization size=3 alpha=0.2")[0], tmp_path / "net.armnn", contrast
    )
    [problem] = load(path).analysis.problems
    assert problem.warning
    assert "LocalContrast" in problem.message
    assert resaved(path) == records_of(path)


@needs_shared
def test_cast_of_a_quantized_tensor_ignores_its_scale(tmp_path):
    net = SeededBuilder()
    x = net.input((6,), UINT8, Quantization((0.5,), (9,)))
    network = net.returning(net.add(operation("StoredCast"), x, tensor=Tensor(dtype=INT32)))
    save(network, tmp_path / "net.armnn")
    inputs = sample_inputs(network)
    theirs = run_in_armnn(tmp_path / "net.armnn", "23.08", network, inputs)
    assert_outputs_close(run(load(tmp_path / "net.armnn"), inputs), theirs)


def test_edit_is_saved_as_made_with_a_warning_unless_a_release_is_named(tmp_path):
    save(small_classifier(), tmp_path / "net.armnn", "20.08")
    network = load(tmp_path / "net.armnn")
    network = apply_settings(network, find_layer(network, "pool").id, ["kind=L2"])
    [warning] = save(network, tmp_path / "plain.armnn")
    assert re.match("Arm NN 20.08 aborts on L2 pooling: layer 'pool'", warning)
    assert find_layer(load(tmp_path / "plain.armnn"), "pool").op.kind == "L2"
    assert save(network, tmp_path / "safe.armnn", "20.08") == []
    assert_runs_alike(load(tmp_path / "safe.armnn"), network)


def test_weights_are_views_of_one_copy_of_the_file(tmp_path):
    save(small_classifier(), tmp_path / "net.armnn")
    values = [e.op.value for e in load(tmp_path / "net.armnn").order if isinstance(e.op, Constant)]
    assert values
    assert not any(value.base.flags.owndata for value in values)


def test_limits_are_refused_at_once(tmp_path, monkeypatch):
    def rank_nine(records):
        records["input"].outputs[0]["dimensions"] = (1,) * 9

    with pytest.raises(ModelError, match=r"'input'.* rank 9; the limit is 8"):
        load(changed_file(small_classifier(), tmp_path / "rank.armnn", rank_nine))
    with (tmp_path / "huge.armnn").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ModelError, match="limit of 2 GiB"):
        load(tmp_path / "huge.armnn")
    save(small_classifier(), tmp_path / "net.armnn")
    monkeypatch.setattr(limits, "MAX_LAYERS", 10)
    with pytest.raises(ModelError, match="layers; the limit is 10"):
        load(tmp_path / "net.armnn")
