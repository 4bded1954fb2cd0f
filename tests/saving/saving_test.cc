// The real CheckpointManager, on meshes of threads. ThreadJob checks every element that a resume loads.
#include <thread>

#include "tests/saving/faulty_disk.h"
#include "tests/saving/thread_job.h"
#include "tests/support/user_input.h"
#include "torchtitan_cpp/checkpoint/hf_export.h"
#include "torchtitan_cpp/checkpoint/hf_weights.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::ThrowsMessage;
using ::testing::UnorderedElementsAre;

class Saving : public ::testing::Test {
 protected:
  ThreadJob job(int ranks, const std::string& flags = "") const { return {ranks, dump_.path(), flags}; }
  fs::path dump() const { return dump_.path(); }
  std::string path(const std::string& name = "") const { return dump_ / ("checkpoint/" + name); }
  std::vector<int64_t> steps() const { return CheckpointFolder(path(), disk()).steps(); }
  void write(const std::string& name, std::string_view text) const {
    write_file(dump_, "checkpoint/" + name, text);
  }

  std::vector<std::string> names(const std::string& folder = "") const {
    std::vector<std::string> found;
    for (const fs::directory_entry& entry : fs::directory_iterator(path(folder))) {
      if (entry.path().filename() != ".lock") found.push_back(entry.path().filename());
    }
    return found;
  }

  void flip_a_bit(const std::string& name) const {
    std::string content = read_file(path(name));
    content[content.size() / 2] ^= 1;
    write(name, content);
  }

  static void expect_failure(ThreadJob&& job, const std::string& word) {
    EXPECT_THAT([&] { job.run(); }, ThrowsMessage<SharedFailure>(HasSubstr(word)));
  }

 private:
  TemporaryFolder dump_;
};

TEST_F(Saving, AnyMeshResumesFromAnyOther) {
  const std::string tp = " --parallelism.tensor_parallel_degree=";
  const std::string pp = " --parallelism.pipeline_parallel_degree=";
  const std::string replicas = " --parallelism.data_parallel_replicate_degree=";
  const std::vector<std::pair<int, std::string>> meshes = {
      {1, ""},
      {7, ""},
      {4, tp + "4"},
      {6, tp + "2"},
      {2, pp + "2"},
      {6, replicas + "3 --parallelism.context_parallel_degree=2"},
      {8, pp + "2" + tp + "2" + replicas + "2"}};
  for (const char* model :
       {" --model.tie_embeddings", " --float8.enable_float8_linear --float8.scaling_type_input=delayed"}) {
    std::vector<std::unique_ptr<ThreadJob>> jobs;
    jobs.reserve(meshes.size());
    for (const auto& [ranks, flags] : meshes) {
      jobs.push_back(std::make_unique<ThreadJob>(ranks, dump(), flags + model));
    }
    for (size_t from = 0; from < jobs.size(); ++from) {
      fs::remove_all(path());
      jobs[from]->save({3});
      for (size_t to = 0; to < jobs.size(); ++to) EXPECT_EQ(jobs[to]->run(), 3) << from << " to " << to;
    }
  }
}

TEST_F(Saving, ReplicasWriteEachElementOnce) {
  job(4, "--parallelism.data_parallel_replicate_degree=2 --parallelism.tensor_parallel_degree=2").save({1});
  const Checkpoint checkpoint(path("step-1"));
  int64_t bytes = 0;
  for (const auto& [name, tensor] : checkpoint.index().tensors)
    bytes += stored_bytes(tensor.shape, "float32");
  for (int rank = 0; rank < 4; ++rank) {
    const TensorFile file(path("step-1/" + shard_file(rank)));
    EXPECT_FALSE(file.tensors().empty());
    for (const auto& [name, tensor] : file.tensors()) bytes -= tensor.bytes;
  }
  EXPECT_EQ(bytes, 0);
}

class Faults : public Saving {
 protected:
  struct Fault {
    bool lasts = false;  // every later operation fails too, as if the process had died
    bool renames_survive = false;
  };

  // Replaces step 1 by step 2. False if that took too few operations to meet the fault.
  bool survives(ThreadJob& saver, ThreadJob& successor, int operation, Fault fault) const {
    std::atomic<int> count = 0;
    FaultyDisk faulty([&](const std::string& file) {
      const int number = count++;
      if (number == operation || (fault.lasts && number > operation)) fail("injected fault at {}", file);
    });
    bool saved = true;
    try {
      saver.save({2}, faulty);
    } catch (const SharedFailure& failure) {
      EXPECT_THAT(failure.what(), HasSubstr("injected fault"));
      saved = false;
    }
    faulty.cut_power(fault.renames_survive);

    for (const int64_t step : steps()) Checkpoint(path(CheckpointFolder::name_of(step))).verify();
    EXPECT_GE(successor.run(), saved ? 2 : 1);
    for (const std::string& name : names()) EXPECT_TRUE(name.starts_with("step-")) << name;
    return count > operation;
  }

  void fail_each_operation(const std::string& mode, std::initializer_list<Fault> faults) const {
    ThreadJob saver =
        job(2, "--model.n_layers=1 --checkpoint.keep_latest_k=1 --checkpoint.async_mode=" + mode);
    ThreadJob successor = job(1, "--model.n_layers=1");
    saver.save({1});
    fs::copy(path(), dump() / "original", fs::copy_options::recursive);
    for (const Fault fault : faults) {
      int operation = 0;
      for (bool met = true; met; ++operation) {
        SCOPED_TRACE(fmt::format("operation {}, lasting {}, renames {}", operation, fault.lasts,
                                 fault.renames_survive));
        fs::remove_all(path());
        fs::copy(dump() / "original", path(), fs::copy_options::recursive);
        met = survives(saver, successor, operation, fault);
      }
      EXPECT_GT(operation, 2 * 3 * 12) << "two ranks write three tensors for each of twelve parameters";
      EXPECT_THAT(names(), ElementsAre("step-2"));
    }
  }
};

TEST_F(Faults, AGoodCheckpointSurvivesEachFailedOperation) {
  fail_each_operation("disabled", {{.lasts = false}, {.lasts = true, .renames_survive = true}});
}
TEST_F(Faults, AGoodCheckpointSurvivesEachFailedOperationOfAnAsyncSave) {
  fail_each_operation("async", {{.lasts = true, .renames_survive = false}});
}

TEST_F(Faults, AFullDiskIsNamedAndTheDraftRemoved) {
  job(2).save({1});
  FaultyDisk full([](const std::string& file) {
    if (file.ends_with(shard_file(1))) fail("No space left on device");
  });
  EXPECT_THAT([&] { job(2, "--checkpoint.keep_latest_k=1").save({2}, full); },
              ThrowsMessage<SharedFailure>(AllOf(HasSubstr("step-2"), HasSubstr("rank 1: No space"))));
  EXPECT_THAT(names(), ElementsAre("step-1"));
}

TEST_F(Faults, RanksKeepMeetingWhileOneIsSlow) {
  ThreadJob saver = job(2);
  std::atomic<bool> stalled = false;
  FaultyDisk slow([&](const std::string& file) {
    if (!file.ends_with(shard_file(1)) || stalled.exchange(true)) return;
    const int64_t enough = saver.meetings() + 3;
    while (saver.meetings() < enough) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  });
  saver.save({1}, slow);
  EXPECT_TRUE(stalled);
  EXPECT_EQ(saver.run(), 1);
}

TEST_F(Faults, AnAsyncSaveHoldsItsOwnStepWhileTrainingGoesOn) {
  ThreadJob saver = job(2, "--checkpoint.async_mode=async");
  std::atomic<int> moved_on = 0;
  FaultyDisk stalled([&](const std::string& file) {
    while (file.ends_with(".safetensors") && moved_on < 2) std::this_thread::yield();
  });
  saver.run(
      [&](Rank& rank, CheckpointManager& manager) {
        rank.fill(1);
        manager.save({.step = 1});
        rank.fill(2);
        EXPECT_FALSE(fs::exists(path("step-1")));
        ++moved_on;
      },
      stalled);
  EXPECT_EQ(saver.run(), 1);
}

TEST_F(Saving, AWeightThatIsNotFiniteIsNeverPublished) {
  const auto poison = [](Rank& rank, CheckpointManager& manager) {
    rank.fill(1);
    const std::vector infinity = {std::numeric_limits<float>::infinity()};
    rank.executor().write(rank.plan().state().at("norm.weight").element(0).region,
                          std::as_bytes(std::span(infinity)));
    manager.save({.step = 1});
  };
  EXPECT_THAT([&] { job(1).run(poison); },
              ThrowsMessage<SharedFailure>(AllOf(HasSubstr("norm.weight"), HasSubstr("not finite"))));
  EXPECT_THAT(names(), ElementsAre());
}

TEST_F(Saving, RetentionSparesMilestonesAndWhatIsNotOurs) {
  job(2).save({1, 2});
  for (const char* name :
       {"step-2/notes.txt", "step-0/other.bin", "step-01/index.json", "step-1-old/a", "b"}) {
    write(name, "mine");
  }
  job(2, "--checkpoint.keep_latest_k=2 --checkpoint.keep_every=4").save({3, 4, 5, 6, 7, 10, 11});
  EXPECT_THAT(names(), UnorderedElementsAre("step-0", "step-01", "step-1-old", "b", "step-2", "step-4",
                                            "step-10", "step-11"));
}

TEST_F(Saving, DamageToAnyFileFallsBackToTheStepBefore) {
  ThreadJob saver = job(2);
  saver.save({1, 2});
  const std::vector<std::string> files = names("step-2");
  ASSERT_EQ(files.size(), 5);
  for (const std::string& file : files) {
    flip_a_bit("step-2/" + file);
    EXPECT_EQ(saver.save({2}), 1) << file;
    fs::resize_file(path("step-2/" + file), fs::file_size(path("step-2/" + file)) / 2);
    EXPECT_EQ(saver.save({2}), 1) << file;
    fs::remove(path("step-2/" + file));
    EXPECT_EQ(saver.save({2}), 1) << file;
  }
  EXPECT_THAT(names(), IsSupersetOf({"damaged-step-2", "damaged-step-2.15"}));
}

TEST_F(Saving, WithNoGoodCheckpointEveryAttemptFails) {
  job(2).save({1, 2});
  flip_a_bit("step-2/" + shard_file(1));
  expect_failure(job(2, "--checkpoint.load_step=2"), "step-2/" + shard_file(1));
  expect_failure(job(2, "--checkpoint.load_step=7"), "[1, 2]");
  flip_a_bit("step-1/index.json");
  for (int attempt = 0; attempt < 2; ++attempt) expect_failure(job(3), "no good checkpoint");
}

TEST_F(Saving, ALaterVersionIsRefusedAndNotTakenForDamage) {
  job(1).save({1, 2});
  std::string index = read_file(path("step-2/index.json"));
  index.replace(index.find("\"version\": 2"), 12, "\"version\": 3");
  write("step-2/index.json", index);
  write("step-2/checksums.xxh128", format_checksums({{kIndexFile, checksum_of(index)}}));
  expect_failure(job(1), "version 3");
  EXPECT_THAT(steps(), ElementsAre(1, 2));
}

TEST_F(Saving, GoingBackSetsTheLaterStepsAsideAtTheNextSave) {
  job(1).save({1, 2, 4});
  EXPECT_EQ(job(1, "--checkpoint.load_step=1").run(), 1);
  EXPECT_THAT(steps(), ElementsAre(1, 2, 4));
  job(1, "--checkpoint.load_step=1").save({2});
  EXPECT_THAT(names(), UnorderedElementsAre("step-1", "step-2", "superseded-step-2", "superseded-step-4"));
}

TEST_F(Saving, AChangedModelIsRefusedByName) {
  job(1).save({1});
  expect_failure(job(1, "--model.n_layers=3"), "n_layers is 2, not 3");
  expect_failure(job(1, "--model.rope_theta=100"), "rope_theta");
}

TEST_F(Saving, ASecondJobMayLoadButNotSave) {
  job(1).save({1});
  const FolderLock first(path(), ".lock", "");
  expect_failure(job(2), "another job");
  EXPECT_EQ(job(2, "--checkpoint.load_only").save({2}), 1);
  EXPECT_THAT(steps(), ElementsAre(1));
}

TEST_F(Saving, ProgressComesBackExactly) {
  const CorpusPosition corpus{"a",
                              0.5,
                              6,
                              7,
                              8,
                              {{"b", 9, 10, 13, "c", "d", true}, {"e"}},
                              {{14, 15, 16}},
                              {17, 18, 19, 20, 21, 22, 23}};
  const Progress progress{
      1, 2, 3, {int64_t{1} << 60, 5, {corpus, {}}}, 11, 12, 25, 0.1 + 0.2, 26, "i", {{24, "f", "g", "h"}}};
  job(1).run([&](Rank& rank, CheckpointManager& manager) {
    rank.fill(1);
    manager.save(progress);
  });
  EXPECT_EQ(Checkpoint(path("step-1")).index().progress, progress);
}

// The attention weights are too large to be moved at once, and the cut falls inside a head.
class SavingEach : public Saving, public ::testing::WithParamInterface<const char*> {};
INSTANTIATE_TEST_SUITE_P(KindOfPacking, SavingEach, ::testing::Values("llama3", "pythia", "gpt2"));

TEST_P(SavingEach, AnExportInManyFilesLoadsAsTheSameWeights) {
  ThreadJob wide = job(
      1,
      fmt::format("--model.name={} --model.dim=1040 --model.n_layers=1 --model.n_kv_heads= --model.head_dim=",
                  GetParam()));
  wide.save({1});
  EXPECT_EQ(wide.run(), 1);
  create_folder(path("hf"));
  HfExport exported(Checkpoint(path("step-1")), path("hf"), {.file_bytes = 4000});
  for (int share = 0; share < 3; ++share) exported.write_weights(share, 3);
  exported.finish();
  EXPECT_GT(names("hf").size(), 8);

  Checkpoint checkpoint(path("step-1"));
  const Model model = build_model(checkpoint.index().model, {});
  const HfWeights weights(path("hf"), model);
  for (const Parameter& parameter : model.parameters) {
    const Block whole{0, parameter.rows, 0, parameter.cols};
    std::vector<float> got(whole.rows * whole.cols);
    std::vector<float> want(got.size());
    weights.read(parameter, whole, got.data(), whole.cols);
    checkpoint.read(parameter.name, whole, want.data(), whole.cols);
    EXPECT_EQ(got, want) << parameter.name;
  }
}

TEST_F(Saving, AnExportThatWouldOverflowIsRefused) {
  job(1).save({1});
  create_folder(path("hf"));
  HfExport exported(Checkpoint(path("step-1")), path("hf"), {.dtype = "float16"});
  expect_refusal([&] { exported.write_weights(); }, {"float16", "checkpoint.export_dtype"});
}

}  // namespace
}  // namespace titan::testing
