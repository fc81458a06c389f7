"""Taking turns at the engine, with its kernels compiled beforehand."""

import re
import subprocess
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from PySide6.QtCore import QObject

from atrous.app.jobs import Job, Jobs, Worker
from atrous.engine.backends import background_command, choose_method, find_backend, warmup_command
from atrous.engine.session import Session, require_runnable
from atrous.engine.workload import RunConfig, Workload
from atrous.schema.ir.network import Network
from atrous.schema.tensors import Array

Result = TypeVar("Result")
_IDLE_SECONDS = 3.0


class RunQueue(QObject):
    """Lets one job run networks at a time, since two would spoil each other's timings.

    Between jobs, a child process compiles the kernels that no network has needed yet.
    """

    def __init__(self, jobs: Jobs) -> None:
        super().__init__(jobs)
        self._jobs = jobs
        self._workers: list[Worker] = []
        self._turn = threading.Lock()
        self._compiler: subprocess.Popen[str] | None = None
        self._tried: set[tuple[str, ...]] = set()
        self._remaining: set[str] = set()  # backends that may have such kernels
        self._background: subprocess.Popen[bytes] | None = None
        self._pause = threading.Timer(_IDLE_SECONDS, self._compile_the_rest)
        self._closed = False

    def new_worker(self) -> Worker:
        self._workers.append(self._jobs.new_worker())
        self._workers[-1].cancelled.connect(self._stop_compiler_if_idle)
        return self._workers[-1]

    def in_turn(self, work: Callable[[Job], Result]) -> Callable[[Job], Result]:
        def wait_and_work(job: Job) -> Result:
            while not self._turn.acquire(timeout=0.02):
                job(0, 0, "Waiting")
            try:
                self._stop_background()
                return work(job)
            finally:
                if self._remaining:
                    self._pause = threading.Timer(_IDLE_SECONDS, self._compile_the_rest)
                    self._pause.daemon = True
                    self._pause.start()
                self._turn.release()
                if job.cancelled:
                    self._stop_compiler_if_idle()

        return wait_and_work

    def workload(
        self,
        job: Job,
        network: Network,
        config: RunConfig,
        inputs: list[Array],
        *,
        timed_only: bool = False,
    ) -> Workload:
        """On a worker, in its turn: a workload that is ready to plan, and that Cancel reaches."""
        require_runnable(network)
        workload = Workload(network, _with_valid_methods(config, network), inputs)
        self.compile_for(job, workload.network, config if timed_only else config.runnable)
        job.on_cancel(workload.cancel)
        return workload

    def compile_for(self, job: Job, network: Network, config: RunConfig) -> None:
        """Compile missing kernels in a child process: a compiler may hold the GIL for minutes."""
        if not find_backend(config.backend).warmup:
            return
        job(0, 0, "Loading kernels")
        self._follow_compiler(job)
        command = warmup_command(network, config.backend, lambda: Session(network, config.backend))
        self._remaining.add(config.backend)
        # If the child fails, planning compiles here instead, and reports the cause.
        if command and tuple(command) not in self._tried:
            job(0, 0, "Compiling kernels")
            self._compiler = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                errors="replace",
            )
            self._follow_compiler(job)
            self._tried.add(tuple(command))

    def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        self._stop_compiler_if_idle()
        self._closed = True
        self._stop_background()

    def _compile_the_rest(self) -> None:
        if not self._turn.acquire(blocking=False):
            return
        try:
            for backend in list(self._remaining):
                command = background_command(backend)
                if not command:
                    self._remaining.discard(backend)
                elif not (self._background or self._compiler or self._closed):
                    quiet = subprocess.DEVNULL
                    self._background = subprocess.Popen(
                        command, stdin=quiet, stdout=quiet, stderr=quiet
                    )
            if self._closed:
                self._stop_background()
        finally:
            self._turn.release()

    def _stop_background(self) -> None:
        """It would spoil timings. The kernels that it has finished stay in the cache."""
        self._pause.cancel()
        child, self._background = self._background, None
        if child:
            if child.poll() is not None:  # done, or unable to: either way, not to be run again
                self._remaining.clear()
            child.terminate()
            child.wait()

    def _follow_compiler(self, job: Job) -> None:
        """A job that an edit replaces leaves the child running, for the next job to follow."""
        if compiler := self._compiler:
            assert compiler.stdout
            job(0, 0, "Compiling kernels")
            for line in compiler.stdout:
                if counts := re.fullmatch(r"([0-9]+) ([0-9]+)\s*", line):
                    job(int(counts[1]), int(counts[2]), "Compiling kernels")
            compiler.communicate()
            self._compiler = None
            job(0, 0, "Planning")

    def _stop_compiler_if_idle(self) -> None:
        compiler = self._compiler
        if compiler and not any(worker.busy for worker in self._workers):
            compiler.terminate()
            compiler.wait()


def _with_valid_methods(config: RunConfig, network: Network) -> RunConfig:
    """The configuration without forced methods that an edit has ruled out. Undo restores them."""
    methods = {
        layer: method
        for layer, method in config.methods.items()
        if layer in network.layers
        and method
        in choose_method(network, layer, config.backend, device=config.device).alternatives
    }
    return replace(config, methods=methods)
