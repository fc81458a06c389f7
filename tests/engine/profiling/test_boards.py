"""A board over ssh: a real client and a real sshd, joined by pipes."""

import json
import shutil
import signal
import subprocess
import sys
import threading
import time
import venv

import psutil
import pytest

from atrous.app.cli import main
from atrous.engine import Board, Cancelled, RunConfig, Workload, check_board
from atrous.engine.backends.runtimes.board import connect, disconnect_boards
from atrous.engine.backends.runtimes.probe import system
from atrous.engine.profiling import Budget, Verdict, compare, profile, sweep
from atrous.schema import ModelError, save
from atrous.schema.edits import SetParameters
from support.networks import small_classifier
from support.sshd import ssh_board  # noqa: F401

NETWORK, BOARD, FEW = small_classifier(), Board("board"), Budget(runs=4)
DELEGATE = """
#include <stdio.h>
#include <stdlib.h>
static int prepare(void *context, void *delegate) { return 0; }
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
  void **delegate = calloc(16, sizeof(void *));
  FILE *file = fopen(values[0], "w");
  fputs(keys[0], file);
  fclose(file);
  delegate[1] = prepare;
  return delegate;
}
void tflite_plugin_destroy_delegate(void *delegate) { free(delegate); }
"""


@pytest.fixture
def board(ssh_board):  # noqa: F811
    return ssh_board


def on(board=BOARD, backend="litert", network=NETWORK):
    return Workload(network, RunConfig(backend, 1, board=board))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_clean(board):
    return not board.processes() and not list(board.scratch.iterdir())


@pytest.mark.parametrize(("backend", "runtime"), [("litert", "LiteRT"), ("onnxruntime", "ONNX")])
def test_the_layers_times_come_back_with_the_boards_name(board, tmp_path, capsys, backend, runtime):
    save(NETWORK, tmp_path / "a.armnn")
    words = [str(tmp_path / "a.armnn"), "--backend", backend, "--runs", "4", "--json"]
    assert main(["profile", *words, "--board", "board"]) == 0
    found = json.loads(capsys.readouterr().out)
    work = [step["macs"] for step in found["steps"] if step["macs"]]
    assert work == [each.macs for each in NETWORK.analysis.resolved.values() if each.macs]
    assert (found["runs"], found["estimated"]) == (4, False)
    assert found["median_ms"] > 0 < sum(step["median_ms"] for step in found["steps"])
    assert found["device"].startswith(f"{system.cpu_name()}, {runtime}")
    disconnect_boards()
    wait_until(lambda: is_clean(board))


def test_one_login_serves_all_and_a_model_is_sent_once(board, tmp_path):
    larger = on(network=small_classifier(size=256))
    found = compare(on(), larger, Budget(runs=24))
    assert found.difference.verdict is Verdict.SLOWER
    assert found.after.whose.startswith("litert, 1 thread, on board: ")
    sent = connect(BOARD).bytes_sent
    compare(on(), on(network=small_classifier(size=256)), FEW)
    assert connect(BOARD).bytes_sent == sent
    (point,) = sweep(on(), "depthwise", ["dilation=2"], FEW)
    save(point.network, tmp_path / "edit.tflite")
    assert connect(BOARD).bytes_sent == sent + (tmp_path / "edit.tflite").stat().st_size
    assert point.drift > 0
    assert board.logins == 1


def test_the_board_keeps_only_the_latest_models(board):
    for dilation in range(1, 12):
        edited = SetParameters("depthwise", {"dilation": dilation}).apply(NETWORK)
        assert profile(on(network=edited), Budget(runs=1)).steps
    assert len(list(board.scratch.rglob("*.tflite"))) == 7


@pytest.mark.parametrize(
    "host", ["-oProxyCommand=x", "pi@-x", "a b", "a;b", "$(x)", "`x`", "a'b", "a\nb", ""]
)
def test_a_host_cannot_become_an_option_or_a_command(host):
    with pytest.raises(ModelError, match="is no host"):
        Board(host)


def test_a_path_stays_text_and_a_login_may_print(board):
    python = board.script("my $(touch hit); 'python'", "printf 'Welcome!\\nno line end'")
    assert "tflite" in check_board(Board("tester@board", python)).runtimes
    assert not (board.home / "hit").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (Board("stranger"), "Host key verification failed. Run `ssh stranger` once"),
        (Board("locked"), "Permission denied .* `ssh-copy-id locked`"),
        (Board("board", "python9"), "no 'python9' on board: install Python 3"),
        (
            Board("board", "~/bare/bin/python"),
            "no LiteRT on board: run .* pip install ai-edge-litert",
        ),
        (Board("board", "~/full"), "cannot store the model on board: File too large. Make room"),
        (Board("board", delegate="/no/such.so"), "cannot run this network: /no/such.so: cannot"),
    ],
)
def test_each_obstacle_has_its_message(board, given, message):
    venv.create(board.home / "bare", symlinks=True)
    board.script("full", "ulimit -f 100")
    known = (board.folder / "known_hosts").read_text()
    with pytest.raises(ModelError, match=message):
        profile(on(given, network=small_classifier(size=128)), FEW)
    assert (board.folder / "known_hosts").read_text() == known
    disconnect_boards()
    wait_until(lambda: is_clean(board))


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("sh -c 'echo no such name >&2; exit 255'", "cannot reach nowhere: no such name$"),
        ("/no/ssh", "cannot start '/no/ssh'"),
    ],
)
def test_a_failure_of_ssh_itself_ends_a_sweep(monkeypatch, command, message):
    monkeypatch.setenv("ATROUS_SSH", command)
    with pytest.raises(ModelError, match=message):
        sweep(on(Board("nowhere")), "depthwise", ["dilation=2"], FEW)


def midway(act):
    """A progress function that acts once, when measuring has begun."""
    pending = [act]

    def progress(done, total, doing):
        if doing == "Measuring" and pending:
            pending.pop()()

    return progress


def test_a_crash_is_reported_and_the_connection_carries_on(board):
    def crash():
        worker = board.processes()[-1]
        worker.suspend()
        threading.Timer(0.3, lambda: (worker.send_signal(signal.SIGSEGV), worker.resume())).start()

    with pytest.raises(ModelError, match=r"LiteRT on board .* crashed \(Segmentation fault\)"):
        profile(on(), FEW, midway(crash))
    assert profile(on(), FEW).steps
    assert board.logins == 1


def test_a_lost_connection_is_reported_and_opened_again(board):
    def cut():
        (ssh,) = (each for each in psutil.Process().children() if each.name() == "ssh")
        ssh.kill()

    with pytest.raises(ModelError, match="the connection to board was lost"):
        profile(on(), FEW, midway(cut))
    wait_until(lambda: is_clean(board))
    assert profile(on(), FEW).steps


def test_cancel_ends_a_run_that_would_never_end(board):
    stuck = []

    def progress(done, total, doing):
        if stuck:
            raise Cancelled
        if doing == "Measuring":
            stuck.append(board.processes()[-1])
            stuck[0].suspend()

    with pytest.raises(Cancelled):
        profile(on(), FEW, progress)
    wait_until(lambda: not stuck[0].is_running())
    assert profile(on(), FEW).steps
    assert board.logins == 1


def test_a_killed_atrous_leaves_nothing_on_the_board(board, tmp_path):
    save(NETWORK, tmp_path / "a.tflite")
    words = ["profile", "a.tflite", "--backend", "litert", "--board", "board", "--runs", "99999999"]
    with subprocess.Popen([sys.executable, "-m", "atrous.app", *words], cwd=tmp_path) as atrous:
        try:
            wait_until(lambda: list(board.scratch.rglob("*.tflite")))
        finally:
            atrous.kill()
    wait_until(lambda: is_clean(board))


def test_a_provider_is_named_or_refused(board):
    assert (
        "with CPUExecutionProvider"
        in profile(on(Board("board", provider="cpu"), "onnxruntime"), FEW).device
    )
    with pytest.raises(ModelError, match=r"no provider 'Acl': choose from .*CPUExecutionProvider"):
        profile(on(Board("board", provider="Acl"), "onnxruntime"), FEW)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_an_external_delegate_is_loaded_with_its_options(board):
    library, seen = board.home / "delegate.so", board.home / "seen"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DELEGATE.encode())
    found = profile(
        on(Board("board", delegate=str(library), delegate_options=(f"key={seen}",))), FEW
    )
    assert seen.read_text() == "key"
    assert (found.steps, found.device.endswith("with delegate.so")) == ((), True)
    assert "external delegate" in found.notes[0]


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("devices/platform/soc/soc:firmware/get_throttled", "50000", ""),  # only in the past
        ("devices/platform/soc/soc:firmware/get_throttled", "50005", "its supply voltage"),
        ("class/thermal/cooling_device0/cur_state", "2", "it is too hot"),
        ("devices/system/cpu/cpufreq/policy0/scaling_max_freq", "600000", "its clock is limited"),
    ],
)
def test_throttling_and_the_cpu_are_read_from_linuxs_files(tmp_path, file, text, reason):
    files = {
        "sys/class/thermal/cooling_device0/type": "cpufreq-cpu0",
        "sys/devices/system/cpu/cpufreq/policy0/cpuinfo_max_freq": "1800000",
        "proc/device-tree/model": "A Board\0",
        "proc/cpuinfo": "CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: 0xd08\n\n" * 2,
        f"sys/{file}": text,
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    found = system.throttling(tmp_path)
    assert (found.startswith(reason), bool(found)) == (True, bool(reason))
    assert system.cpu_name(tmp_path) == "A Board, Cortex-A72"
