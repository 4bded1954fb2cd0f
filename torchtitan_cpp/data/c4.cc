#include "torchtitan_cpp/data/c4.h"

#include <unistd.h>

#include <memory>

#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/hub/hub.h"

namespace titan {
namespace {

bool is_readable_path(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

// Where huggingface_hub has put the shards that it downloaded. Empty if it has none.
std::string c4_snapshot(const Hub& hub) {
  const std::string repository = hub.cache() + "/datasets--allenai--c4";
  if (!is_readable_path(repository + "/refs/main")) return "";
  return fmt::format("{}/snapshots/{}", repository, read_file(repository + "/refs/main"));
}

}  // namespace

// Our shards lie outside the hub's cache, where a path holds a commit that every rank would have to ask for.
Dataset c4_on_the_hub(std::string_view split) {
  const auto hub = std::make_shared<Hub>();
  const std::string folder = hub->home() + "/titan/allenai--c4";
  const std::string snapshot = c4_snapshot(*hub);
  const int shards = split == "train" ? 1024 : 8;
  Dataset dataset{fmt::format("allenai/c4 (en, {})", split)};
  for (int shard = 0; shard < shards; ++shard) {
    const std::string name = fmt::format("/en/c4-{}.{:05}-of-{:05}.json.gz", split, shard, shards);
    const std::string path =
        (!snapshot.empty() && is_readable_path(snapshot + name) ? snapshot : folder) + name;
    const auto fetch = [hub, folder, name, path](const std::stop_token& stop) {
      // Another rank may have fetched every shard so far, and an outage must not end a long job.
      const std::string marker = folder + "/.reached";
      if (is_readable_path(marker)) hub->expect_to_connect();
      hub->download("/datasets/allenai/c4/resolve/main" + name, path, stop);
      if (path.starts_with(folder) && !is_readable_path(marker)) write_file_atomically(marker, "");
    };
    dataset.files.push_back({.path = path, .format = DataFormat::kJson, .fetch = fetch});
  }
  return dataset;
}

}  // namespace titan
