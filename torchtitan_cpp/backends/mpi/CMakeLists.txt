find_package(MPI 3.0 REQUIRED COMPONENTS C)

titan_library(mpi LINKS titan_device)
target_link_libraries(titan_mpi PRIVATE MPI::MPI_C)
target_compile_definitions(titan_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)

# The reductions are plain loops that rely on the vectoriser.
set_source_files_properties(reduce.cc PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
