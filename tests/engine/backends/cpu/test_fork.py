import multiprocessing
import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from atrous.engine import Session
from atrous.engine.backends.cpu import threads
from atrous.engine.inputs import sample_inputs
from support.networks import small_classifier

network = small_classifier(256)
inputs, inherited = sample_inputs(network), Session(network, threads=2)
threads.Crowding.threads = lambda self, wanted, now: wanted  # however busy the machine is
(expected,) = inherited.run(inputs)

def work():
    outputs = [each.run(inputs)[0] for each in (inherited, Session(network, threads=2))]
    return outputs, threads.threading.active_count()

with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    outputs, count = pool.submit(work).result()
assert count > 1
for each in (*outputs, inherited.run(inputs)[0]):
    np.testing.assert_array_equal(each, expected)
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_a_worker_forked_after_a_threaded_run_runs_on_threads_too():
    environment = os.environ | {"NUMBA_NUM_THREADS": "2", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", SCRIPT], env=environment, check=True, timeout=300)
