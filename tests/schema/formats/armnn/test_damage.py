"""Whatever is done to a file, opening it gives a network or a ModelError."""

import random

import pytest

from atrous.schema import ModelError, load, save
from support.armnn_damage import seed_files, try_everything, with_nonsense
from support.networks import small_classifier


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return seed_files(tmp_path_factory.mktemp("seeds"))


def test_file_that_is_cut_anywhere_is_refused(tmp_path):
    path = tmp_path / "net.armnn"
    save(small_classifier(8), path)
    data = path.read_bytes()
    for length in range(0, len(data) - 8, 61):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"net.armnn: .*(empty|cut short)"):
            load(path)


@pytest.mark.parametrize("seed", range(2))
def test_corrupted_file_opens_or_is_refused(seed, files, tmp_path):
    chance, opened = random.Random(seed), 0
    for _ in range(400):
        data = bytearray(chance.choice(files).read_bytes())
        for _ in range(chance.choice([1, 1, 2, 8])):
            value = chance.choice([0, 1, 2, 3, 4, 5, 255, chance.randrange(256)])
            data[chance.randrange(len(data)) & chance.choice([-1, -4])] = value
        opened += try_everything(bytes(data), tmp_path)
    assert 40 < opened < 360


@pytest.mark.parametrize("seed", range(2))
def test_well_formed_nonsense_opens_or_is_refused(seed, files, tmp_path):
    chance = random.Random(seed)
    changed = (with_nonsense(chance.choice(files).read_bytes(), chance) for _ in range(400))
    assert 200 < sum(try_everything(data, tmp_path) for data in changed) < 400


@pytest.mark.parametrize("data", [bytes(64), b"\xff" * 64, b"plain text, and no model at all\n"])
def test_foreign_bytes_are_refused(data, tmp_path):
    (tmp_path / "net.armnn").write_bytes(data)
    with pytest.raises(ModelError, match="damaged"):
        load(tmp_path / "net.armnn")
