// Which files a job reads, and in what format.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "torchtitan_cpp/config/job_config.h"

namespace titan {

enum class TextFormat : uint8_t {
  kJsonLines,  // a document per line, in its "text" field
  kPlainText,  // the file is one document
};

struct DataFile {
  std::string path;
  TextFormat format;
};

struct Dataset {
  std::string name;
  std::vector<DataFile> files;  // in the order of reading; never empty
  int64_t bytes = 0;            // on disk
};

// Refuses a path that matches nothing, and a file that is unreadable or, by its name, in another format.
Dataset find_dataset(const JobConfig::Training& training);

}  // namespace titan
