#include "torchtitan_cpp/checkpoint/checkpoint.h"

#include <algorithm>
#include <filesystem>
#include <utility>

namespace titan {
namespace {

namespace fs = std::filesystem;

bool only_a_checkpoint_has(const fs::directory_entry& entry) {
  const std::string name = entry.path().filename();
  return name == kChecksumsFile || name == kIndexFile ||
         (name.starts_with("shard-") && name.ends_with(".safetensors"));
}

Block overlap(const Block& a, const Block& b) {
  const int64_t row = std::max(a.first_row, b.first_row);
  const int64_t col = std::max(a.first_col, b.first_col);
  return {row, std::min(a.first_row + a.rows, b.first_row + b.rows) - row, col,
          std::min(a.first_col + a.cols, b.first_col + b.cols) - col};
}

}  // namespace

void write_manifest(FileSystem& files, const std::string& folder, const Manifest& manifest,
                    const std::vector<std::string>& shard_checksums) {
  Checksums checksums;
  for (int64_t shard = 0; shard < manifest.index.shards; ++shard) {
    const std::string name = shard_file(shard);
    if (!fs::exists(fs::path(folder) / name)) {
      refuse("rank 0 does not see {}/{}, which rank {} wrote; every host must share checkpoint.folder",
             folder, name, shard);
    }
    checksums[name] = shard_checksums.at(shard);
  }
  const auto write = [&](const std::string& name, const std::string& content) {
    checksums[name] = write_synced(files, fs::path(folder) / name, content);
  };
  write(kIndexFile, format_index(manifest.index));
  write(kConfigFile, manifest.config);
  for (const auto& [name, content] : manifest.files) write(name, content);
  write_synced(files, fs::path(folder) / kChecksumsFile, format_checksums(checksums));
  files.sync_folder(folder);
}

bool is_checkpoint(const std::string& folder) {
  return fs::is_directory(folder) &&
         std::ranges::any_of(fs::directory_iterator(folder), only_a_checkpoint_has);
}

bool holds_only_a_checkpoint(const std::string& folder) {
  const fs::path list = fs::path(folder) / kChecksumsFile;
  if (!fs::exists(list)) return false;
  const Checksums listed = parse_checksums(read_file(list));
  return std::ranges::all_of(fs::directory_iterator(folder), [&](const fs::directory_entry& entry) {
    return entry.path() == list || listed.contains(entry.path().filename());
  });
}

Checkpoint::Checkpoint(std::string folder)
    : folder_(std::move(folder)),
      checksums_(parse_checksums(titan::read_file(existing_path(kChecksumsFile)))) {
  index_ = parse_index(read_file(kIndexFile), existing_path(kIndexFile));
}

std::string Checkpoint::existing_path(const std::string& file) const {
  std::string path = fs::path(folder_) / file;
  if (!fs::exists(path)) throw Damage(path + " is missing");
  return path;
}

void Checkpoint::verify_file(const std::string& file) const {
  const std::string path = existing_path(file);
  const auto listed = checksums_.find(file);
  if (listed == checksums_.end()) {
    throw Damage(fmt::format("{}/{} is damaged: it does not list {}", folder_, kChecksumsFile, file));
  }
  if (checksum_of_file(path) != listed->second) {
    throw Damage(fmt::format("{} is damaged: it does not match its checksum in {}", path, kChecksumsFile));
  }
}

void Checkpoint::verify(int64_t share, int64_t shares) const {
  const std::vector<std::string> files = index_.files();
  for (int64_t i = share; i < std::ssize(files); i += shares) verify_file(files[i]);
}

std::string Checkpoint::read_file(const std::string& file) const {
  verify_file(file);
  return titan::read_file(existing_path(file));
}

JobConfig Checkpoint::config() const {
  JobConfig config = parse_saved_config(read_file(kConfigFile), existing_path(kConfigFile));
  config.derived.insert(index_.derived_options.begin(), index_.derived_options.end());
  if (index_.version == 1) {
    config.training.dataset_split = "all";
    config.training.special_tokens = false;
    config.compile.fold_adds = false;
    config.parallelism.fsdp_reduce_embedding_once = false;
  }
  return config;
}

void Checkpoint::read(const std::string& name, const Block& block, float* out, int64_t stride) {
  const auto tensor = index_.tensors.find(name);
  if (tensor == index_.tensors.end()) refuse("{} does not hold {}", folder_, name);
  int64_t missing = block.rows * block.cols;
  for (const auto& [shard, stored] : index_.layouts.at(tensor->second.layout)) {
    const Block part = overlap(block, stored);
    if (part.rows <= 0 || part.cols <= 0) continue;
    const TensorFile& file = shards_.try_emplace(shard, fs::path(folder_) / shard_file(shard)).first->second;
    const auto entry = file.tensors().find(name);
    if (entry == file.tensors().end()) refuse("{} lacks {}, which the index places there", file.path(), name);
    for (int64_t row = part.first_row; row < part.first_row + part.rows; ++row) {
      file.read(entry->second, ((row - stored.first_row) * stored.cols) + part.first_col - stored.first_col,
                part.cols, out + ((row - block.first_row) * stride) + (part.first_col - block.first_col));
    }
    file.release_pages();
    missing -= part.rows * part.cols;
  }
  if (missing != 0) refuse("the blocks that {} has of {} do not cover it", folder_, name);
}

}  // namespace titan
