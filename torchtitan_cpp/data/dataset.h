// Which files a job reads, and in what format.
#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

// Told from a file's name. Compression and the finer kinds are told from its content.
enum class DataFormat : uint8_t {
  kJson,       // a document per object, in lines or in one array
  kPlainText,  // the file is one document
  kParquet,    // a document per row
  kTokenFile,  // Megatron's or llm.c's ids
};

// "json"
std::string_view name_of(DataFormat format);

struct DataFile {
  std::string path;
  DataFormat format = DataFormat::kJson;
  int64_t bytes = 0;  // on disk; 0 for a file with `fetch`, whether or not it has arrived
  // For text that is not here yet: makes `path` exist, whole, or throws. It is called on a background thread
  // if `path` is missing when the file is about to be needed, by one process at a time of those that share
  // the token cache. It should throw soon after a stop is requested.
  std::function<void(const std::stop_token&)> fetch;
};

struct Dataset {
  std::string name;
  std::vector<DataFile> files;  // in the order of reading; never empty
  double weight = 1;            // in a mixture: its share of the samples is this over the sum
};

// The file, folder or glob at `path`, or else the dataset called `name`. Refuses a path that matches nothing,
// and a file that is unreadable or, by its name, in another format. Its messages name the options
// `section`.dataset and `section`.dataset_path.
Dataset find_dataset(const std::string& name, const std::string& path, std::string_view section);

// The corpora of training.dataset_mixture, or else the job's one dataset.
std::vector<Dataset> find_training_data(const JobConfig& config);

// The data of [validation].
Dataset find_validation_data(const JobConfig& config);

// "corpus/*.jsonl (12 files, 1.50GiB)", or a list of those with their shares.
std::string describe(const std::vector<Dataset>& corpora);

}  // namespace titan
