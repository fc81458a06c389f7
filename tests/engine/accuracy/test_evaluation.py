import contextlib
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from atrous.engine import RunConfig, Workload
from atrous.engine.accuracy import Samples, Scorer, better_normalization, compare_accuracy
from atrous.engine.accuracy import evaluate as evaluate_workload
from atrous.engine.accuracy.annotations import read_yolo
from atrous.engine.accuracy.class_matching import match_categories, match_folders
from atrous.engine.accuracy.intervals import (
    jackknife_groups,
    jackknife_margin,
    paired_interval,
    wilson_interval,
)
from atrous.engine.accuracy.labels import ClassNames, Labels
from atrous.engine.accuracy.tasks import DetectionTask
from atrous.schema import ModelError
from atrous.schema.layers.dense import FullyConnected
from atrous.schema.layers.reshaping import Reshape
from support.data_folders import (
    class_folders,
    colour_classifier,
    colour_segmenter,
    constant_outputs,
    flags,
    picture,
)
from support.networks import SeededBuilder, taking


def plain(network):
    return Workload(network, RunConfig("reference"))


def evaluate(network, data, **options):
    return evaluate_workload(plain(network), data, **options)


def named(lines, classes=None):
    return Labels("labels.txt", (dict(enumerate(lines)),)).fit(classes or len(lines))


def unnamed(classes):
    return ClassNames(("",) * classes)


LINES = ["n01 x", "n01440764 tench, Tinca tinca", "sea lion", "crane", "crane", "Cardigan, corgi"]
LINES += ["cardigan"]


@pytest.mark.parametrize(
    ("folder", "index"),
    [
        *((each, 1) for each in ("n01440764", "N01440764-fish", "Tench", "tinca_tinca", "001")),
        *((each, 2) for each in ("Sea_Lion", "sea-lion", "07_sea lion", "class_2")),
        ("tench, Tinca tinca", 1),
        ("cardigan", 6),
    ],
)
def test_folders_as_people_name_them(folder, index):
    assert match_folders([folder], named(LINES)).indices == {folder: index}


def test_a_folder_that_is_ambiguous_or_unknown_says_so():
    found = match_folders(["crane", "tench", "yeti", "99"], named(LINES))
    assert found.unmatched == {
        "crane": "matches several classes: name it 3 or 4",
        "yeti": "matches no class",
        "99": "matches no class",
    }
    with pytest.raises(ModelError, match=r"only 1 of its 3 folders .* give a label file"):
        match_folders(["cat", "dog", "5"], unnamed(10))


@pytest.mark.parametrize(
    ("folders", "names", "indices", "guess"),
    [
        (["2"], named(["background", "a", "b"], 2), [1], "the label file's"),
        (["1", "2"], unnamed(2), [0, 1], "counted from 1"),
        (["0", "7"], unnamed(1001), [1, 8], "without the network's background"),
        (["dog", "cat"], unnamed(2), [1, 0], "alphabetical"),
        (["n01443537", "n15075141"], unnamed(1000), [1, 999], "ImageNet's"),
        (["n01440764"], unnamed(1001), [1], "after a background"),
    ],
)
def test_a_guessed_order_or_offset_is_shown(folders, names, indices, guess):
    found = match_folders(folders, names)
    assert [found.indices[each] for each in folders] == indices
    assert guess in found.assumed[0]


def test_a_detectors_classes_are_matched_by_name_or_through_cocos_gaps():
    gappy = named(["person", "???", "cat"])
    assert match_categories({7: "Cat", 9: "yeti"}, gappy, are_indices=False) == (
        {7: 2},
        ["the network does not detect yeti"],
    )
    assert match_categories({}, gappy, are_indices=True)[0] == {0: 0, 1: 2}
    assert match_categories({}, unnamed(90), are_indices=True)[0][79] == 89
    assert match_categories({13: "", 90: ""}, unnamed(80), are_indices=False)[0][13] == 11
    assert match_categories({}, unnamed(80), are_indices=True) == (None, [])


def test_a_label_file_in_the_folder_and_one_more_level_are_found(tmp_path):
    class_folders(tmp_path)
    found = evaluate(colour_classifier((0, 2, 1)), tmp_path)
    assert [(each.truth, each.answer) for each in found.samples[::2]] == [
        ("blue", "lime"),
        ("lime", "blue"),
        ("red", "red"),
    ]


def test_arrays_serve_a_network_that_takes_no_picture_and_a_nan_is_wrong(tmp_path):
    for index, values in enumerate([[3, 1, 2], [0, 5, 1], [9, 0, 1]]):
        (tmp_path / str(index)).mkdir()
        np.save(tmp_path / str(index) / "x.npy", np.float32(values))
    found = evaluate(taking((1, 3)), tmp_path)
    assert (found.score, found.assumed) == (2 / 3, ())
    net = SeededBuilder()
    nans = net.constant(np.full((3, 3), np.nan, np.float32))
    broken = evaluate(net.returning(net.add(FullyConnected(), net.input((1, 3)), nans)), tmp_path)
    assert (broken.metrics["top5"], broken.failures) == (0, 3)


def test_wrong_labels_outputs_and_layouts_are_refused(tmp_path):
    folder = class_folders(tmp_path)
    (tmp_path / "many.txt").write_text("\n".join("abcdefg"))
    for network, options, message in (
        (colour_classifier(), {"labels": tmp_path / "many.txt"}, "7 labels, but .* 3 classes"),
        (colour_classifier(), {"task": "segment"}, r"\(1×3\) are no map of classes"),
        (colour_segmenter(), {}, "go in masks/"),
    ):
        with pytest.raises(ModelError, match=message):
            evaluate(network, folder, **options)


@pytest.mark.parametrize("resizing", ["stretch", "crop", "letterbox"])
def test_masks_are_scored_where_the_picture_lay(tmp_path, resizing):
    folder = flags(tmp_path, 3)
    mask = np.array(Image.open(folder / "masks" / "0.png"))
    mask[:8, 16:], mask[8:, :16] = 0, 255
    Image.fromarray(mask).save(folder / "masks" / "0.png")
    (folder / "masks" / "1.png").unlink()
    Image.new("RGB", (32, 16), "red").save(folder / "masks" / "2.png")
    network = colour_segmenter()
    found = evaluate(network, Samples(folder, network, None, resizing))
    assert found.metrics == pytest.approx({"miou": 0.5, "pixel_accuracy": 2 / 3})
    assert "no mask" in found.skipped["images/1.png"]
    assert "colours" in found.skipped["images/2.png"]


def test_black_and_white_masks_are_two_classes(tmp_path):
    for path in (flags(tmp_path) / "masks").iterdir():
        Image.open(path).point(lambda x: 255 * (x > 0)).save(path)
    found = evaluate(colour_segmenter(order=(0, 2)), tmp_path)
    assert (found.score, len(found.classes)) == (1, 2)
    assert "255 in the masks is class 1" in found.assumed[-1]


@pytest.mark.parametrize(
    "text",
    [
        "3 0.5 0.5 0.2 0.4",
        "\ufeff3.0\t.5\t.5\t.2\t.4\t0.99\r\n\r\n",
        "class,x,y,w,h\n3,0.5,0.5,0.2,0.4\n,,,,",
        "Boxes of 2024\n3;0,5;0,5;0,2;0,4",
        '"3","0,5","0,5","0,2","0,4"',
        "3, 0.5, 0.5, 0.2, 0.4  # a cat",
        "3 0.4 0.3 0.6 0.3 0.5 0.7",
    ],
)
def test_yolo_text_as_people_save_it(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    assert read_yolo(tmp_path / "a.txt") == [pytest.approx((0.3, 0.4, 0.7, 0.6, 3, False, 1))]


@pytest.mark.parametrize(
    "text", ["cat .5 .5 .2 .4", "3 120 80 40 40", "3 .5 .5", "<xml/>", ".5 .5 .2 .4 3"]
)
def test_other_text_is_refused_with_its_line(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(ModelError, match=r"a\.txt: line 1"):
        read_yolo(tmp_path / "a.txt")


@pytest.mark.parametrize("form", ["yolo", "coco"])
def test_map_is_what_pycocotools_makes_of_the_whole_set(tmp_path, form):
    random, size = np.random.default_rng(0), (200, 100)
    boxes = np.hstack([random.uniform(0, 0.5, (12, 2)), random.uniform(0.1, 0.4, (12, 2))])
    classes, scores = random.integers(0, 3, 12), random.uniform(0.1, 1, 12)
    rows = np.column_stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:], scores, classes])
    data = {"images": [], "annotations": [], "categories": [{"id": 5 * x} for x in range(3)]}
    (tmp_path / "labels").mkdir()
    for number in range(4):
        picture(tmp_path / "images" / f"{number}.PNG", "red", size)
        data["images"] += [
            {"id": number, "file_name": f"{number}.PNG", "width": 200, "height": 100}
        ]
        for row in random.permutation(12)[: 2 * number]:  # the first has no object, and no file
            x, y, width, height = box = boxes[row] + random.uniform(0, 0.03, 4)
            known = {"image_id": number, "category_id": 5 * int(classes[row]), "area": 1}
            known |= {"iscrowd": int(form == "coco" and row % 4 == 0), "bbox": [*box * (size * 2)]}
            data["annotations"].append({"id": len(data["annotations"]) + 1, **known})
            if form == "yolo":
                with (tmp_path / "labels" / f"{number}.TXT").open("a") as file:
                    print(classes[row], x + width / 2, y + height / 2, width, height, file=file)
    (tmp_path / "labels" / "val.json").write_text(json.dumps(data))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(tmp_path / "labels" / "val.json")
        answers = [
            {"image_id": number, "category_id": 5 * kind, "bbox": [*box], "score": score}
            for number in range(4)
            for box, kind, score in zip(boxes * (size * 2), classes, scores, strict=True)
        ]
        judge = COCOeval(truth, truth.loadRes(answers), "bbox")
        judge.evaluate(), judge.accumulate(), judge.summarize()
    found = evaluate(constant_outputs([rows]), tmp_path)
    assert 0.05 < found.score < 0.9
    assert list(found.metrics.values()) == pytest.approx(judge.stats[:2])
    tallies = [each.tally for each in found.samples]
    slow = [DetectionTask.metrics(tallies[:at] + tallies[at + 1 :])[0]["map"] for at in range(4)]
    assert found.replicates == pytest.approx(slow)


def test_a_flat_folder_is_scored_against_the_original(tmp_path):
    for colour in ("red", "lime", "blue"):
        picture(tmp_path / f"{colour}.png", colour)
    scorer = Scorer(Samples(tmp_path, colour_classifier()))
    found = scorer(plain(colour_classifier((0, 2, 1))))
    assert (found.title, found.score) == ("top-1 agreement", 1 / 3)


def test_a_change_is_taken_over_the_shared_samples(tmp_path):
    network, labels = colour_classifier(), tmp_path / "labels.txt"
    samples = Samples(class_folders(tmp_path), network)
    before = evaluate(network, samples, labels=labels)
    after = evaluate(colour_classifier((0, 2, 1)), samples.only(samples.names[3:]), labels=labels)
    change = compare_accuracy(before, after)
    assert (change.drop, change.verdict) == (pytest.approx(100 / 3), "within noise")
    assert [each.name for each, _ in change.changed] == ["lime/1.png"]


def test_a_far_better_normalization_is_named(tmp_path):
    for number in range(600):
        picture(tmp_path / str(number % 2) / f"{number}.png", (number % 2 * 200,) * 3, (1, 1))
    net = SeededBuilder()
    weights, bias = net.constant(np.eye(2, 1, -1, np.float32)), net.constant(np.float32([100, 0]))
    flat = net.add(Reshape((1, 1)), net.input((1, 1, 1, 1)))
    network = net.returning(net.add(FullyConnected(), flat, weights, bias))
    samples = Samples(tmp_path, network)
    found = evaluate(network, samples)
    assert (found.score, better_normalization(plain(network), samples, found)) == (0.5, "raw")


def test_the_intervals_hold_the_truth_95_times_in_100():
    random, held = np.random.default_rng(0), []
    for _ in range(600):
        lost, won, _ = random.multinomial(100, [0.06, 0.02, 0.92])
        low, high = paired_interval(lost, won, 100)
        least, most = wilson_interval(random.binomial(100, 0.8) / 100, 100)
        values = random.normal(size=8)
        margin = jackknife_margin([values[rest].mean() for rest in jackknife_groups(8)])
        held.append([low < 0.04 < high, least < 0.8 < most, abs(values.mean()) < margin])
    np.testing.assert_allclose(np.mean(held, 0), 0.955, atol=0.03)
