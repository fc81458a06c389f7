"""Each model, its recipe and its result were written by the first release's `atrous edit`."""

from pathlib import Path

import pytest

from atrous.schema import ModelError, Network, apply_recipe, list_layers, load
from atrous.schema.edits.patches import apply_patch
from support.editing import assert_same_results

STORED = Path(__file__).parent / "stored" / "recipe-1"
STARTS = {"new": None, "parts": "classifier"}
STARTS |= {each: each for each in ("classifier", "residual", "segmenter")}
VERBS = (
    "add connect disconnect duplicate extract fix fold import-weights input-shape insert layout "
    "mark-output output-stride paste reinitialise remove remove-output rename set "
    "stride-to-dilation"
)


def recipe(name):
    return (STORED / f"{name}.recipe").read_text("utf-8")


@pytest.mark.parametrize(("name", "start"), STARTS.items())
def test_a_recipe_replays_to_its_result(name, start):
    replayed = apply_recipe(load(STORED / f"{start}.armnn") if start else Network(), recipe(name))
    expected = load(STORED / f"{name}-edited.armnn")
    ours, theirs = (
        sorted((each.name, each.type, each.output.shape) for each in list_layers(network))
        for network in (replayed, expected)
    )
    assert ours == theirs
    assert_same_results(expected, replayed, float32=0)


def test_these_recipes_have_every_verb_of_that_release():
    used = {line.split()[0] for name in STARTS for line in recipe(name).splitlines()[1:]}
    assert used == set(VERBS.split())


def test_what_a_newer_release_wrote_is_refused_as_that():
    for text in ("atrous recipe 2\nfix", 'atrous recipe 1\npaste {"atrous_layers":2}'):
        with pytest.raises(ModelError, match="version"):
            apply_recipe(Network(), text)
    with pytest.raises(ModelError, match="another version of Atrous"):
        apply_patch(Network(), '{"atrous_patch": 2}')
