titan_test(cpu LINKS titan_cpu titan_test_support)
set_tests_properties(cpu PROPERTIES TIMEOUT 300)  # a stream that waits wrongly hangs

# The paths that a CPU with only AVX2 takes. oneDNN reads the variable once per process.
add_test(NAME cpu_without_bfloat16 COMMAND cpu_test --gtest_filter=*Matmul*:*matmul*)
set_tests_properties(cpu_without_bfloat16 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)

# The paths of AVX-512 without bfloat16, where the CPU has AVX-512.
add_test(NAME cpu_with_plain_avx512 COMMAND cpu_test --gtest_filter=*Matmul*:*matmul*)
set_tests_properties(cpu_with_plain_avx512 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX512_CORE)

# The paths of Arm: oneDNN's float32 product, on widened panels.
add_test(NAME cpu_with_float32_panels COMMAND cpu_test --gtest_filter=*Matmul*:*matmul*)
set_tests_properties(cpu_with_float32_panels PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX)
