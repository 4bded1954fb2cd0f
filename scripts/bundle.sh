#!/usr/bin/env bash
# Packs the program with Open MPI and every other library but CUDA's and the C and C++ runtimes, for an offline GPU
# host. docs/doctor.md describes the archive.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

if (($# > 1)) || [[ ${1-} == -* ]]; then die "usage: $0 [ARCHIVE.tar.gz]"; fi
archive=${1:-$build/titan-bundle.tar.gz}
readonly most_bytes=$((40 << 20))
readonly host_libraries='^(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv|stdc\+\+|gcc_s|cu[a-zA-Z_]*|nv.*|nccl))\.so'
# Those that ranks on one host use. The others would bring in InfiniBand, UCX and libfabric.
readonly mpi_plugins='^mca_(allocator|bml|btl_(self|vader)|coll_(basic|libnbc|self|tuned)|errmgr|ess_(env|hnp|pmi|singleton)|filem|grpcomm|iof|odls_default|oob|osc_sm|plm_isolated|pmix_(ext.*|pmix.*|isolated)|pml_ob1|reachable_weighted|regx|rmaps_round_robin|rml|routed|rtc|schizo_(ompi|orte)|shmem|state)[_.]'

prepare() {
  install_dependencies product tests
  configure TITAN_TESTS=ON
  build_targets product hardware_test
}

mpi_folder() { ompi_info --path "$1" --parsable | cut -d: -f3-; }

# Prints "name path" for each library that the files load.
libraries_of() { ldd "$@" | awk '$2 == "=>" { print $1, $3 }' | sort -u; }

copy_mpi() {
  local plugin pmix
  cp -L "$(command -v orterun)" "$stage/bin/mpirun"
  cp -L "$(command -v orted)" "$stage/bin/"
  for plugin in "$(mpi_folder pkglibdir)"/mca_*.so; do
    if [[ ${plugin##*/} =~ $mpi_plugins ]]; then cp -L "$plugin" "$stage/lib/openmpi/"; fi
  done
  cp -L "$(mpi_folder pkgdatadir)"/help-*.txt "$stage/share/openmpi/"
  pmix=$(libraries_of "$stage"/lib/openmpi/mca_pmix_*.so | awk '/^libpmix/ { print $2; exit }')
  if [[ $pmix ]]; then
    pmix=$(dirname -- "$(readlink -f -- "$pmix")")
    cp -L "$pmix"/pmix/*.so "$stage/lib/pmix/"
    cp -L "$pmix"/../share/pmix/help-*.txt "$stage/share/pmix/"
  fi
}

copy_libraries() {
  local name path
  while read -r name path; do
    [[ $name =~ $host_libraries ]] && continue
    [[ -f $path ]] || die "the library $name was not found"
    cp -L "$path" "$stage/lib/system/$name"
  done < <(libraries_of "$stage"/bin/* "$stage"/lib/{openmpi,pmix}/*.so "${plugin[@]}")
}

# The built-in dataset is the docs and source beside the program.
copy_project() {
  local name
  for name in README.md docs torchtitan_cpp train_configs scripts/mpirun.sh benchmarks/pytorch_peer.py; do
    if [[ -e $root/$name ]]; then (cd "$root" && cp -R --parents "$name" "$stage/"); fi
  done
  cp "$root"/scripts/bundle/* "$stage/"
  git -C "$root" describe --always --dirty >"$stage/VERSION" 2>/dev/null || echo unknown >"$stage/VERSION"
}

with_build_lock prepare
# Ask the launcher that the build uses: another MPI may be installed beside it.
[[ $(mpirun --version) == *"Open MPI) 4."* || $(mpirun --version) == *"OpenRTE) 4."* ]] ||
  die "a bundle needs a build with Open MPI 4, as in Debian 12 and Ubuntu 24.04"

temporary=$(mktemp -d)
trap 'rm -rf "$temporary"' EXIT
stage=$temporary/titan-bundle
mkdir -p "$stage"/{bin,lib/{system,openmpi,pmix},share/{openmpi,pmix}}
shopt -s nullglob

strip -o "$stage/bin/titan" "$build/bin/titan"
strip -o "$stage/bin/hardware_test" "$build/bin/hardware_test"
plugin=()
if [[ -f $build/lib/libtitan_cuda.so ]]; then
  plugin=("$stage/lib/libtitan_cuda.so")
  strip -o "${plugin[0]}" "$build/lib/libtitan_cuda.so"
else
  say "warning: the CUDA backend is not built, so this bundle runs on CPUs only; see docs/gpu.md"
fi
copy_mpi
copy_libraries
copy_project

tar -C "$temporary" -czf "$archive" --owner=0 --group=0 titan-bundle
bytes=$(stat -c %s "$archive")
((bytes < most_bytes)) || die "$archive has $((bytes >> 20)) MiB, and should have under $((most_bytes >> 20))"
say "Wrote $archive ($((bytes >> 20)) MiB). Unpack it on the GPU host, and run titan-bundle/gpu_report.sh."
