"""Vela, Arm's compiler for Ethos-U, run as a child process on a TFLite file."""

import configparser
import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from atrous.engine.backends import BACKENDS
from atrous.engine.backends.runtimes.child_process import run_tool
from atrous.engine.text_files import read_text
from atrous.schema.errors import ModelError, naming

ACCELERATORS = (
    *(f"u55-{macs}" for macs in (32, 64, 128, 256)),
    *(f"u65-{macs}" for macs in (256, 512)),
    *(f"u85-{macs}" for macs in (128, 256, 512, 1024, 2048)),
)
_USUAL_SYSTEMS = {  # the system configuration and the memory mode, of those in Arm's file
    "u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"),
    "u65": ("Ethos_U65_High_End", "Dedicated_Sram_384KB"),
    "u85": ("Ethos_U85_SYS_DRAM_Mid", "Dedicated_Sram_384KB"),
}
NO_OPERATOR = -1  # the index of work that Vela has added
_PACKAGE = "ethos-u-vela"
_MAX_CONFIG_BYTES = 2**20
_ON_CPU = "Passthrough"
_TABLE = re.compile(r'^<table name="(\w+)">\n<!\[CDATA\[\n(.*?)^\]\]>', re.DOTALL | re.MULTILINE)
_CHATTER = re.compile(r"^(?:Traceback| |Tensor .* has a dynamic signature).*", re.MULTILINE)
_REFUSAL = re.compile(r"^Warning \(supported operators\).*? ofm: '(.*)'\nReason: ((?:.+\n)+)", re.M)


@dataclass(frozen=True)
class VelaOptions:
    """The system around an Ethos-U, and what Vela aims at. The default is Arm's usual system."""

    config: Path | None = None  # an .ini file of one's own, in place of Arm's
    system_config: str | None = None
    memory_mode: str | None = None
    optimize_size: bool = False  # for the least SRAM, instead of the fewest cycles


class VelaSetup(NamedTuple):
    """All that a compilation depends on besides the model, with no choice left open."""

    accelerator: str
    config_text: str
    system_config: str
    memory_mode: str
    optimize_size: bool

    def __str__(self) -> str:
        size = ", optimized for size" * self.optimize_size
        return f"{self.accelerator}, {self.system_config}, {self.memory_mode}{size}"


@dataclass(frozen=True)
class Compilation:
    """Vela's file and its estimates. Operators go by their index in the source file."""

    content: bytes
    clock_hz: float
    cycles: Mapping[int, int]  # of those on the NPU
    on_cpu: frozenset[int]
    reasons: Mapping[str, str]  # why an operator stays on the CPU, by its output's name
    sram_bytes: int
    flash_bytes: int
    dram_bytes: int

    @property
    def has_subgraphs(self) -> bool:
        """Whether the file has several. Vela then gives the figures of the last one only."""
        from ai_edge_litert.schema_py_generated import Model  # slow to import

        return bool(Model.GetRootAs(self.content).SubgraphsLength() > 1)


def title() -> str:
    """Vela's name and version."""
    return f"Vela {metadata.version(_PACKAGE)}"


def find_accelerator(device: str | None) -> str:
    """The accelerator that a position, or a name such as ``Ethos-U55-128``, means."""
    device = device or BACKENDS["ethos-u"].default_device or ""
    name = re.sub(r"[\s_]+", "-", device.strip().lower()).removeprefix("ethos-")
    for position, each in enumerate(ACCELERATORS):
        if name in (each, str(position)):
            return each
    raise ModelError(f"there is no Ethos-U '{device}': choose from {', '.join(ACCELERATORS)}")


def list_sections(config: Path | None) -> tuple[list[str], list[str]]:
    """The system configurations and the memory modes of a file; by default, of Arm's."""
    return _sections(_config_text(config), config)


def resolve(device: str | None, options: VelaOptions) -> VelaSetup:
    """The setup that these choices mean, or ModelError with the choices that there are."""
    accelerator, text = find_accelerator(device), _config_text(options.config)
    systems, modes = _sections(text, options.config)
    usual_system, usual_mode = _USUAL_SYSTEMS[accelerator[:3]]
    return VelaSetup(
        accelerator,
        text,
        _choose("system configuration", options.system_config, systems, usual_system, options),
        _choose("memory mode", options.memory_mode, modes, usual_mode, options),
        options.optimize_size,
    )


def compile_model(model: Path, setup: VelaSetup, waiting: Callable[[], None]) -> Compilation:
    """Compile a file that has a scratch folder to itself. If ``waiting`` raises, Vela is killed."""
    folder, config = model.parent, model.with_name("system.ini")
    config.write_text(setup.config_text, "utf-8")
    arguments = {
        "accelerator-config": f"ethos-{setup.accelerator}",
        "config": config,
        "system-config": setup.system_config,
        "memory-mode": setup.memory_mode,
        "optimise": "Size" if setup.optimize_size else "Performance",
        "output-dir": folder,
    }
    command = ["ethosu.vela", str(model)]
    command += ["--enable-debug-db", *(f"--{name}={value}" for name, value in arguments.items())]
    status, log = run_tool(command, waiting)
    compiled = model.with_name(f"{model.stem}_vela.tflite")
    if status or not compiled.exists():
        lines = _CHATTER.sub("", log).replace(str(model), "the export").strip().splitlines()
        last_words = " ".join(list(dict.fromkeys(filter(None, lines)))[-3:])
        cause = f"it crashed, with signal {-status}" if status < 0 else last_words
        raise ModelError(f"Vela cannot compile this network: {cause}")
    (summary,) = _rows(next(folder.glob("*_summary_*.csv")).read_text("utf-8"))
    database = model.with_name(f"{model.stem}_debug.xml").read_text("utf-8", errors="replace")
    cycles, on_cpu = _by_operator(dict(_TABLE.findall(database)))

    def used(memory: str) -> int:
        return round(float(summary.get(f"{memory}_memory_used", 0)) * 1024)

    return Compilation(
        compiled.read_bytes(),
        float(summary["core_clock"]),
        cycles,
        on_cpu,
        {name: _plain(reason) for name, reason in reversed(_REFUSAL.findall(log))},
        sram_bytes=used("sram"),
        flash_bytes=used("on_chip_flash") + used("off_chip_flash"),
        dram_bytes=used("dram"),
    )


def _config_text(config: Path | None) -> str:
    arms = metadata.distribution(_PACKAGE).locate_file("ethosu/config_files/Arm/vela.ini")
    with naming(path := config or Path(str(arms))):
        return read_text(path, _MAX_CONFIG_BYTES)


def _sections(text: str, config: Path | None) -> tuple[list[str], list[str]]:
    parser = configparser.ConfigParser()
    try:
        parser.read_string(text, "it")
    except configparser.Error as error:
        cause = " ".join(error.message.split())
        raise ModelError(f"it is no configuration for Vela: {cause}", path=config) from None
    names = [each.partition(".") for each in parser.sections()]
    systems, modes = (
        [name for kind, _, name in names if kind == wanted]
        for wanted in ("System_Config", "Memory_Mode")
    )
    if not systems or not modes:
        reason = "Vela needs a [System_Config.NAME] and a [Memory_Mode.NAME] section in it"
        raise ModelError(reason, path=config)
    return systems, modes


def _choose(
    what: str, given: str | None, names: list[str], usual: str, options: VelaOptions
) -> str:
    wanted = given or (names[0] if len(names) == 1 else usual)
    for name in sorted(names, key=lambda each: each != wanted):
        if name.lower() == wanted.lower():
            return name
    fault = f"there is no {what} '{given}'" if given else f"it has more than one {what}"
    raise ModelError(f"{fault}: choose from {', '.join(names)}", path=options.config)


def _rows(table: str) -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(table))


def _by_operator(tables: Mapping[str, str]) -> tuple[dict[int, int], frozenset[int]]:
    """Names are no guide: a softmax becomes some thirty renamed rows. The database has indices."""
    indices = {row["id"]: row["ext_key"] for row in _rows(tables.get("source", ""))}
    cycles: defaultdict[int, int] = defaultdict(int)
    on_cpu = set()
    for row in _rows(tables.get("perf", "")):
        key = indices.get(row["source_id"], "")
        index = int(key) if key.isdecimal() else NO_OPERATOR
        if row["operator"] != _ON_CPU:
            cycles[index] += int(row["op_cycles"])
        elif index != NO_OPERATOR:
            on_cpu.add(index)
    return dict(cycles), frozenset(on_cpu)


def _plain(reason: str) -> str:
    """Vela's lines as one, without the name of a tensor, which can be hundreds of letters."""
    lines = re.sub(r"(DataType \w+) \(.*\)", r"\1", reason).splitlines()
    return ". ".join(line.strip().rstrip(".") for line in lines if line.strip())
