"""Runs clang-tidy on the given sources, skipping those that were clean before with exactly the same inputs.

A header is checked as part of each source that includes it. Most of the time goes to the standard library's
headers, so the sources that the build compiles as one unit are checked as one too.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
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


def flags_of(entry: Entry) -> tuple[str, ...]:
    """The compiler and its options, without the files."""
    command = shlex.split(entry["command"])
    return tuple(command[: command.index("-o")])


def fingerprint(entry: Entry, version: str) -> str | None:
    """Covers the tool, its settings, the command and every file read. None if preprocessing fails."""
    command = [*flags_of(entry), entry["file"]]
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


def run_together(entries: list[Entry]) -> subprocess.CompletedProcess[str]:
    compiler, *flags = flags_of(entries[0])
    folder = Path(entries[0]["file"]).parent
    settings = next(path for parent in (folder, *folder.parents) if (path := parent / ".clang-tidy").exists())
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        unit.writelines(f'#include "{entry["file"]}"  // NOLINT\n' for entry in entries)
        unit.flush()
        source = [unit.name, f"--config-file={settings}"] if len(entries) > 1 else [entries[0]["file"]]
        command = [PROGRAM, "--quiet", *source, "--", *flags, *clang_flags(compiler)]
        return subprocess.run(
            command, cwd=entries[0]["directory"], capture_output=True, text=True, check=False
        )


def clean_among(entries: list[Entry]) -> list[Entry]:
    """Prints the findings in the others."""
    result = run_together(entries)
    if result.returncode == 0:
        return entries
    print(result.stdout or result.stderr, flush=True)
    faulty = set(re.findall(r"^(\S+):\d+:\d+: error: ", result.stdout, re.MULTILINE))
    compiled = "[clang-diagnostic-error]" not in result.stdout
    in_sources_only = compiled and bool(faulty) and faulty <= {entry["file"] for entry in entries}
    return [entry for entry in entries if in_sources_only and entry["file"] not in faulty]


def group(entries: list[Entry]) -> list[list[Entry]]:
    """Largest first."""
    groups: dict[object, list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry["unit"], Path(entry["file"]).parent), []).append(entry)
    return sorted(groups.values(), key=len, reverse=True)


def read_database() -> dict[Path, Entry]:
    """An entry for each source. Its "unit" is what the build compiles: itself, or a file that lists it."""
    database = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        listed = re.findall(r'#include "(.+)"', unit.read_text()) if unit.parent.name == "Unity" else [unit]
        for source in (Path(name).resolve() for name in listed):
            database[source] = {**entry, "file": str(source), "unit": str(unit)}
    return database


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("sources", nargs="+", type=Path)
    arguments = parser.parse_args()

    database = read_database()
    sources = sorted(path.resolve() for path in arguments.sources)
    for source in sources:
        if source not in database:
            print(f"clang-tidy: {source} is not built here, so it is not checked")
    entries = [database[source] for source in sources if source in database]

    CACHE.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([PROGRAM, "--version"], text=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        keys = pool.map(lambda entry: fingerprint(entry, version), entries)
        records = {entry["file"]: CACHE / key for entry, key in zip(entries, keys, strict=True) if key}
        pending = [
            entry for entry in entries if not (entry["file"] in records and records[entry["file"]].exists())
        ]
        faulty = len(pending)
        for clean in pool.map(clean_among, group(pending)):
            faulty -= len(clean)
            for entry in clean:
                if entry["file"] in records:
                    records[entry["file"]].touch()
    print(f"clang-tidy: {len(entries) - faulty} of {len(entries)} sources are clean")
    return 1 if faulty else 0


if __name__ == "__main__":
    sys.exit(main())
