#!/usr/bin/env bash
# Cross-compiles the product for 64-bit Arm into build/arm, with warnings as errors, and starts it under QEMU.
# With --tests it also runs the C++ tests there. It needs Debian on x86-64, and is skipped elsewhere.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "$0")")/setup.sh"

[[ $* == '' || $* == --tests ]] || die "usage: $0 [--tests]"

# shellcheck source=/dev/null
read -r system release < <(source /etc/os-release && echo "$ID ${VERSION_CODENAME-}")
skip() {
  say "The Arm build is skipped: it needs $*."
  exit 0
}
install_cross_tools() {
  [[ -z $(missing_of product arm) ]] || { [[ ${TITAN_SETUP:-auto} =~ ^(auto|apt)$ ]] && install_with_apt product arm; } ||
    skip "apt-get install $(missing_of product arm | packages_for apt)"
}
[[ $system == debian && $(uname -m) == x86_64 && ! -d $conda_environment ]] || skip "Debian's own packages, on x86-64"
with_build_lock install_cross_tools

arm=$build/arm
sysroot=$arm/root

# The libraries come from the host's release, which its cross-compiler matches.
unpack_libraries() {
  local packages link
  packages=$(dependencies_of product tests | grep -E '^(<|mpicc )' | packages_for apt)
  packages+=" libstdc++-$(aarch64-linux-gnu-g++ -dumpversion)-dev"
  if [[ -f $sysroot/packages && $(<"$sysroot/packages") == "$packages" ]]; then return; fi
  say "Unpacking Debian's Arm libraries into $sysroot"
  rm -rf "$arm"
  mkdir -p "$arm"
  mmdebstrap --quiet --mode=chrootless --variant=extract --architectures=arm64 --include="$packages" \
    "$release" "$sysroot"
  [[ -e $sysroot/lib ]] || ln -s usr/lib "$sysroot/lib" # from Debian 13 on, the loader is under usr/
  while read -r link; do
    ln -sfn "$sysroot$(readlink "$link")" "$link"
  done < <(find "$sysroot" -type l -lname '/*')
  printf '%s\n' "$packages" >"$sysroot/packages"
}

# Compiled blocks ask for -march=native, which a cross-compiler does not know.
write_kernel_compiler() {
  # shellcheck disable=SC2016
  printf '#!/usr/bin/env bash\nexec aarch64-linux-gnu-g++ --sysroot=%q "${@/-march=native/-mcpu=neoverse-n1}"\n' \
    "$sysroot" >"$arm/c++"
  chmod +x "$arm/c++"
}

build_for_arm() {
  unpack_libraries
  local build=$arm/build
  configure CMAKE_TOOLCHAIN_FILE="$root/cmake/ArmToolchain.cmake" TITAN_TESTS=ON TITAN_WERROR=ON TITAN_CUDA=OFF
  build_targets "$1"
}

if (($# == 0)); then
  with_build_lock build_for_arm product
  qemu-aarch64 -L "$sysroot" "$arm/build/bin/titan" --help >/dev/null
  say "The Arm build passed."
else
  with_build_lock build_for_arm all
  write_kernel_compiler
  # QEMU does not let one process read another's memory.
  OMPI_MCA_btl_vader_single_copy_mechanism=none CXX=$arm/c++ XDG_CACHE_HOME=$arm/cache \
    ctest --test-dir "$arm/build" --parallel "$(nproc)" --output-on-failure
fi
