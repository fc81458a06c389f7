"""The layout pass: NHWC to NCHW and back, with the same results."""
