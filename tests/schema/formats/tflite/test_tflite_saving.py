"""Saving a TFLite model changes only what was edited."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from atrous.engine.inputs import sample_inputs
from atrous.schema import ModelError, limits, load, save
from atrous.schema.edits import commands
from atrous.schema.edits.input_size import set_input_shapes
from atrous.schema.edits.parameters import apply_settings
from atrous.schema.ir.builder import Builder
from atrous.schema.ir.selection import find_layer
from atrous.schema.layers.boundary import Constant, Opaque
from atrous.schema.layers.geometry import Layout
from atrous.schema.passes.layout.convert import convert_layout
from atrous.schema.tensors import symbol_names
from support.compare import assert_outputs_close
from support.shared import MODELS, needs_shared, stored_arrays
from support.tflite_models import (
    RELU6,
    Model,
    assert_written_rightly,
    edited,
    ints,
    metadata,
    normal,
    operators,
    record,
    run,
    run_in_litert,
    tree,
    unpacked,
)


def two_convolutions(batch=1, side=8):
    model = Model()
    x = model.input((batch, side, side, 3), name="image")
    x = model.conv(x, normal(4, 3, 3, 3), fused=RELU6, to=model.tensor((1, 8, 8, 4), name="first"))
    y = model.conv(x, normal(2, 3, 3, 4), to=model.tensor((1, 8, 8, 2), name="second"), version=2)
    entries = [
        [record("TensorMap", name=name, tensorIndex=at)] for name, at in (("in", 0), ("out", y))
    ]
    model.root.signatureDefs = [
        record("SignatureDef", signatureKey="classify", inputs=entries[0], outputs=entries[1])
    ]
    model.root.metadata = [record("Metadata", name="licence", buffer=model.buffer(b"MIT"))]
    model.main.outputs.append(y)
    return model


def tensor_named(path, name):
    return next(each for each in unpacked(path).subgraphs[0].tensors if each.name == name.encode())


def signature(path):
    model = unpacked(path)
    (only,), tensors = model.signatureDefs, model.subgraphs[0].tensors
    return {
        e.name.decode(): tensors[e.tensorIndex].name.decode() for e in only.inputs + only.outputs
    }


@needs_shared
@pytest.mark.parametrize("path", sorted(MODELS.glob("*.tflite")), ids=lambda path: path.stem)
def test_an_unedited_shared_model_keeps_every_record(path, tmp_path):
    saved = tmp_path / "saved.tflite"
    assert save(load(path), saved) == []
    assert tree(unpacked(saved)) == tree(unpacked(path))
    assert zipfile.is_zipfile(saved) == zipfile.is_zipfile(path)


@needs_shared
@pytest.mark.parametrize("name", ["tiny_resnet8_f32", "tiny_kws_int8", "ultraface_rfb320_f32"])
def test_a_shared_model_in_the_other_layout_is_saved_with_its_own_operators(name, tmp_path):
    path = MODELS / f"{name}.tflite"
    network = load(path)
    inputs = stored_arrays(path, "in", network.inputs)
    expected = stored_arrays(path, "out", network.outputs)
    saved = assert_written_rightly(convert_layout(network, Layout.NCHW), tmp_path, inputs, expected)
    assert operators(saved).count("TRANSPOSE") == operators(path).count("TRANSPOSE")


def test_a_parameter_edit_changes_its_operator_and_the_shapes_after_it(tmp_path):
    given = two_convolutions().saved(tmp_path)
    saved = assert_written_rightly(edited(load(given), "first", "stride=2,1"), tmp_path)
    expected = unpacked(given)
    main = expected.subgraphs[0]
    main.operators[0].builtinOptions.strideH = 2
    for tensor in main.tensors:
        if tensor.name in (b"first", b"second"):
            tensor.shape = ints(1, 4, 8, tensor.shape[3])
    assert tree(unpacked(saved)) == tree(expected)


def test_a_dilated_depthwise_convolution_gets_the_version_that_knows_dilation(tmp_path):
    model = Model()
    options = record("DepthwiseConv2DOptions", strideH=1, strideW=1, depthMultiplier=1)
    inputs = [model.input((1, 8, 8, 3)), normal(1, 3, 3, 3), normal(3)]
    y = model.add("DEPTHWISE_CONV_2D", inputs, options, to=model.tensor(name="filter"))
    network = edited(load(model.saved(tmp_path, y)), "filter", "dilation=2")
    saved = assert_written_rightly(network, tmp_path)
    assert [code.version for code in unpacked(saved).operatorCodes] == [2]


def test_an_edited_hybrid_layer_keeps_its_weights_and_options(tmp_path):
    model = Model()
    weights = model.constant(np.arange(-16, 16, dtype=np.int8).reshape(4, 8), scale=0.1)
    options = record("FullyConnectedOptions", asymmetricQuantizeInputs=True)
    y = model.tensor(name="dense")
    model.add("FULLY_CONNECTED", [model.input((2, 8)), weights, -1], options, to=y, version=9)
    given, saved, inputs = model.saved(tmp_path, y), tmp_path / "saved.tflite", [normal(2, 8)]
    save(edited(load(given), "dense", "keep_dims=true"), saved)
    assert_outputs_close(run_in_litert(saved, inputs), run_in_litert(given, inputs), float32=0)
    (operator,) = unpacked(saved).subgraphs[0].operators
    assert operator.builtinOptions.asymmetricQuantizeInputs
    assert operator.builtinOptions.keepNumDims


def test_removing_a_layer_drops_its_weights_and_the_signature_follows(tmp_path):
    network = commands.Remove(("second",)).apply(load(two_convolutions().saved(tmp_path)))
    saved = assert_written_rightly(network, tmp_path)
    assert operators(saved) == ["CONV_2D"]
    assert normal(2, 3, 3, 4).tobytes() not in saved.read_bytes()
    assert signature(saved) == {"in": "image", "out": "second"}
    assert len(unpacked(saved).operatorCodes) == 1


def test_an_output_before_a_fused_activation_parts_the_two(tmp_path):
    builder = Builder(network := load(two_convolutions().saved(tmp_path)))
    builder.output(find_layer(network, "first").port(), name="raw")
    saved = assert_written_rightly(builder.finish(), tmp_path)
    assert operators(saved) == ["CONV_2D", "RELU6", "CONV_2D"]
    assert signature(saved) == {"in": "image", "out": "second", "raw": "raw"}


def test_new_weights_leave_a_shared_buffer_alone(tmp_path):
    model = Model()
    first = model.constant(normal(4), name="first")
    second = model.tensor((4,), name="second", buffer=model.main.tensors[first].buffer)
    y = model.add("MAXIMUM", [model.add("MINIMUM", [model.input((4,)), first]), second])
    network = load(model.saved(tmp_path, y))
    changed = replace(find_layer(network, "first"), op=Constant(normal(4, seed=1)))
    assert_written_rightly(network.with_layers(changed), tmp_path)


def test_new_values_leave_a_constant_alone_where_it_is_a_parameter(tmp_path):
    model = Model()
    both = model.constant(ints(3, 2), name="both")
    x = model.add("RESHAPE", [model.input((6,), "int32"), both], to=model.tensor(None, "int32"))
    y = model.add("MAXIMUM", [x, both], to=model.tensor(None, "int32"))
    network = load(model.saved(tmp_path, y))
    changed = replace(find_layer(network, "both"), op=Constant(ints(1, 0)))
    assert_written_rightly(network.with_layers(changed), tmp_path)


def test_a_placeholder_shape_of_a_custom_operator_does_not_block_the_save(tmp_path):
    model = with_custom_operator(True)
    model.main.tensors[model.main.operators[1].outputs[0]].shape = [1]
    given = model.saved(tmp_path)
    save(load(given), tmp_path / "saved.tflite")
    assert tree(unpacked(tmp_path / "saved.tflite")) == tree(unpacked(given))


def test_a_renamed_layer_renames_its_tensor(tmp_path):
    network = commands.Rename("first", "stem").apply(load(two_convolutions().saved(tmp_path)))
    saved = assert_written_rightly(network, tmp_path)
    assert find_layer(load(saved), "stem").op.type_name == "Convolution2d"


def test_appended_files_survive_an_edit_and_are_named_when_dropped(tmp_path):
    given = two_convolutions().saved(tmp_path)
    with zipfile.ZipFile(given, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    network = edited(load(given), "second", "padding=0,2,1,0")
    saved = assert_written_rightly(network, tmp_path)
    with zipfile.ZipFile(saved) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
        (entry,) = archive.infolist()
    # Readers in C trust the directory's own offset, where Python's would correct it.
    assert int.from_bytes(saved.read_bytes()[-6:-2], "little") > entry.header_offset > 0
    dropped = " ".join(save(network, tmp_path / "other.onnx"))
    assert all(name in dropped for name in ("'labels.txt'", "'licence'", "'classify'"))


def test_a_zip_inside_a_buffer_is_not_an_appended_one(tmp_path):
    model, packed = two_convolutions(), io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("inner.txt", "text")
    model.root.metadata[0].buffer = model.buffer(packed.getvalue())
    network = load(model.saved(tmp_path))
    assert "inner.txt" not in " ".join(network.source.extras)
    assert packed.getvalue() in assert_written_rightly(network, tmp_path).read_bytes()


def test_a_memory_plan_is_dropped_only_after_an_edit(tmp_path):
    model = two_convolutions()
    model.root.metadata[0].name = "OfflineMemoryAllocation"
    network, saved = load(model.saved(tmp_path)), tmp_path / "saved.tflite"
    assert save(network, saved) == []
    assert "OfflineMemoryAllocation" in save(edited(network, "first", "stride=2"), saved)[0]
    assert unpacked(saved).metadata == []


def test_weights_are_aligned(tmp_path):
    saved = assert_written_rightly(load(two_convolutions().saved(tmp_path)), tmp_path)
    for weights in (normal(4, 3, 3, 3), normal(2, 3, 3, 4), normal(2)):
        assert saved.read_bytes().index(weights.tobytes()) % 16 == 0


def test_a_model_too_large_for_a_flatbuffer_has_its_weights_after_it(tmp_path, monkeypatch):
    network = load(two_convolutions().saved(tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_FLATBUFFER_BYTES", 100)
        saved = assert_written_rightly(network, tmp_path)
    model = unpacked(saved)
    weights = [model.buffers[each.buffer] for each in model.subgraphs[0].tensors if each.buffer]
    assert all(each.offset > 1 and each.size and each.data is None for each in weights)
    assert metadata(saved) == {"licence": b"MIT", "buffer_location": b"outside flatbuffers"}
    save(load(saved), tmp_path / "again.tflite")
    assert (tmp_path / "again.tflite").read_bytes() == saved.read_bytes()
    for name in ("first", "first/relu6", "second"):
        network = commands.Remove((name,)).apply(load(saved) if name == "first" else network)
    assert metadata(assert_written_rightly(network, tmp_path)) == {"licence": b"MIT"}


def test_dynamic_dimensions_survive_an_edit(tmp_path):
    network = edited(
        load(two_convolutions(-1, -1).saved(tmp_path)), "first", "stride=2", "padding=1"
    )
    assert symbol_names(network.inputs[0].shape) == ("batch", "height", "width", None)
    for size in (9, 12):
        saved = assert_written_rightly(network, tmp_path, [normal(2, size, 10, 3)])
    assert tensor_named(saved, "image").shapeSignature.tolist() == [-1, -1, -1, 3]


def test_dynamic_dimensions_too_small_for_the_network_get_a_stand_in(tmp_path):
    model = Model()
    y = model.conv(model.input((1, -1, -1, 3)), normal(2, 3, 3, 3), padding=1)
    given = model.saved(tmp_path, y)
    network = load(given)
    assert network.outputs[0].shape == (1, 222, 222, 2)
    saved = assert_written_rightly(network, tmp_path, [normal(1, 5, 6, 3)])
    assert tree(unpacked(saved)) == tree(unpacked(given))


def test_fixing_dynamic_dimensions_drops_the_signatures(tmp_path):
    network = set_input_shapes(load(two_convolutions(-1).saved(tmp_path)), ["2,6,6,3"])
    image = tensor_named(assert_written_rightly(network, tmp_path), "image")
    assert image.shape.tolist() == [2, 6, 6, 3]
    assert symbol_names(load(tmp_path / "written.tflite").inputs[0].shape) == symbol_names(
        network.inputs[0].shape
    )


def test_a_transposed_convolution_follows_a_new_input_size_and_a_dynamic_batch(tmp_path):
    model = Model()
    options = record("TransposeConvOptions", strideH=2, strideW=2)
    inputs = [ints(1, 8, 8, 2), normal(2, 3, 3, 3), model.input((-1, 4, 4, 3))]
    y = model.add("TRANSPOSE_CONV", inputs, options, to=model.tensor(name="up"))
    network = load(model.saved(tmp_path, y))
    assert_written_rightly(set_input_shapes(network, ["1,5,7,3"]), tmp_path)
    assert_written_rightly(edited(network, "up", "stride=3"), tmp_path, [normal(2, 4, 4, 3)])


def with_custom_operator(known_shape):
    model = Model()
    x = model.conv(model.input((1, 8, 8, 3)), normal(4, 3, 3, 3), to=model.tensor(name="before"))
    middle = model.tensor((1, 8, 8, 4) if known_shape else None)
    x = model.add("Sharpen", [x, -1, ints(7)], to=middle, customOptions=[1, 2, 3], version=4)
    model.main.outputs.append(
        model.conv(x, normal(2, 3, 3, 4), fused=RELU6, to=model.tensor(name="after"))
    )
    return model


@pytest.mark.parametrize("known_shape", [True, False])
def test_a_custom_operator_is_kept_while_the_rest_is_edited(known_shape, tmp_path):
    given = with_custom_operator(known_shape).saved(tmp_path)
    network, saved = load(given), tmp_path / "saved.tflite"
    assert [each.op.kind for each in network.order if isinstance(each.op, Opaque)] == ["Sharpen"]
    save(edited(edited(network, "before", "dilation=2"), "after", "dilation=3"), saved)
    old, new = (unpacked(path).subgraphs[0].operators for path in (given, saved))
    assert tree(new[1]) == tree(old[1])
    assert [new[at].builtinOptions.dilationHFactor for at in (0, 2)] == [2, 3]
    assert new[2].builtinOptions.fusedActivationFunction == RELU6
    assert tree(unpacked(saved).operatorCodes[1]) == tree(unpacked(given).operatorCodes[1])


def test_an_edit_that_needs_unknown_shapes_is_refused_by_name(tmp_path):
    network = edited(load(with_custom_operator(False).saved(tmp_path)), "after", "padding=1,0,0,0")
    with pytest.raises(ModelError, match=r"'after'.*shapes are not known"):
        save(network, tmp_path / "saved.tflite")


def test_an_axis_is_not_lost_behind_unknown_shapes(tmp_path):
    model = with_custom_operator(False)
    y = model.tensor(name="last")
    model.add("SOFTMAX", [model.main.outputs.pop()], record("SoftmaxOptions", beta=1), to=y)
    network = load(model.saved(tmp_path, y))
    save(edited(network, "last", "beta=2"), tmp_path / "saved.tflite")
    with pytest.raises(ModelError, match=r"'last'.*shapes are not known"):
        save(edited(network, "last", "axis=1"), tmp_path / "saved.tflite")


@pytest.mark.parametrize("suffix", ["armnn", "onnx"])
def test_a_custom_operator_cannot_leave_its_format(suffix, tmp_path):
    network = load(with_custom_operator(True).saved(tmp_path))
    with pytest.raises(ModelError, match="Sharpen"):
        save(network, tmp_path / f"saved.{suffix}")
    assert not (tmp_path / f"saved.{suffix}").exists()


def test_control_flow_and_its_subgraphs_still_run_after_an_edit(tmp_path):
    model = Model()
    main = model.main
    for name in ("NEG", "ABS"):
        model.main = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[], name=name)
        model.root.subgraphs.append(model.main)
        model.main.outputs.append(model.add(name, [model.input((2, 3))], to=model.tensor((2, 3))))
    model.main = main
    flag, x = model.input((1,), "bool"), model.input((2, 3))
    x = model.add("EXP", [x], to=model.tensor((2, 3), name="first"))
    branches = record("IfOptions", thenSubgraphIndex=1, elseSubgraphIndex=2)
    network = load(
        model.saved(tmp_path, model.add("IF", [flag, x], branches, to=model.tensor((2, 3))))
    )
    assert not network.analysis.problems
    save(edited(network, "first", "operation=Sin"), tmp_path / "saved.tflite")
    inputs = [np.array([True]), normal(2, 3)]
    assert_outputs_close(run_in_litert(tmp_path / "saved.tflite", inputs), [-np.sin(inputs[1])])


def test_an_operator_newer_than_the_schema_is_kept_unless_its_options_are_lost(tmp_path):
    model = Model()
    y = model.add("SOFTMAX", [model.input((4,))], record("SoftmaxOptions"), to=model.tensor((4,)))
    model.root.operatorCodes[0].builtinCode = 900
    given = model.saved(tmp_path, y)
    save(load(given), tmp_path / "saved.tflite")
    assert tree(unpacked(tmp_path / "saved.tflite")) == tree(unpacked(given))
    model.main.operators[0].builtinOptionsType = 250
    with pytest.raises(ModelError, match=r"operator 900.*newer"):
        save(load(model.saved(tmp_path)), tmp_path / "saved.tflite")


def test_fields_newer_than_the_schema_are_reported(tmp_path):
    model = Model()
    longer = record("Conv2DOptions", strideW=1, strideH=1)
    y = model.add("SOFTMAX", [model.input((4,))], longer)
    model.main.operators[0].builtinOptionsType = 9  # SoftmaxOptions, which has one field
    network = load(model.saved(tmp_path, y))
    assert "fields" in network.source.notes[0]
    assert "fields" in save(network, tmp_path / "saved.tflite")[0]


@needs_shared
@pytest.mark.parametrize("settings", [["dilation=2"], ["padding=1,0,2,0"], ["layout=NCHW"]])
def test_an_edited_int8_model_stays_in_integers(settings, tmp_path):
    network = load(MODELS / "tiny_vww_int8.tflite")
    layer = next(each for each in network.order if each.op.type_name == "DepthwiseConvolution2d")
    network = apply_settings(network, layer.id, settings)
    save(network, tmp_path / "saved.tflite")
    inputs = sample_inputs(network)
    assert_outputs_close(
        run_in_litert(tmp_path / "saved.tflite", inputs), run(network, inputs), steps=5
    )
    assert not {"DEQUANTIZE", "TRANSPOSE"} & set(operators(tmp_path / "saved.tflite"))
