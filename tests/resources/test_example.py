from importlib import resources

from atrous.engine import Session
from atrous.engine.inputs import read_inputs
from atrous.schema import load

FOLDER = resources.files("atrous.resources")


def test_example_is_small_dilated_and_labels_its_picture():
    network = load(FOLDER / "example.armnn")
    assert len((FOLDER / "example.armnn").read_bytes()) < 1_000_000
    assert max(getattr(layer.op, "dilation", (1, 1)) for layer in network.listed) == (4, 4)
    [scores] = Session(network, "reference").run(read_inputs(network, FOLDER / "example.png"))
    labels = (FOLDER / "example_labels.txt").read_text().split()
    places = [(120, 8), (36, 34), (44, 94), (94, 58)]
    found = [labels[scores[0, row, column].argmax()] for row, column in places]
    assert found == ["background", "disc", "square", "triangle"]
