#include "torchtitan_cpp/backends/cpu/blocks.h"

#include <bit>
#include <cmath>
#include <cstring>

#include "tests/cpu/cpu_fixture.h"
#include "torchtitan_cpp/doctor/host_matrix.h"

namespace titan::testing {
namespace {

// Once as one long row, which is done in vectors, and once as a column, which is done in single lanes.
void expect_scalar_results(HostMatrix from, DType dtype) {
  const int64_t count = from.shape.elements();
  for_each_instruction_set([&] {
    for (const int64_t cols : {count, int64_t{1}}) {
      HostMatrix to({1, count, dtype});
      cpu::convert_block({from.bytes.data(), cols, from.shape.dtype}, {to.bytes.data(), cols, dtype},
                         count / cols, cols);
      for (int64_t i = 0; i < count; ++i) {
        const float expected = round_to(dtype, from.get(i));
        ASSERT_TRUE(std::isnan(expected)
                        ? std::isnan(to.get(i))
                        : std::bit_cast<uint32_t>(to.get(i)) == std::bit_cast<uint32_t>(expected))
            << name_of(from.shape.dtype) << " element " << i << " became " << to.get(i) << ", not "
            << expected;
      }
    }
  });
}

TEST(Blocks, WidenEveryFloat8CodeExactly) {
  for (const DType dtype : {DType::kFloat8E4M3, DType::kFloat8E5M2}) {
    HostMatrix codes({1, 256, dtype});
    for (int code = 0; code < 256; ++code) codes.bytes[code] = static_cast<std::byte>(code);
    expect_scalar_results(codes, DType::kFloat32);
    expect_scalar_results(codes, DType::kBFloat16);
  }
}

TEST(Blocks, RoundEveryBFloat16BoundaryAsScalarCodeDoes) {
  std::vector<uint32_t> patterns;
  for (uint32_t high = 0; high <= 0xffff; ++high) {
    for (const uint32_t low : {0, 0x7fff, 0x8000, 0x8001}) patterns.push_back(high << 16 | low);
  }
  HostMatrix values({1, std::ssize(patterns)});
  std::memcpy(values.bytes.data(), patterns.data(), values.bytes.size());
  expect_scalar_results(values, DType::kBFloat16);
}

}  // namespace
}  // namespace titan::testing
