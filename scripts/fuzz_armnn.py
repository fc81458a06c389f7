"""Coverage-guided fuzzing of the .armnn codec, reader and writer: `make fuzz-armnn`.

Arguments go to libFuzzer, as in `ARGS=-max_total_time=600`. The inputs that it finds
useful stay in build/fuzz for the next run, and any that fails is saved there as crash-*.
"""

import sys
import tempfile
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

with atheris.instrument_imports(include=["atrous.schema"]):
    from support.armnn_damage import seed_files, try_everything


def main():
    inputs = ROOT / "build" / "fuzz" / "inputs"
    inputs.mkdir(parents=True, exist_ok=True)
    seed_files(inputs)
    options = ["-max_total_time=120", "-timeout=10", "-rss_limit_mb=1500", "-max_len=16384"]
    options.append(f"-artifact_prefix={inputs.parent}/")
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [sys.argv[0], str(inputs), *options, *sys.argv[1:]]
        atheris.Setup(arguments, lambda data: try_everything(data, Path(scratch)))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
