find_package(benchmark REQUIRED)
add_executable(cpu_kernels_benchmark cpu_kernels.cc machine_peak.cc)
target_link_libraries(cpu_kernels_benchmark PRIVATE titan_cpu titan_doctor titan_warnings benchmark::benchmark)
set_source_files_properties(machine_peak.cc PROPERTIES COMPILE_OPTIONS "-march=native;-ffp-contract=fast")
