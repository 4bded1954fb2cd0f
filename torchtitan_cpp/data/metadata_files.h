// Telling the files that describe a corpus from those that are part of it.
#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>

#include "torchtitan_cpp/data/data_file.h"

namespace titan {

// A README, a licence or datasets' own description.
bool is_always_metadata(std::string_view path);

// Such as Megatron's corpus_doc_idx.npy, whose numbers are no tokens, or NeMo's corpus.jsonl.idx.
bool is_index_of_data(std::string_view path);

// Judges each file against the rest: count() them all first.
class MetadataFilter {
 public:
  explicit MetadataFilter(std::string text_field) : text_field_(std::move(text_field)) {}

  void count(std::string_view name, const DataFile& file);
  bool is_metadata(std::string_view name, const DataFile& file) const;

 private:
  std::string text_field_;
  std::map<std::string, int64_t> bytes_;  // by extension, of the files with no name of metadata
};

// If the README of `folder` lists several configurations, the one of `subfolders` ("en/") that is the
// default. Refuses if that is unclear. Otherwise empty.
std::string default_subset(const std::string& folder, const std::set<std::string>& subfolders);

}  // namespace titan
