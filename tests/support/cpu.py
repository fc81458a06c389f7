"""Holding the cpu backend against `reference`."""

from atrous.engine import Session
from atrous.engine.backends.cpu.kernels import Kernel, noting_kernels
from atrous.engine.inputs import sample_inputs
from atrous.engine.program import StepKind
from support.compare import assert_outputs_close


def checked_kernels(network, threads=1, tolerance=1e-4, **options):
    """The kernel of each step, once the outputs have proved right."""
    session, inputs = Session(network, threads=threads, **options), sample_inputs(network)
    session.run(sample_inputs(network, 1))  # leaves other values in reused buffers
    expected = Session(network, "reference").run(inputs)
    assert_outputs_close(session.run(inputs), expected, float32=tolerance)
    return [step.kernel for step in session.program.steps if step.kind is not StepKind.GAP]


def uses(network, factory):
    """Whether the network's plan calls this kernel."""
    with noting_kernels() as noted:
        Session(network)
    return Kernel(factory) in noted
