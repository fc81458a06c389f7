import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
# Tests run in several processes; BLAS threads that spin in each would only slow the others.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
