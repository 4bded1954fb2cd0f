// One checkpoint on disk.
#pragma once

#include <map>
#include <string>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/checkpoint/checksums.h"
#include "torchtitan_cpp/checkpoint/index.h"
#include "torchtitan_cpp/checkpoint/tensor_file.h"

namespace titan {

// A file is missing, or is not what was written. A file that cannot be read just now is not damage.
class Damage : public Refusal {
 public:
  using Refusal::Refusal;
};

// What a checkpoint holds besides its shards.
struct Manifest {
  CheckpointIndex index;
  std::string config;                        // as TOML
  std::map<std::string, std::string> files;  // of the tokenizer and the source, by name
};

// Completes a folder in which every shard has been written, with these checksums, and syncs it.
void write_manifest(FileSystem& files, const std::string& folder, const Manifest& manifest,
                    const std::vector<std::string>& shard_checksums);

// Whether the folder has any file that only a checkpoint has, and whether it has none but a checkpoint's.
bool is_checkpoint(const std::string& folder);
bool holds_only_a_checkpoint(const std::string& folder);

// Reads any block of any tensor, however it was cut. One thread uses it at a time.
class Checkpoint {
 public:
  // Checks the index only.
  explicit Checkpoint(std::string folder);

  const std::string& folder() const { return folder_; }
  const CheckpointIndex& index() const { return index_; }

  // The options of the job that saved it. Those that are newer than its format say what that job did.
  JobConfig config() const;

  // Checks it first.
  std::string read_file(const std::string& file) const;

  // Checks one share of the files against their checksums. Do so for every share before trusting read().
  void verify(int64_t share = 0, int64_t shares = 1) const;

  // Writes row r of the block at out + r * stride. Leaves none of the files resident.
  void read(const std::string& name, const Block& block, float* out, int64_t stride);

 private:
  std::string existing_path(const std::string& file) const;
  void verify_file(const std::string& file) const;

  std::string folder_;
  Checksums checksums_;
  CheckpointIndex index_;
  std::map<int64_t, TensorFile> shards_;  // those opened so far
};

}  // namespace titan
