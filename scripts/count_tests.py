"""Prints "N passed, N failed, N skipped" for JUnit reports of CTest and pytest. Exits 1 on a failure."""

import re
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

# CTest replaces the escape character of a colour code with a note in brackets.
COLOUR = re.compile(r"(\x1b|\[NON-XML-CHAR-0x1B\])\[[0-9;]*m")
GOOGLETEST_RESULT = re.compile(r"\[ +(OK|FAILED|SKIPPED) +\] .* \(\d+ ms\)$", re.MULTILINE)
GOOGLETEST_DISABLED = re.compile(r"YOU HAVE (\d+) DISABLED")
OUTCOMES = {"OK": "passed", "FAILED": "failed", "SKIPPED": "skipped"}


def outcome_of(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    skipped = case.find("skipped")
    if skipped is None:
        return "passed"
    # CTest also lists a program that it could not start as skipped.
    on_purpose = case.get("status") != "notrun" or skipped.get("message", "").startswith("SKIP_")
    return "skipped" if on_purpose else "failed"


def count_case(case: ElementTree.Element) -> Counter[str]:
    """A GoogleTest program counts as its cases, and as one more failure if it crashed."""
    output = COLOUR.sub("", case.findtext("system-out", ""))
    counts = Counter(OUTCOMES[word] for word in GOOGLETEST_RESULT.findall(output))
    counts["skipped"] += sum(map(int, GOOGLETEST_DISABLED.findall(output)))
    outcome = outcome_of(case)
    if counts.total() == 0 or (outcome == "failed" and counts["failed"] == 0):
        counts[outcome] += 1
    return counts


def count_report(path: Path) -> Counter[str]:
    if not path.exists():
        print(f"{path} is missing, which counts as a failure", file=sys.stderr)
        return Counter(failed=1)
    return sum(map(count_case, ElementTree.parse(path).iter("testcase")), Counter())


def main() -> int:
    counts: Counter[str] = sum((count_report(Path(name)) for name in sys.argv[1:]), Counter())
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
