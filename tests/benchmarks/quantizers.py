"""The quantizers that Atrous is measured against: each takes a float ONNX file to a QDQ one."""

import contextlib
import functools
import io
import logging
import os

import onnx

import benchmarks.peers  # noqa: F401 - it turns ONNX Runtime's and OpenVINO's telemetry off

os.environ["NNCF_CI"] = "1"  # and this, NNCF's
STRIDE = 10  # samples whose tensors ONNX Runtime holds at once


def onnxruntime(method, source, target, feeds):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __len__(self):
            return len(feeds)

        def set_range(self, start_index, end_index):
            self.rest = iter(feeds[start_index:end_index])

        def get_next(self):
            return next(self.rest, None)

    logging.disable(logging.WARNING)
    with contextlib.redirect_stdout(io.StringIO()):
        quantization.quant_pre_process(source, target, skip_symbolic_shape=True)
        quantization.quantize_static(
            target,
            target,
            Reader(),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            extra_options={"CalibStridedMinMax": STRIDE},
        )


def nncf(source, target, feeds):
    import nncf

    nncf.disable_logging()
    with contextlib.redirect_stdout(io.StringIO()):
        model = nncf.quantize(onnx.load(source), nncf.Dataset(feeds), subset_size=len(feeds))
    onnx.save(model, target)


QUANTIZERS = {
    "ONNX Runtime, MinMax": functools.partial(onnxruntime, "MinMax"),
    "ONNX Runtime, Percentile": functools.partial(onnxruntime, "Percentile"),
    "NNCF": nncf,
}
