import errno

import pytest

from atrous.schema import ModelError, load, save
from atrous.schema.files import replacing
from support.networks import small_classifier


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "modèle 1.armnn"
    path.write_text("old")

    def write_half():
        with replacing(path) as staged:
            staged.write_text("ne")
            raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(ModelError, match=r"modèle 1\.armnn: cannot write it: No space left"):
        write_half()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_permissions_and_writes_through_links(tmp_path):
    real, link = tmp_path / "real.armnn", tmp_path / "link.armnn"
    real.touch(0o640)
    link.symlink_to(real)
    save(small_classifier(), link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o640
    assert load(real).outputs[0].shape == (1, 10)


@pytest.mark.parametrize(
    ("name", "release", "message"),
    [
        ("nowhere/a.armnn", None, "cannot write it"),
        ("a.pb", None, "suffix"),
        ("a.armnn", "21.02", "20.08 or 23.08"),
        ("a.onnx", "20.08", "only an .armnn file"),
    ],
)
def test_a_save_that_cannot_work_leaves_no_file(tmp_path, name, release, message):
    with pytest.raises(ModelError, match=message):
        save(small_classifier(), tmp_path / name, release)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("written", ["armnn", "tflite", "onnx"])
@pytest.mark.parametrize("named", ["ARMNN", "tflite", "onnx"])
def test_a_wrong_suffix_is_recognised(tmp_path, written, named):
    save(small_classifier(), tmp_path / f"a.{written}")
    path = (tmp_path / f"a.{written}").rename(tmp_path / f"b.{named}")
    if written == named.lower():
        assert load(path).source.format == written
    else:
        with pytest.raises(ModelError, match=rf"rename it to \.{written}"):
            load(path)


def test_a_link_to_a_blob_of_a_download_cache_gives_way(tmp_path):
    blob, link = tmp_path / "1f3a", tmp_path / "link.armnn"
    blob.write_text("downloaded")
    link.symlink_to(blob)
    assert "no longer a link" in save(small_classifier(), link)[-1]
    assert (blob.read_text(), load(link).outputs[0].shape) == ("downloaded", (1, 10))
