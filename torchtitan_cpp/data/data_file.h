// One file of a corpus, and what its name says about it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

namespace titan {

// Told from a file's name. Compression and the finer kinds are told from its content.
enum class DataFormat : uint8_t {
  kJson,       // a document per object or string, in lines or in one array
  kParquet,    // a document per row
  kArrow,      // likewise
  kCsv,        // likewise, with any usual separator
  kPlainText,  // the file is one document, unless EOS separates several
  kArchive,    // a folder of the above
  kTokenFile,  // ids
};

// "json"
std::string_view name_of(DataFormat format);

// Whether training.text_field chooses the text.
inline bool has_fields(DataFormat format) { return format < DataFormat::kPlainText; }

inline constexpr std::string_view kReadableFormats =
    "data must be JSON (.jsonl, .json, .ndjson), CSV (.csv, .tsv) or plain text (.txt, .text, .md), with or "
    "without .gz, .zst, .xz, .bz2 or .lz4; Parquet or Arrow; a .zip, .7z or .tar of those; or tokens (.bin, "
    ".npy, .ds)";

// "Part.JSONL.gz" is {"Part", ".jsonl", true}.
struct FileName {
  explicit FileName(std::string_view path);

  std::string stem;
  std::string extension;
  bool is_compressed = false;

  std::optional<DataFormat> format() const;
};

struct DataFile {
  std::string path;
  DataFormat format = DataFormat::kJson;
  int64_t bytes = 0;  // on disk; 0 for a file with `fetch`, whether or not it has arrived
  std::string split;  // of an archive: the one to read, if it holds several
  // For text that is not here yet: makes `path` exist, whole, or throws. It is called on a background thread
  // if `path` is missing when the file is about to be needed, by one process at a time of those that share
  // the token cache. It should throw soon after a stop is requested.
  std::function<void(const std::stop_token&)> fetch;
  bool has_examples = false;  // as its corpus has
};

// Recognises a file wherever it has moved, by a few blocks of its first `bytes` bytes. Empty if it cannot be
// read.
std::string sampled_digest(const DataFile& file);

std::string lower_case(std::string_view text);

// The part after the last slash.
std::string_view base_name(std::string_view path);

}  // namespace titan
