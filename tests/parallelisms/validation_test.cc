// What validation adds to a rank's plan.
#include <gmock/gmock.h>

#include "tests/parallelisms/plans.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/train/engine.h"

namespace titan::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

const std::string kValidate = " --validation.enable --validation.seq_len=96 --validation.local_batch_size=2 ";

TEST(Validation, RunsForwardOnlyInTheMemoryOfTraining) {
  const std::string carrying = "--parallelism.pipeline_parallel_degree=2 --training.global_batch_size=8";
  for (const std::string& layout : {std::string(), carrying}) {
    const auto without = plan(4, layout);
    const auto with = plan(4, layout + kValidate);
    EXPECT_EQ(with->scratch_bytes(), without->scratch_bytes());
    EXPECT_LT(with->state().bytes() - without->state().bytes(), 32 << 10);  // its tokens and tables
    EXPECT_LT(flops_of(with->validation_program(false), with->catalog()),
              flops_of(last_round(*with), with->catalog()) / 3);
    EXPECT_EQ(count_on(Channel::kReduce, with->validation_program(false)), 0);
  }
}

TEST(Validation, IsNamedWhenItIsWhatDoesNotFit) {
  const auto small = plan(1, kValidate);
  const auto large = plan(1, kValidate + "--validation.local_batch_size=512");
  const DeviceInfo device{.available_bytes = 2 * (small->state().bytes() + small->scratch_bytes())};
  refuse_unless_fits(*small, device);
  EXPECT_THAT([&] { refuse_unless_fits(*large, device); },
              ThrowsMessage<Refusal>(HasSubstr("validation.local_batch_size")));
}

TEST(Validation, RefusesSizesThatTheLayoutCannotSplit) {
  for (const char* flags :
       {"--parallelism.context_parallel_degree=2 --validation.seq_len=6",
        "--parallelism.tensor_parallel_degree=2 --validation.seq_len=7 --validation.local_batch_size=1",
        "--parallelism.pipeline_parallel_degree=2 --validation.local_batch_size=2000"}) {
    EXPECT_THAT([&] { plan(2, kValidate + flags); }, ThrowsMessage<Refusal>(HasSubstr("validation.")))
        << flags;
  }
}

}  // namespace
}  // namespace titan::testing
