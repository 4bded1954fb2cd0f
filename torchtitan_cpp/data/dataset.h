// Which files a job reads, and in what format.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/data/data_file.h"

namespace titan {

struct Dataset {
  std::string name;
  std::vector<DataFile> files;     // in the order of reading; never empty
  double weight = 1;               // in a mixture: its share of the samples is this over the sum
  std::vector<std::string> notes;  // on what was left out, for the log

  bool is_tokens() const { return files.front().format == DataFormat::kTokenFile; }
};

// The corpora of training.dataset_mixture, or else the job's one dataset: each a file, a folder, a glob or a
// name. Refuses a path that matches nothing, and a file that is unreadable or, by its name, in another
// format.
std::vector<Dataset> find_training_data(const JobConfig& config);

// The data of [validation].
Dataset find_validation_data(const JobConfig& config);

// "corpus/*.jsonl (12 files, 1.50GiB)", or a list of those with their shares.
std::string describe(const std::vector<Dataset>& corpora);

}  // namespace titan
