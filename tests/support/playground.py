"""A folder with one of everything that the window can open."""

from pathlib import Path

import numpy as np

from atrous.schema import save
from support.calibration import small_detector
from support.composites import network_of, silu
from support.control_flow import counting_loop
from support.data_folders import class_folders, colour_segmenter, flags, picture
from support.devices import int8_network
from support.foreign_profiles import litert_log
from support.graphs import staged
from support.networks import small_classifier
from support.stripes import stripe_classifier, write_stripes


def furnish(folder):
    """Write models, data and the like. Returns each model's file, with the data that suits it."""
    stripes, colours = write_stripes(folder / "stripes", 12), class_folders(folder)
    boxes = folder / "boxes"
    (boxes / "labels").mkdir(parents=True)
    for number in range(3):
        picture(boxes / "images" / f"{number}.png", "red")
        (boxes / "labels" / f"{number}.txt").write_text(f"{number} 0.5 0.5 0.4 0.4")
    networks = {
        "stripes.tflite": (stripe_classifier(), stripes),
        "classifier.armnn": (small_classifier(16), stripes),
        "int8.tflite": (int8_network(), colours),
        "silu.onnx": (network_of(silu), None),
        "staged.onnx": (staged(2, 2), colours),
        "segmenter.armnn": (colour_segmenter(), flags(folder / "flags")),
        "detector.onnx": (small_detector(), boxes),
    }
    for name, (network, _) in networks.items():
        save(network, folder / name)
    picture(folder / "picture.png", "blue")
    np.save(folder / "array.npy", np.ones(16, np.float32))
    (folder / "edits.recipe").write_text("atrous recipe 1\nlayout NCHW\nfold\n")
    (folder / "board.log").write_text(litert_log([("CONV_2D", 1.0, "[pick]:0")]))
    models = {folder / name: data for name, (_, data) in networks.items()}
    return models | {Path(counting_loop(folder, start=0)): None}
