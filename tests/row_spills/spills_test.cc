// Compiles generated CUDA source with the real NVRTC, which needs no GPU, at the sizes of real models.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <sstream>
#include <string>

#include "tests/support/row_programs.h"
#include "torchtitan_cpp/compile/cuda_source.h"

#ifdef TITAN_HAS_NVRTC
#include <nvrtc.h>
#endif

namespace titan::testing {
namespace {

class RowSpills : public ::testing::TestWithParam<const char*> {
 protected:
#ifdef TITAN_HAS_NVRTC
  // The log, with the assembler's statistics.
  static std::string compile(const std::string& text) {
    nvrtcProgram program = nullptr;
    EXPECT_EQ(nvrtcCreateProgram(&program, text.c_str(), "rows.cu", 0, nullptr, nullptr), NVRTC_SUCCESS);
    const std::string target = std::string("--gpu-architecture=") + GetParam();
    const std::array options = {target.c_str(), "--std=c++17", "--fmad=false", "--ptxas-options=-v"};
    const nvrtcResult status = nvrtcCompileProgram(program, options.size(), options.data());
    size_t size = 0;
    nvrtcGetProgramLogSize(program, &size);
    std::string log(size, '\0');
    nvrtcGetProgramLog(program, log.data());
    nvrtcDestroyProgram(&program);
    EXPECT_EQ(status, NVRTC_SUCCESS) << log;
    return log;
  }
#else
  static std::string compile(const std::string& /*text*/) { return ""; }
  void SetUp() override { GTEST_SKIP() << "no CUDA toolkit was found"; }
#endif

  static void expect_only_registers(const RowProgram& program) {
    SCOPED_TRACE(describe(program));
    const CudaSource source = generate_cuda_source(program, "rows");
    std::istringstream log(compile(source.text));
    size_t functions = 0;
    for (std::string line; std::getline(log, line);) {
      EXPECT_THAT(line, ::testing::Not(::testing::HasSubstr("warning")));
      if (line.find("stack frame") == std::string::npos) continue;
      EXPECT_THAT(line,
                  ::testing::HasSubstr(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"));
      ++functions;
    }
    EXPECT_GE(functions, source.launches.size());
  }

  static void expect_only_registers(const TrainingSizes& sizes) {
    for (const OperationCase& each : training_row_programs(sizes)) {
      expect_only_registers(std::get<RowProgram>(each.spec));
    }
  }
};

TEST_P(RowSpills, NoneForLlama8B) { expect_only_registers(TrainingSizes{8192, 4096, 128, 14336, 128256}); }

TEST_P(RowSpills, NoneForLlama70B) { expect_only_registers(TrainingSizes{16384, 8192, 128, 28672, 128256}); }

TEST_P(RowSpills, NoneForRandomPrograms) {
  const auto first = static_cast<uint32_t>(10 * std::stoi(GetParam() + 3));  // others for each target
  for (uint32_t seed = first; seed < first + 10; ++seed) {
    expect_only_registers(random_row_program(seed, Arithmetic::kAny));
  }
}

INSTANTIATE_TEST_SUITE_P(, RowSpills, ::testing::Values("sm_80", "sm_89", "sm_90a", "sm_100"),
                         [](const auto& each) { return std::string(each.param); });

}  // namespace
}  // namespace titan::testing
