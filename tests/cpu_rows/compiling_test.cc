#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/cpu_rows/scoped_compiler.h"
#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/backends/cpu/cpu_kernel.h"
#include "torchtitan_cpp/backends/cpu/rows/row_kernels.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/graph/row_builder.h"

namespace titan::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

KernelRequest times(float factor, bool jit = true) {
  RowBuilder b({{1, 2}});
  b.store(b.input(0) * factor, DType::kFloat32);
  return {b.finish(), "times", jit};
}

std::vector<std::string> files_in(const std::string& folder, const char* extension) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == extension) paths.push_back(entry.path());
  }
  return paths;
}

class Compiling : public ::testing::Test {
 public:
  // What each kernel makes of 1.
  std::vector<float> run(const std::vector<KernelRequest>& requests) {
    report = {};
    std::vector<float> results;
    for (const auto& kernel : cpu::prepare_row_kernels(requests, options, report)) {
      std::array<float, 2> row = {1, 1};
      std::vector<std::byte> workspace(kernel->workspace_bytes());
      dynamic_cast<cpu::CpuKernel&>(*kernel).run(std::array<void*, 2>{row.data(), row.data()},
                                                 workspace.data());
      results.push_back(row[1]);
    }
    return results;
  }

  std::string script(const std::string& commands) const {
    const std::string path = folder / "compiler.sh";
    write_file_atomically(path, "#!/bin/sh\n" + commands + "\n");
    std::filesystem::permissions(path, std::filesystem::perms::owner_all);
    return path;
  }

  TemporaryFolder folder;
  CompileOptions options{.cache_dir = folder / "cache"};
  CompileReport report;
};

TEST_F(Compiling, EqualProgramsShareAKernelAndAllKeepTheirOrder) {
  EXPECT_THAT(run({times(2), times(3, false), times(4), times(2)}), ElementsAre(2, 3, 4, 2));
  EXPECT_EQ(report.generated_kernels, 2);
  EXPECT_EQ(report.cache_misses, 1);
}

TEST_F(Compiling, ManyKernelsGoIntoAFewLibraries) {
  std::vector<KernelRequest> requests;
  std::vector<float> factors;
  for (int i = 0; i < 40; ++i) requests.push_back(times(factors.emplace_back(i)));
  EXPECT_EQ(run(requests), factors);
  EXPECT_EQ(report.generated_kernels, 40);
  EXPECT_EQ(report.cache_misses, 3);
  EXPECT_EQ(files_in(options.cache_dir, ".so").size(), 3);
}

TEST_F(Compiling, AWarmCacheDoesNotRunTheCompiler) {
  const std::string calls = folder / "calls";
  const ScopedCompiler compiler(
      script(fmt::format("echo >> '{}'; exec {} \"$@\"", calls, ScopedCompiler::working())));
  run({times(2)});
  EXPECT_THAT(run({times(2)}), ElementsAre(2));
  EXPECT_EQ(report.cache_hits, 1);
  EXPECT_EQ(report.cache_misses, 0);
  EXPECT_EQ(read_file(calls), "\n");
}

TEST_F(Compiling, AnotherProgramOrCompilerMissesTheCache) {
  const std::string forward = fmt::format("exec {} \"$@\"", ScopedCompiler::working());
  const ScopedCompiler compiler(script(forward));
  run({times(2)});
  EXPECT_THAT(run({times(3)}), ElementsAre(3));
  EXPECT_EQ(report.cache_misses, 1);
  script(forward + " # upgraded");
  run({times(3)});
  EXPECT_EQ(report.cache_misses, 1);
}

TEST_F(Compiling, ADamagedLibraryIsBuiltAgain) {
  run({times(2)});
  write_file_atomically(files_in(options.cache_dir, ".so").at(0), "damaged");
  EXPECT_THAT(run({times(2)}), ElementsAre(2));
  EXPECT_EQ(report.cache_misses, 1);
}

TEST_F(Compiling, AFailureShowsTheOutputAndTheRemedyAndStillDumpsTheSource) {
  options.dump_dir = folder / "dump";
  const ScopedCompiler compiler(script("echo out of ink >&2; exit 3"));
  EXPECT_THAT([&] { run({times(2)}); },
              ThrowsMessage<Error>(
                  AllOf(HasSubstr("status 3"), HasSubstr("out of ink"), HasSubstr("compile.fall_back"))));
  EXPECT_THAT(read_file(files_in(options.dump_dir, ".cc").at(0)), HasSubstr("void times_0_pass0("));
}

TEST_F(Compiling, AnUnusableCompilerIsAnErrorUnlessFallingBack) {
  for (const std::string& command : {folder / "missing", std::string("false"), std::string("true")}) {
    const ScopedCompiler compiler(command);
    options.fall_back = false;
    EXPECT_THAT([&] { run({times(2)}); },
                ThrowsMessage<Error>(AllOf(HasSubstr(command), HasSubstr("compile.fall_back"))));
    options.fall_back = true;
    EXPECT_THAT(run({times(2), times(3, false)}), ElementsAre(2, 3));
    EXPECT_EQ(report.generated_kernels, 0);
  }
}

TEST_F(Compiling, InterpretingNeedsNoCompilerAndNoCache) {
  const ScopedCompiler compiler(folder / "missing");
  EXPECT_THAT(run({times(2, false)}), ElementsAre(2));
  EXPECT_FALSE(std::filesystem::exists(options.cache_dir));
}

}  // namespace
}  // namespace titan::testing
