import numpy as np
import pytest

from atrous.engine import Session
from atrous.engine.accuracy.labels import read_labels
from atrous.engine.accuracy.postprocess import Box, Detections, agreement, decode_outputs
from atrous.engine.inputs import read_inputs
from atrous.schema import ModelError, load
from support.networks import SeededBuilder
from support.shared import MODELS, needs_shared

NAMES = ["cat", "sea lion", "tench, Tinca tinca"]
FILES = {
    "plain": "cat\nsea lion\ntench, Tinca tinca\n",
    "windows": "\ufeffcat\r\nsea lion \r\ntench, Tinca tinca\r\n\r\n",
    "old mac": "cat\rsea lion\rtench, Tinca tinca",
    "spaced": "\ncat\n\nsea lion\n\ntench, Tinca tinca\n",
    "background": "background\ncat\nsea lion\ntench, Tinca tinca",
    "comment": "# classes\n# of a model\ncat\nsea lion\ntench, Tinca tinca",
    "numbered": "0  cat\n1  sea lion\n2  tench, Tinca tinca",
    "from one": "1: cat\n2: sea lion\n3: tench, Tinca tinca",
    "unordered": "2\ttench, Tinca tinca\n0\tcat\n1\tsea lion",
    "spreadsheet": 'My classes;\nid;name\n0;cat\n;\n1;sea lion\n2;"tench, Tinca tinca"\n',
    "quoted": '"0","cat"\n"1","sea lion"\n"2","tench, Tinca tinca"',
    "number last": 'name,id\ncat,0\nsea lion,1\n"tench, Tinca tinca",2',
    "columns": 'index,mid,display_name,x\n0,m,cat,\n1.0,m,sea lion,\n2,,"tench, Tinca tinca",y',
    "synsets": "n02123045 cat\nn02077923 sea lion\nn01440764 tench, Tinca tinca",
    "python": "{0: 'cat',\n 1: 'sea lion',\n 2: 'tench, Tinca tinca'}",
    "yaml": "names:\n  0: cat\n  1: sea lion\n  2: tench, Tinca tinca",
    "data set": "path: x\nnames: [cat, sea lion, 'tench, Tinca tinca']\nnc: 3",
    "json": '["cat", "sea lion", "tench, Tinca tinca"]',
    "keras": '{"0": ["n1", "cat"], "1": ["n2", "sea lion"], "2": ["n3", "tench, Tinca tinca"]}',
    "config": '{"id2label": {"0": "cat", "1": "sea lion", "2": "tench, Tinca tinca"}}',
    "inverted": '{"cat": 0, "sea lion": 1, "tench, Tinca tinca": 2}',
    "label map": "".join(
        f'item {{\n name: "/m/0"\n id: {i + 1}\n display_name: "{x}"\n}}\n'
        for i, x in enumerate(NAMES)
    ),
}


@pytest.fixture
def labels(tmp_path):
    def write(text):
        (tmp_path / "labels.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_labels(tmp_path / "labels.txt")

    return write


def prediction(array, labels=None):
    net = SeededBuilder()
    return decode_outputs(net.returning(net.input(array.shape, array.dtype)), [array], labels)


@pytest.mark.parametrize("form", FILES)
def test_labels_as_people_save_them(labels, form):
    assert labels(FILES[form]).names(3) == NAMES


def test_labels_that_look_like_something_else(labels):
    assert labels("20 km/h\n30 km/h").names(2) == ["20 km/h", "30 km/h"]
    assert labels("0\n1\n2").names(3) == ["0", "1", "2"]
    assert labels("cat,dog").names(2) == ["cat", "dog"]
    assert labels("cat\ndog").names(3) == ["background", "cat", "dog"]
    assert labels("cat\n\ndog").names(3) == ["cat", "1", "dog"]
    assert labels("0 cat\n3 dog").names(4) == ["cat", "1", "2", "dog"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n \n", "no labels"), ("cat\ndog".encode("utf-16"), "UTF-16"), ('{"a": {}}', "JSON")],
)
def test_unusable_labels_are_refused(labels, text, message):
    with pytest.raises(ModelError, match=f"labels.txt: .*{message}"):
        labels(text)


def test_logits_become_probabilities(labels):
    found = prediction(np.log(np.float32([[1, 6, 3]])) + 5, labels(FILES["plain"]))
    assert [(each.label, round(each.score, 3)) for each in found.entries[:2]] == [
        ("sea lion", 0.6),
        (NAMES[2], 0.3),
    ]


def test_labels_of_another_model_are_not_used(labels):
    found = prediction(np.eye(1, 10, 1, dtype=np.float32), labels(FILES["plain"]))
    assert found.entries[0].label == "1"
    assert found.note == "labels.txt has 3 labels, but the network has 10 classes"


@pytest.mark.parametrize("form", ["NHWC", "NCHW", "classes", "mask"])
def test_segmentation_maps(form):
    classes = np.tile([0, 1, 1, 1, 0], (2, 1))
    scores = np.eye(3, dtype=np.float32)[classes][None]
    array = {
        "NHWC": scores,
        "NCHW": scores.transpose(0, 3, 1, 2),
        "classes": classes[None],
        "mask": scores[..., 1:2] * 8 - 4,
    }[form]
    found = prediction(array)
    assert found.classes.tolist() == classes.tolist()
    assert found.entries == ((1, "1", 0.6), (0, "0", 0.4))


def test_other_outputs_have_no_reading():
    assert prediction(np.zeros((1, 896, 16), np.float32)) is None
    assert prediction(np.zeros((1, 1), np.float32)) is None


def test_detections_agree_whatever_their_order_and_their_weak_boxes():
    cat, dog = Box(0, 0, 0.5, 0.5, 1, "cat", 0.9), Box(0.5, 0.5, 1, 1, 2, "dog", 0.8)
    weak, moved = dog._replace(index=7, score=0.2), cat._replace(left=0.4)
    assert agreement(Detections((cat, dog, weak)), Detections((dog, cat))) == 1
    assert agreement(Detections((cat, dog)), Detections((moved, dog))) == 0.5


@needs_shared
@pytest.mark.parametrize(
    ("model", "names", "expected"),
    [
        ("mobilenet_v2_int8.tflite", "imagenet", "Egyptian cat"),
        ("resnet18_f32_onnx.onnx", "imagenet", "Egyptian cat"),
        ("deeplabv3_257_f32_onnx.onnx", "pascal_voc", "cat"),
        ("ssd_mobilenet_v1_uint8-armnn.armnn", "coco", "cat"),
    ],
)
def test_real_models_see_the_cat(model, names, expected):
    network = load(MODELS / model)
    outputs = Session(network).run(read_inputs(network, MODELS / "photos" / "cat.png"))
    found = decode_outputs(network, outputs, read_labels(MODELS / "labels" / f"{names}.txt"))
    assert (found.boxes if isinstance(found, Detections) else found.entries)[0].label == expected


def test_a_signal_is_not_taken_for_class_scores():
    builder = SeededBuilder()
    builder.output(builder.input((1, 1, 256)))
    network = builder.finish()
    outputs = [np.linspace(-1, 1, 256, dtype=np.float32).reshape(1, 1, 256)]
    assert decode_outputs(network, outputs) is None
    assert decode_outputs(network, outputs, task="classify").task == "classify"
