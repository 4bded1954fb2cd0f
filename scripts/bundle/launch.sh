#!/usr/bin/env bash
# Runs a command on this host with the bundle's libraries and Open MPI: ./launch.sh RANKS titan doctor
#
# CUDA's libraries come from LD_LIBRARY_PATH, else a toolkit folder, else the nvidia/ folders of $PYTHON's packages.
set -euo pipefail
bundle=$(dirname -- "$(readlink -f -- "$0")")

cuda_folders() {
  local folder
  printf '%s\n' {"${CUDA_HOME:-/usr/local/cuda}",/usr/local/cuda}/{lib64,lib}
  while IFS= read -r folder; do
    printf '%s\n' "$folder"/*/lib
  done < <("${PYTHON:-python3}" -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null)
}

libraries=$bundle/lib/system${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
while IFS= read -r folder; do
  if [[ -d $folder && :$libraries: != *":$folder:"* ]]; then libraries+=:$folder; fi
done < <(cuda_folders)

export LD_LIBRARY_PATH=$libraries PATH=$bundle/bin:$PATH MPIRUN=$bundle/bin/mpirun
# Nothing is read from an Open MPI, PMIx or hwloc that the host may have.
export OPAL_PREFIX=$bundle OPAL_BINDIR=$bundle/bin OPAL_SYSCONFDIR=$bundle/share OPAL_PKGDATADIR=$bundle/share/openmpi
export OMPI_MCA_mca_base_component_path=$bundle/lib/openmpi
export PMIX_PREFIX=$bundle PMIX_SYSCONFDIR=$bundle/share PMIX_PKGDATADIR=$bundle/share/pmix
export PMIX_PKGLIBDIR=$bundle/lib/pmix
export HWLOC_PLUGINS_PATH=$bundle/share/none
exec "$bundle/scripts/mpirun.sh" "$@"
