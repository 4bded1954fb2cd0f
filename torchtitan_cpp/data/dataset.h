// Which files a job reads, and in what format.
#pragma once

#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/data/record_kind.h"

namespace titan {

struct Dataset {
  std::string name;
  std::vector<DataFile> files;     // in the order of reading; never empty
  double weight = 1;               // in a mixture: its share of the samples is this over the sum
  std::vector<std::string> notes;  // on what was left out, for the log
  RecordKind records = RecordKind::kText;

  bool is_tokens() const { return files.front().format == DataFormat::kTokenFile; }
  bool has_examples() const { return records != RecordKind::kText; }
  bool is_ids() const {
    return is_tokens() || records == RecordKind::kTokenized;
  }  // so it needs no tokenizer
};

// The corpora of training.dataset_mixture, or else the job's one dataset: each a file, a folder, a glob or a
// name. Refuses a path that matches nothing, and a file that is unreadable or, by its name, in another
// format.
std::vector<Dataset> find_training_data(const JobConfig& config);

struct ValidationSet {
  std::string name;  // from validation.datasets, or else empty
  Dataset data;
};

// The data of [validation], of which there is at least one set.
std::vector<ValidationSet> find_validation_data(const JobConfig& config);

// "corpus/*.jsonl (12 files, 1.50GiB)", or a list of those with their shares.
std::string describe(const std::vector<Dataset>& corpora);

}  // namespace titan
