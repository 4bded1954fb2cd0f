# shellcheck shell=bash
# Installing dependencies and building; sourced by the scripts that users run. Everything goes to standard error.
#
# TITAN_SETUP chooses where missing dependencies come from: auto (the default: apt, else conda), apt, conda or none.

root=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
build=$root/build
conda_environment=$(readlink -m -- "$build/conda")
python_environment=$build/venv
arrow_prefix=$build/arrow
arrow_version=24.0.0

say() { printf '%s\n' "$*" >&2; }
die() {
  say "error: $*"
  exit 1
}
have() { command -v "$1" >/dev/null; }

# Runs a command while no other launch is changing build/. The command's children do not inherit the lock. On a file
# system that has no locks, it just runs.
with_build_lock() {
  mkdir -p "$build"
  local lock taken=3 status=0
  exec {lock}>"$build/.lock"
  flock --nonblock --conflict-exit-code "$taken" "$lock" 2>/dev/null || status=$?
  if ((status == taken)); then
    say "Waiting for another launch to finish its set-up."
    flock "$lock"
  fi
  "$@" {lock}>&-
  exec {lock}>&-
}

# Prints "probe apt conda" for each dependency of the given groups.
dependencies_of() {
  local group rest
  while read -r group rest; do
    if [[ $group && " $* " == *" $group "* ]]; then printf '%s\n' "$rest"; fi
  done <"$root/scripts/dependencies.txt"
}

# Prints the lines of dependencies_of whose probe fails. One run of the preprocessor looks for all the headers.
missing_of() {
  local probe packages source='' found
  while read -r probe packages; do
    if [[ $probe == \<* ]]; then source+="#if __has_include($probe)"$'\n'"\"$probe\""$'\n#endif\n'; fi
  done < <(dependencies_of "$@")
  found=$(g++ -E -P -x c++ - <<<"$source" 2>/dev/null) || found=''
  while read -r probe packages; do
    case $probe in
      \<*) [[ $found == *"$probe"* ]] ;;
      py:*) python3 -c "import ${probe#py:}" 2>/dev/null ;;
      *) have "$probe" ;;
    esac || printf '%s %s\n' "$probe" "$packages"
  done < <(dependencies_of "$@")
}

# Reads lines of dependencies_of, and prints the packages for apt or for conda on one line.
packages_for() {
  local apt conda packages=''
  while read -r _ apt conda; do
    if [[ $1 == apt ]]; then packages+=" $apt"; elif [[ $conda != - ]]; then packages+=" $conda"; fi
  done
  packages=${packages# }
  printf '%s\n' "${packages//,/ }"
}

install_with_apt() {
  have apt-get || return 1
  local as_root=() packages
  if [[ $(id -u) != 0 ]]; then
    have sudo || return 1
    as_root=(sudo)
    [[ -t 0 ]] || as_root+=(-n) # nobody is there to type a password
  fi
  read -ra packages < <(missing_of "$@" | packages_for apt)
  say "Installing with apt: ${packages[*]}"
  "${as_root[@]}" true || return 1
  local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
  "${apt[@]}" update >&2 || say "apt-get update failed; using the package lists that are here."
  "${apt[@]}" install -y --no-install-recommends "${packages[@]}" >&2 && [[ -z $(missing_of "$@") ]]
}

conda_tool() {
  local tool
  for tool in micromamba mamba conda "${MAMBA_EXE:-}" "${CONDA_EXE:-}"; do
    if have "$tool"; then
      printf '%s\n' "$tool"
      return
    fi
  done
  return 1
}

# The environment holds everything, compiler included: its libraries do not mix with the system's.
install_with_conda() {
  local package packages absent=() tool action=install
  read -ra packages < <(dependencies_of "$@" | packages_for conda)
  for package in "${packages[@]}"; do
    compgen -G "$conda_environment/conda-meta/${package%%=*}-[0-9]*.json" >/dev/null || absent+=("$package")
  done
  ((${#absent[@]} > 0)) || return 0
  tool=$(conda_tool) || return 1
  [[ -d $conda_environment/conda-meta ]] || action=create
  say "Installing from conda-forge into $conda_environment: ${absent[*]}"
  if ! "$tool" "$action" --yes --quiet --prefix "$conda_environment" --override-channels --channel conda-forge \
    "${packages[@]}" >&2; then
    if [[ $action == create ]]; then rm -rf "$conda_environment"; fi
    return 1
  fi
  # Whatever was configured before was for another compiler.
  if [[ $action == create ]]; then rm -rf "$build/CMakeCache.txt" "$build/build.ninja" "$python_environment"; fi
}

activate_conda() {
  export PATH=$conda_environment/bin:$PATH CONDA_PREFIX=$conda_environment CMAKE_PREFIX_PATH=$conda_environment
  export PKG_CONFIG_PATH=$conda_environment/lib/pkgconfig:$conda_environment/share/pkgconfig
}

report_missing() {
  local missing
  missing=$(missing_of "$@")
  if [[ -z $missing ]]; then die "could not complete $conda_environment; that takes conda, mamba or micromamba"; fi
  say "error: these dependencies are missing, and could not be installed:"
  while read -r probe _; do say "  $probe"; done <<<"$missing"
  say "On Debian or Ubuntu, have an administrator run:"
  say "  apt-get install $(packages_for apt <<<"$missing")"
  say "Without root, put conda, mamba or micromamba on PATH and run this again."
  exit 1
}

# Makes the dependencies of the given groups available to this shell. Once build/conda exists, it is what is used.
install_dependencies() {
  local route=${TITAN_SETUP:-auto}
  [[ $route =~ ^(auto|apt|conda|none)$ ]] || die "TITAN_SETUP is '$route'; it must be auto, apt, conda or none"
  if [[ $route != conda && ! -d $conda_environment/conda-meta ]]; then
    [[ $(missing_of "$@") ]] || return 0
    if [[ $route != none ]] && install_with_apt "$@"; then return 0; fi
    [[ $route == auto ]] || report_missing "$@"
  fi
  [[ $route == none ]] || install_with_conda "$@" || report_missing "$@"
  activate_conda
}

# Makes build/venv hold the pinned packages of the given requirements files.
install_python_packages() {
  local requirements installed
  for requirements in "$@"; do
    installed=$python_environment/${requirements##*/}
    if cmp -s "$requirements" "$installed"; then continue; fi
    say "Installing the Python packages of ${requirements#"$root"/} into $python_environment"
    [[ -x $python_environment/bin/pip ]] || python3 -m venv "$python_environment" || return
    "$python_environment/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" >&2 ||
      return
    cp "$requirements" "$installed"
  done
}

has_option() { grep -sqx "${1%%=*}:[A-Z]*=${1#*=}" "$build/CMakeCache.txt"; }

# A toolkit may have been installed, loaded as a module or completed since CMake last looked.
may_find_cuda_now() {
  has_option TITAN_CUDA=ON && has_option TITAN_CUDA_FOUND=OFF &&
    { [[ ${CUDA_HOME-}${CUDA_PATH-} || -d /usr/local/cuda ]] || have nvcc; }
}

# Configures build/ unless it already has the given NAME=VALUE options, and all of CUDA that it could have.
configure() {
  local option current=1
  [[ -f $build/build.ninja ]] || current=0
  for option in "$@"; do has_option "$option" || current=0; done
  if ((current)) && ! may_find_cuda_now; then return; fi
  say "Configuring $build"
  # For the build alone: a job's CXX stays the user's choice.
  if [[ -d $conda_environment/conda-meta ]]; then
    local -x CC=$conda_environment/bin/gcc CXX=$conda_environment/bin/g++
  fi
  cmake -S "$root" -B "$build" -G Ninja --log-level=NOTICE "${@/#/-D}" >&2 || die "CMake failed; see above"
}

# Prints nothing when the targets are up to date.
build_targets() {
  ninja -C "$build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(OMP_NUM_THREADS='' nproc)}" "$@" |
    sed -uE '/^ninja: (Entering directory|no work to do)|Re-checking globbed directories/d' >&2 ||
    die "the build failed; see above"
}

# Brings build/bin/titan, and the CUDA plug-in where a toolkit is found, up to date.
prepare_product() {
  install_dependencies product
  configure
  build_targets product
}

# Apache's pyarrow wheel is used for its C++ headers and two libraries. Python only fetches it.
install_arrow_from_pypi() {
  local draft=$arrow_prefix.draft name
  local pip=(python3 -m pip)
  rm -rf "$draft"
  if ! "${pip[@]}" --version &>/dev/null; then
    [[ -z $(missing_of parquet) ]] || { [[ ${TITAN_SETUP:-auto} != conda ]] && install_with_apt parquet; } || return 1
    python3 -m venv "$draft/venv" || return 1
    pip=("$draft/venv/bin/pip")
  fi
  say "Installing Apache Arrow $arrow_version from PyPI into $arrow_prefix, to read Parquet and Arrow files."
  PIP_ROOT_USER_ACTION=ignore "${pip[@]}" install --quiet --disable-pip-version-check --no-compile --no-deps \
    --only-binary :all: --python-version 3.12 --target "$draft/wheel" "pyarrow==$arrow_version" >&2 || return 1
  mkdir -p "$draft/prefix/lib" && mv "$draft/wheel/pyarrow/include" "$draft/prefix/" || return 1
  for name in arrow parquet; do
    mv "$draft/wheel/pyarrow/lib$name".so.* "$draft/prefix/lib/" || return 1
    (cd "$draft/prefix/lib" && ln -s "lib$name".so.* "lib$name.so") || return 1
  done
  mv "$draft/prefix" "$arrow_prefix"
}

# An environment of its own, so that solving for Arrow cannot change the product's libraries.
install_arrow_from_conda() {
  local tool
  tool=$(conda_tool) || return 1
  say "Installing Apache Arrow from conda-forge into $arrow_prefix, to read Parquet."
  "$tool" create --yes --quiet --prefix "$arrow_prefix" --override-channels --channel conda-forge libparquet >&2
}

can_build_parquet() { ninja -C "$build" -t query titan-parquet &>/dev/null; }
look_for_arrow() { cmake -S "$root" -B "$build" --log-level=NOTICE >&2 && can_build_parquet; }

install_arrow() {
  [[ ${TITAN_SETUP:-auto} != none ]] || return 1
  # Packages keep their files' old times, so ninja would not notice that the headers are another version's.
  rm -rf "$arrow_prefix" "$build/torchtitan_cpp/data/parquet"
  local status=0
  install_arrow_from_pypi || { [[ ${TITAN_SETUP:-auto} != apt ]] && install_arrow_from_conda; } || status=1
  rm -rf "$arrow_prefix.draft"
  return "$status"
}

# Brings build/bin/titan-parquet up to date, with an Apache Arrow that CMake finds, or else one that is fetched.
prepare_parquet() {
  can_build_parquet || look_for_arrow || { install_arrow && look_for_arrow; } ||
    die "reading Parquet or Arrow files needs Apache Arrow, which is not installed and could not be fetched from PyPI or" \
      "conda-forge. Install its C++ library libparquet (https://arrow.apache.org/install/), name its prefix in" \
      "CMAKE_PREFIX_PATH, and run this again; or convert the data to JSON Lines"
  build_targets titan-parquet
}

# Makes build/venv hold jinja2 or wandb.
prepare_python() {
  [[ -x $python_environment/bin/pip ]] || install_dependencies python
  install_python_packages "$root/scripts/$1-requirements.txt"
}

# Sets up what a job with these flags needs. The first launch tries to get Arrow, so that `titan` reads every format
# from then on. What else is wrong with the job, or still missing, it reports itself.
prepare_for_job() {
  local needs package tried=$build/.tried-arrow
  needs=$("$build/bin/titan" config --needs "$@" 2>/dev/null) || needs=''
  if [[ $needs == *parquet* ]]; then
    prepare_parquet
    needs=$("$build/bin/titan" config --needs "$@" 2>/dev/null) || needs='' # only now can it see the records
  elif [[ ! -e $tried && ${TITAN_SETUP:-auto} != none ]]; then
    touch "$tried"
    (prepare_parquet) || say "Going on without Parquet and Arrow files; scripts/enable_parquet.sh tries again."
  fi
  for package in jinja2 wandb; do
    if [[ $needs != *"$package"* || ${TITAN_PYTHON:-} || ${TITAN_SETUP:-auto} == none ]]; then continue; fi
    (prepare_python "$package") || say "Going on without $package; scripts/enable_python.sh $package tries again."
  done
}

prepare_tests() {
  install_dependencies product tests
  install_python_packages "$root/tests/requirements.txt" "$root"/scripts/{jinja2,wandb}-requirements.txt
  configure TITAN_TESTS=ON ${TITAN_WERROR:+"TITAN_WERROR=$TITAN_WERROR"}
  build_targets all
  prepare_parquet
}
