"""A machine and workloads whose times are scripted, so that no test reads a real clock."""

from types import SimpleNamespace

import numpy as np

from atrous.engine.profiling.sources.local import Machine
from atrous.engine.program import Step
from atrous.engine.workload import Workload
from atrous.schema.ir.selection import find_layer


class ScriptedMachine(Machine):
    """`slowdown(time)` multiplies whatever runs at that time."""

    def __init__(self, slowdown=lambda time: 1.0, free_cores=2.0):
        self.time, self.slowdown, self.free_cores = 0.0, slowdown, free_cores
        self.log = []

    def now(self):
        return self.time

    def spare_core_seconds(self):
        return self.time * self.free_cores


class ScriptedWorkload(Workload):
    """`steps` maps the names of a step's layers, such as "stem+stem_relu", to milliseconds."""

    def __init__(self, machine, network, steps, *, first_run_ms=0.0):
        super().__init__(network)
        self.machine, self.first_run_ms = machine, first_run_ms
        self.seconds = self.last = np.array(list(steps.values())) / 1e3
        program = SimpleNamespace(
            steps=[
                Step(tuple(find_layer(network, name).id for name in names.split("+")), "scripted")
                for names in steps
            ],
            removed=frozenset(),
            device="a script",
            activation_bytes=0,
            notes=(),
            step_seconds=lambda: self.last,
        )
        self._session = SimpleNamespace(
            program=program, network=network, backend="scripted", threads=1, run=self._advance
        )

    def _advance(self, inputs):
        self.last = self.seconds * self.machine.slowdown(self.machine.time)
        self.machine.time += self.last.sum() + self.first_run_ms / 1e3
        self.first_run_ms = 0.0
        self.machine.log.append(self)


def noisy(seed, deviation=0.05, interrupted=0.1):
    """Jitter, runs that lose their core for a while, and a load that rises and falls."""
    random = np.random.default_rng(seed)

    def slowdown(time):
        lost = random.uniform(0, 3) if random.random() < interrupted else 0
        return random.lognormal(0, deviation) * (1.3 + 0.3 * np.sin(7 * time + seed)) + lost

    return slowdown
