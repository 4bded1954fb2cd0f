// What transformers computed for small models of every family; tests/families/record.py writes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tests/support/temporary_folder.h"

namespace titan::testing {

struct Recording {
  std::string name;
  std::string family;
  std::string config;
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<int32_t> tokens;
  std::vector<std::vector<double>> first_logits;  // by position

  bool has_experts() const { return config.find("experts") != std::string::npos; }

  // Each writes into `folder`, and returns its path.
  std::string write_config(const TemporaryFolder& folder) const;
  std::string write_model(const TemporaryFolder& folder) const;
};

const std::vector<Recording>& recordings();

}  // namespace titan::testing
