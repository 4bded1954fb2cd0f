#include "torchtitan_cpp/data/data_file.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <set>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/open_file.h"

namespace titan {

std::string_view name_of(DataFormat format) {
  constexpr std::array<std::string_view, 7> kNames = {"json", "parquet", "arrow", "csv",
                                                      "text", "archive", "tokens"};
  return kNames.at(static_cast<size_t>(format));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return std::tolower(c); });
  return lower;
}

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

FileName::FileName(std::string_view path) : stem(base_name(path)) {
  static const std::set<std::string> compressions = {".gz", ".gzip", ".zst", ".zstd", ".xz", ".bz2", ".lz4"};
  const auto take_extension = [&] {
    const size_t dot = std::min(stem.rfind('.'), stem.size());
    extension = lower_case(stem.substr(dot));
    stem.resize(dot);
  };
  take_extension();
  is_compressed = compressions.contains(extension);
  if (is_compressed) take_extension();
}

std::optional<DataFormat> FileName::format() const {
  using enum DataFormat;
  static const std::map<std::string, DataFormat> streamed = {
      {".jsonl", kJson},    {".json", kJson},      {".ndjson", kJson},  {".csv", kCsv},    {".tsv", kCsv},
      {".txt", kPlainText}, {".text", kPlainText}, {".md", kPlainText}, {".tar", kArchive}};
  static const std::map<std::string, DataFormat> never_compressed = {
      {".parquet", kParquet}, {".parq", kParquet}, {".pq", kParquet},    {".arrow", kArrow},
      {".feather", kArrow},   {".zip", kArchive},  {".7z", kArchive},    {".tgz", kArchive},
      {".txz", kArchive},     {".tbz2", kArchive}, {".bin", kTokenFile}, {".npy", kTokenFile},
      {".ds", kTokenFile}};
  if (streamed.contains(extension)) return streamed.at(extension);
  if (!is_compressed && never_compressed.contains(extension)) return never_compressed.at(extension);
  return std::nullopt;
}

std::string sampled_digest(const DataFile& file) {
  constexpr int64_t kBlocks = 4;
  if (file.fetch) return checksum_of(base_name(file.path));
  const int64_t block = std::min<int64_t>(file.bytes, 4096);
  try {
    const OpenFile content(file.path, O_RDONLY);
    Checksum checksum;
    for (int64_t i = 0; i < kBlocks; ++i)
      checksum.add(content.read_at((file.bytes - block) * i / (kBlocks - 1), block));
    return checksum.hex();
  } catch (const Error&) {
    return "";
  }
}

}  // namespace titan
