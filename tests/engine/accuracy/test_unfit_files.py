import numpy as np
from PIL import Image

from atrous.engine.accuracy.agreement import measure_agreement
from atrous.engine.workload import RunConfig, Workload
from atrous.schema import load
from support.onnx_models import model_of, normal, stored


def test_a_file_that_cannot_be_read_or_run_is_named_and_skipped(tmp_path):
    graph = "(float[1,3,h,w] x) => (float[1,2,p,q] y) { y = Conv (x, k) }"
    network = load(stored(tmp_path, model_of(graph, k=normal(2, 3, 3, 3))))
    Image.new("RGB", (9, 7)).save(tmp_path / "a.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:45])
    np.savez(tmp_path / "empty.npz")
    np.save(tmp_path / "integers.npy", np.ones((1, 3, 4, 4), np.int64))
    np.save(tmp_path / "rank.npy", normal(3, 4))
    np.save(tmp_path / "small.npy", normal(1, 3, 1, 1))
    np.save(tmp_path / "text.npy", np.full((1, 3, 4, 4), "a"))
    np.save(tmp_path / "z.npy", normal(1, 3, 4, 5))
    workload = Workload(network, RunConfig("reference"))
    found = measure_agreement(workload, workload, tmp_path)
    assert [each.name for each in found.files] == ["a.png", "z.npy"]
    unfit = ["cut.png", "empty.npz", "integers.npy", "rank.npy", "small.npy", "text.npy"]
    assert [each.split(": ")[0] for each in found.skipped] == [str(tmp_path / n) for n in unfit]
