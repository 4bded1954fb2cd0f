#include <cudnn.h>
#include <gmock/gmock.h>

#include "tests/cuda/cuda_fixture.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::testing {
namespace {

using enum DType;
using stand_in::counters;
using stand_in::settings;

template <typename Spec, typename Predicate>
auto cases_where(Predicate wanted) {
  std::vector<OperationCase> cases = operation_cases();
  std::erase_if(cases, [&](const OperationCase& c) {
    return !std::holds_alternative<Spec>(c.spec) || !wanted(std::get<Spec>(c.spec));
  });
  return ::testing::ValuesIn(cases);
}

class Operation : public CudaTest, public ::testing::WithParamInterface<OperationCase> {
 protected:
  static ::testing::AssertionResult matches(const DeviceOptions& options = {}) {
    return matches_reference(*open(options), GetParam().spec, cached());
  }
};

TEST_P(Operation, MatchesReference) { EXPECT_TRUE(matches()); }

TEST_P(Operation, MatchesReferenceWhenMisaligned) {
  settings().cudnn_forward = settings().cudnn_backward = false;  // cuDNN needs alignment
  CheckOptions options = cached();
  options.run.misalign = true;
  EXPECT_TRUE(matches_reference(*open(), GetParam().spec, options));
}

TEST_P(Operation, HasTheSameBitsInAnyOrderOfThreads) {
  const auto device = open();
  const KernelArguments arguments = random_arguments(GetParam().spec, 2);
  const auto run = [&] { return run_operation(*device, GetParam().spec, arguments, cached().run); };
  EXPECT_TRUE(run() == run());
}

INSTANTIATE_TEST_SUITE_P(Table, Operation, ::testing::ValuesIn(operation_cases()), case_name);

class Float8 : public Operation {};

TEST_P(Float8, TakesEightBitOperandsOnEachGpuThatCan) {
  for (const int capability : {89, 90, 100}) {
    settings().capability = capability;
    const int64_t before = counters().float8_products;
    EXPECT_TRUE(matches()) << capability;
    EXPECT_EQ(counters().float8_products, before + 1) << capability;
  }
}

TEST_P(Float8, IsEmulatedOnAmpere) {
  settings().capability = 80;
  EXPECT_TRUE(matches({.emulate_float8 = true}));
  EXPECT_THAT([] { matches(); }, ::testing::ThrowsMessage<Refusal>(::testing::HasSubstr("float8.emulate")));
}

TEST_P(Float8, IsWidenedWhereCublasHasNoAlgorithm) {
  settings().float8_algorithms = false;
  const int64_t before = counters().float8_products;
  EXPECT_TRUE(matches());
  EXPECT_EQ(counters().float8_products, before);
}

INSTANTIATE_TEST_SUITE_P(Table, Float8,
                         cases_where<MatmulSpec>([](const MatmulSpec& s) { return is_float8(s.a_dtype); }),
                         case_name);

class Grouped : public Operation {};

TEST_P(Grouped, UsesCublasWhereItIsRecentAndElseOurOwnKernel) {
  for (const auto& [capability, version] :
       {std::pair{90, 130300}, {100, 130400}, {90, 130200}, {89, 130400}}) {
    settings().capability = capability;
    settings().cublas_version = version;
    const int64_t before = counters().grouped_products;
    EXPECT_TRUE(matches()) << capability << " " << version;
    EXPECT_EQ(counters().grouped_products - before, capability >= 90 && version >= 130300 ? 1 : 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Grouped, cases_where<GroupedMatmulSpec>([](const GroupedMatmulSpec& s) {
                           return s.each.a_dtype != kFloat32 && s.each.n % 16 == 0;
                         }),
                         case_name);

class Attention : public Operation {};

TEST_P(Attention, UsesCudnnOnHopper) {
  const auto& spec = std::get<AttentionSpec>(GetParam().spec);
  const bool backward_too = spec.max_documents == 0 || spec.head_dim % 16 == 0;
  const int64_t before = counters().cudnn_launches;
  EXPECT_TRUE(matches());
  EXPECT_EQ(counters().cudnn_launches, before + (backward_too ? 2 : 1));
}

TEST_P(Attention, ClearsTheWorkspaceOfAnOldCudnn) {
  settings().cudnn_version = 91700;
  EXPECT_TRUE(matches());
}

TEST_P(Attention, ForwardAndBackwardAgreeAcrossPaths) {
  for (const bool forward : {false, true}) {
    settings().cudnn_forward = forward;
    settings().cudnn_backward = !forward;
    EXPECT_TRUE(matches()) << "cuDNN forward: " << forward;
  }
}

TEST_P(Attention, MatchesReferenceOnEachGpuWhenDeterministic) {
  for (const int capability : {80, 90, 100}) {
    settings().capability = capability;
    EXPECT_TRUE(matches({.deterministic = true})) << capability;
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Attention, cases_where<AttentionSpec>([](const AttentionSpec& s) {
                           return s.dtype == kBFloat16 && s.backward && s.head_dim % 8 == 0;
                         }),
                         case_name);

using Sizes = CudaTest;

TEST_F(Sizes, AttentionSpansSeveralTilesAndDocumentsPerThread) {
  for (const DType dtype : {kFloat32, kBFloat16}) {
    for (const bool backward : {false, true}) {
      EXPECT_TRUE(
          matches_reference(*open(), AttentionSpec{2, 290, 333, 2, 1, 16, dtype, 400, backward}, cached()));
    }
  }
}

TEST_F(Sizes, MoreDocumentsThanPromisedStopTheJob) {
  const AttentionSpec spec{1, 8, 8, 1, 1, 16, kBFloat16, 2};
  KernelArguments arguments = random_arguments(spec, 1);
  for (int query = 0; query < 8; ++query) arguments.inputs.back().set(query, static_cast<float>(query));
  EXPECT_DEATH(run_operation(*open(), spec, arguments, cached().run), "trapped");
}

TEST_F(Sizes, CudnnGetsNoLargerBatchThanItCanLaunch) {
  for (const int64_t documents : {65535, 65536}) {
    const int64_t before = counters().cudnn_launches;
    EXPECT_TRUE(matches_reference(*open(), AttentionSpec{1, 8, 8, 1, 1, 16, kBFloat16, documents}, cached()));
    EXPECT_EQ(counters().cudnn_launches - before, documents == 65535 ? 1 : 0);
  }
}

TEST_F(Sizes, EveryFloat8ValueWidensExactly) {
  for (const DType dtype : {kFloat8E4M3, kFloat8E5M2}) {
    const MatmulSpec spec{256, 1, 1, dtype, kFloat8E4M3, kFloat32, false, true, MatmulScaling::kTensorwise};
    KernelArguments arguments = random_arguments(spec, 1);
    for (int bits = 0; bits < 256; ++bits) arguments.inputs[0].bytes[bits] = static_cast<std::byte>(bits);
    for (const int factor : {1, 2, 3}) arguments.inputs[factor].set(0, 1);
    const HostMatrix out = run_kernel(*open({.emulate_float8 = true}), spec, arguments, cached().run).at(0);
    for (int bits = 0; bits < 256; ++bits) {
      EXPECT_THAT(out.get(bits), ::testing::NanSensitiveFloatEq(arguments.inputs[0].get(bits))) << bits;
    }
  }
}

TEST_F(Sizes, TiledAttentionStoresNoSquare) {
  const auto bytes = [device = open()](int64_t length) {
    return prepare(*device, AttentionSpec{1, length, length, 8, 2, 64, kFloat32, 0, true})->workspace_bytes();
  };
  EXPECT_LE(bytes(16384), 2 * bytes(8192));
}

// The 8B's attention, planned by the real cuDNN for a GPU that is only described.
class RealCudnn : public CudaTest {
 protected:
  RealCudnn() {
    settings().real_cudnn_plans = true;
    configure_log(0, false);
  }

  static std::string warnings_of(const AttentionSpec& spec, const DeviceOptions& options = {}) {
    ::testing::internal::CaptureStderr();
    const int64_t workspace_bytes = prepare(*open(options), spec)->workspace_bytes();
    std::string warnings = ::testing::internal::GetCapturedStderr();
    EXPECT_LT(workspace_bytes, spec.kv_len * (128 << 10)) << describe(spec);
    return warnings;
  }
};

TEST_F(RealCudnn, HasPlansForEachMaskAndGpu) {
  struct Case {
    int capability;
    int64_t q_len;
    int64_t documents;
  };
  for (const auto [capability, q_len, documents] :
       {Case{90, 2048, 0}, Case{90, 8192, 64}, Case{90, 2048, 64}, Case{80, 8192, 0}, Case{100, 8192, 64}}) {
    settings().capability = capability;
    for (const bool backward : {false, true}) {
      EXPECT_EQ(warnings_of({1, q_len, 8192, 32, 8, 128, kBFloat16, documents, backward}), "") << capability;
    }
  }
}

TEST_F(RealCudnn, IsPassedOverRatherThanGivenAVastWorkspace) {
  if (cudnnGetVersion() >= 92500)
    GTEST_SKIP() << "this cuDNN's deterministic workspace is no longer quadratic";
  EXPECT_THAT(warnings_of({1, 32768, 32768, 32, 8, 128, kBFloat16, 0, true}, {.deterministic = true}),
              ::testing::HasSubstr("would need"));
}

}  // namespace
}  // namespace titan::testing
