"""The product's folders form layers, and vendors' headers stay in the backends."""

import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.processes import ROOT

# A folder includes only itself and the folders before it.
LAYERS = [
    "torchtitan_cpp/base",
    "torchtitan_cpp/config",
    "torchtitan_cpp/graph",
    "torchtitan_cpp/device",
    "torchtitan_cpp/models",
    "torchtitan_cpp/compile",
    "torchtitan_cpp/runtime",
    "torchtitan_cpp/backends",
    "torchtitan_cpp/optim",
    "float8",
    "parallelisms",
    "torchtitan_cpp/tokenizers",
    "torchtitan_cpp/hub",
    "torchtitan_cpp/data",
    "torchtitan_cpp/checkpoint",
    "torchtitan_cpp/metrics",
    "torchtitan_cpp/report",
    "torchtitan_cpp/train",
    "torchtitan_cpp/generate",
    "torchtitan_cpp/plan",
    "torchtitan_cpp/doctor",
    "torchtitan_cpp/cli",
]
BACKENDS = "torchtitan_cpp/backends"
GENERATED = "embedded/"  # text that the build turns into string literals
VENDOR_HEADER = re.compile(
    r"(mpi|omp)\.h|cuda|cublas|cudnn|nccl|nvrtc|nvml|nvtx|(oneapi/)?dnnl|hwy/|\w+intrin\.h"
)
INCLUDE = re.compile(r'^\s*#\s*include\s*([<"])([^>"]+)', re.MULTILINE)


def layer_of(path: str) -> int | None:
    return next((i for i, folder in enumerate(LAYERS) if path.startswith(f"{folder}/")), None)


def violations(root: Path) -> Iterator[str]:
    """Also checks what a header brings along: one with a vendor's header must not leave the backends."""
    includes = {
        str(path.relative_to(root)): INCLUDE.findall(path.read_text())
        for top in {folder.split("/")[0] for folder in LAYERS}
        for path in (root / top).rglob("*")
        if path.suffix in {".cc", ".h", ".cu", ".cuh"}
    }

    def reaches_vendor(header: str, seen: frozenset[str] = frozenset()) -> bool:
        return bool(VENDOR_HEADER.match(header)) or any(
            reaches_vendor(name, seen | {header}) for _, name in includes.get(header, []) if name not in seen
        )

    for source, headers in sorted(includes.items()):
        own = layer_of(source)
        if own is None:
            yield f"{source} is in no layer"
            continue
        for quote, header in headers:
            other = layer_of(header)
            leaves_backends = other is None or LAYERS[other] == BACKENDS
            if LAYERS[own] != BACKENDS and leaves_backends and reaches_vendor(header):
                yield f"{source} gets a vendor's header through {header}"
            elif other is not None and other > own:
                yield f"{source} includes {header}, of a later layer"
            elif (
                other is None
                and quote == '"'
                and not (VENDOR_HEADER.match(header) or header.startswith(GENERATED))
            ):
                yield f"{source} includes {header}, which is in no layer"


def test_the_product_keeps_to_its_layers():
    assert list(violations(ROOT)) == []


@pytest.mark.parametrize(
    ("source", "text", "complaint"),
    [
        ("torchtitan_cpp/graph/a.cc", '#include "float8/handler.h"', "later layer"),
        ("parallelisms/a.h", "#include <nccl.h>", "vendor"),
        ("torchtitan_cpp/cli/a.cc", '#include "torchtitan_cpp/backends/leaky.h"', "vendor"),
        ("torchtitan_cpp/base/a.cc", '#include "../cli/a.h"', "no layer"),
        ("torchtitan_cpp/misc/a.cc", "", "no layer"),
    ],
)
def test_a_violation_is_found(tmp_path, source, text, complaint):
    for name, content in {source: text, "torchtitan_cpp/backends/leaky.h": "#include <mpi.h>"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    (found,) = violations(tmp_path)
    assert complaint in found
