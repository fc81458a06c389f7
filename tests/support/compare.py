import numpy as np


def assert_outputs_close(actual, expected, *, float32=1e-5, float16=2e-3, steps=1):
    """Floats within a share of the largest expected value; 8- and 16-bit integers within steps."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind == "f":
            largest = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            allowed = largest * (float16 if wanted.dtype == np.float16 else float32)
        else:
            allowed = steps if wanted.dtype.kind in "iu" and wanted.itemsize <= 2 else 0
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol=0, atol=allowed)
