"""Runs clang-tidy on the given sources, skipping those that were clean before with exactly the same inputs.

A header is checked as part of each source that includes it.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROGRAM = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "torchtitan_cpp" / "clang-tidy"

Entry = dict[str, str]  # of compile_commands.json


@functools.cache
def digest_of(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


@functools.cache
def clang_flags(compiler: str) -> list[str]:
    """Leaves warnings to g++, and borrows its omp.h, less an attribute that Clang cannot parse."""
    headers = subprocess.check_output([compiler, "-print-file-name=include"], text=True).strip()
    return ["-w", f"-idirafter{headers}", "-D__malloc__(...)=__malloc__"]


def fingerprint(entry: Entry, version: str) -> str | None:
    """Covers the tool, its settings, the command and every file read. None if preprocessing fails."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    listing = subprocess.run(
        [*command, "-M"], cwd=entry["directory"], capture_output=True, text=True, check=False
    )
    if listing.returncode != 0:
        return None
    inputs = [Path(entry["directory"], name) for name in shlex.split(listing.stdout.replace("\\\n", " "))[1:]]
    settings = [
        folder / ".clang-tidy" for folder in Path(entry["file"]).parents if folder.is_relative_to(ROOT)
    ]
    state = hashlib.sha256(" ".join([version, *command]).replace(str(ROOT), "").encode())
    for path in [Path(__file__), *filter(Path.exists, settings), *inputs]:
        state.update(digest_of(path))
    return state.hexdigest()


def is_clean(entry: Entry, version: str) -> bool:
    key = fingerprint(entry, version)
    if key and (CACHE / key).exists():
        return True
    extra = [f"--extra-arg={flag}" for flag in clang_flags(shlex.split(entry["command"])[0])]
    command = [PROGRAM, "-p", str(BUILD), "--quiet", *extra, entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
    elif key:
        (CACHE / key).touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("sources", nargs="+", type=Path)
    arguments = parser.parse_args()

    database = {
        Path(entry["file"]): entry for entry in json.loads((BUILD / "compile_commands.json").read_text())
    }
    sources = sorted((path.resolve() for path in arguments.sources), key=lambda path: -path.stat().st_size)
    for source in sources:
        if source not in database:
            print(f"clang-tidy: {source} is not built here, so it is not checked")
    entries = [database[source] for source in sources if source in database]

    CACHE.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([PROGRAM, "--version"], text=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        clean = list(pool.map(lambda entry: is_clean(entry, version), entries))
    print(f"clang-tidy: {sum(clean)} of {len(clean)} sources are clean")
    return 0 if all(clean) else 1


if __name__ == "__main__":
    sys.exit(main())
