"""Random sequences of edits, judged by the runtime that each format belongs to."""

import os

import numpy as np
import pytest

from atrous.engine.accuracy.rewrite_check import check_rewrite
from atrous.schema import ModelError, load, save
from atrous.schema.analysis.diff import diff_networks
from atrous.schema.analysis.receptive_field import receptive_fields
from atrous.schema.diagnosis import find_problems, fix_all
from atrous.schema.edits import commands
from atrous.schema.edits.recipes import format_recipe, parse_recipe, replay
from atrous.schema.tensors import INT8, UINT8
from support.editing import (
    assert_exports_rightly,
    residual_network,
    segmenter,
    through,
)
from support.networks import small_classifier
from support.random_edits import random_step, reckless_step
from support.random_networks import quantized
from support.shared import needs_shared

SEEDS = range(int(os.environ.get("ATROUS_EDIT_SEEDS", 18)))
NETWORKS = (residual_network, segmenter, lambda: small_classifier(16))
NUMBERS = (None, None, INT8, None, UINT8)
EXACT = (commands.ConvertLayout, commands.Fold, commands.SetOutputStride, commands.StrideToDilation)


def errors(network):
    return [each for each in find_problems(network) if not each.warning]


def edit_at_random(network, random):
    """Five steps that leave no errors. One that does is undone, unless the fixes mend it."""
    history = []
    for _ in range(60):
        taken = [random_step(network, random), commands.AcceptFixes()]
        try:
            after = taken[0].apply(network)
        except ModelError:
            continue
        receptive_fields(after)
        if isinstance(taken[0], EXACT):
            check = check_rewrite(network, after)
            assert check.agrees, f"{check}\n{format_recipe(history + taken)}"
        after = taken[1].apply(after)
        if after is not network and not errors(after):
            network, history = after, history + taken
        if len(history) == 10:
            break
    return network, history


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("suffix", ["tflite", "onnx", pytest.param("armnn", marks=needs_shared)])
def test_what_has_no_errors_exports_and_runs(suffix, seed, tmp_path):
    base, numbers = NETWORKS[seed % len(NETWORKS)](), NUMBERS[seed % len(NUMBERS)]
    first, last, again = (tmp_path / f"{name}.{suffix}" for name in ("first", "last", "again"))
    original = through(quantized(base, numbers) if numbers else base, first)
    save(original, again)
    untouched = again.read_bytes()

    network, history = edit_at_random(original, np.random.default_rng([seed, len(suffix)]))
    print(format_recipe(history))
    assert history
    # Runtimes round differently, and untrained layers amplify it.
    assert_exports_rightly(network, last, steps=4)

    # Undo is a return to the earlier network, which no edit may have touched.
    save(original, again)
    assert again.read_bytes() == untouched

    save(replay(load(first), parse_recipe(format_recipe(history))), again)
    assert again.read_bytes() == last.read_bytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_a_broken_network_can_be_edited_and_diagnosed(seed):
    random, base = np.random.default_rng(seed), NETWORKS[seed % len(NETWORKS)]()
    network = quantized(base, INT8) if seed % 4 == 0 else base
    for _ in range(25):
        step = reckless_step(network, random)
        print(format_recipe([step])[16:200], end="")
        try:
            after = step.apply(network)
        except ModelError:
            continue
        diff_networks(network, after)
        receptive_fields(after)
        problems = find_problems(after, "neon")
        assert all(each.layer in after.layers for each in problems)
        broken = any(not each.warning for each in after.analysis.problems)
        assert errors(after) or not broken
        assert errors(after) or not errors(fix_all(after))
        network = after if after.layers else network
