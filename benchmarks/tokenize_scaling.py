"""Times `titan tokenize` on corpora of 100 MB and 1 GB, made by repeating a JSON Lines sample.

Usage: tokenize_scaling.py SAMPLE.jsonl [titan's flags, such as --model.tokenizer_path=...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TITAN = Path(__file__).resolve().parent.parent / "build" / "bin" / "titan"


def measure(label: str, command: list[str]) -> None:
    started = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status != 0:
        sys.exit(f"{command} failed")
    wall, cpu = time.monotonic() - started, usage.ru_utime + usage.ru_stime
    print(f"{label}: {wall:.2f} s, {cpu:.2f} s of CPU, at most {usage.ru_maxrss >> 10} MiB", flush=True)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sample = Path(sys.argv[1]).read_bytes().rstrip() + b"\n"
    for megabytes in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            corpus = Path(folder, "corpus.jsonl")
            with corpus.open("wb") as file:
                file.writelines([sample] * max(1, round(megabytes * 1e6 / len(sample))))
            time.sleep(3)  # the cache does not trust the times of a file that has just been written
            flags = [f"--training.dataset_path={corpus}", f"--training.token_cache_dir={folder}/cache"]
            for run, more in (("first", []), ("cached", []), ("verified", ["--verify"])):
                label = f"{corpus.stat().st_size / 1e6:.0f} MB, {run}"
                measure(label, [str(TITAN), "tokenize", *flags, *more, *sys.argv[2:]])


if __name__ == "__main__":
    main()
