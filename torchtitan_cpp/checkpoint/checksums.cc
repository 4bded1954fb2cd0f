#include "torchtitan_cpp/checkpoint/checksums.h"

#include <cerrno>
#include <cstdio>
#include <sstream>
#include <system_error>

#include "torchtitan_cpp/base/error.h"

namespace titan {

std::string checksum_of_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"), std::fclose);
  if (file == nullptr) refuse("cannot open {}: {}", path, std::generic_category().message(errno));
  Checksum checksum;
  std::string block(size_t{1} << 20U, '\0');
  for (size_t count = block.size(); count == block.size();) {
    count = std::fread(block.data(), 1, block.size(), file.get());
    if (std::ferror(file.get()) != 0)
      fail("cannot read {}: {}", path, std::generic_category().message(errno));
    checksum.add({block.data(), count});
  }
  return checksum.hex();
}

std::string write_synced(FileSystem& files, const std::string& path, std::string_view content) {
  const std::unique_ptr<OutputFile> file = files.create_file(path);
  file->append(content);
  file->sync_and_close();
  return checksum_of(content);
}

std::string format_checksums(const Checksums& checksums) {
  std::string text;
  for (const auto& [name, checksum] : checksums) text += fmt::format("{}  {}\n", checksum, name);
  return text;
}

Checksums parse_checksums(const std::string& text) {
  Checksums checksums;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const size_t gap = line.find("  ");
    if (gap != std::string::npos) checksums[line.substr(gap + 2)] = line.substr(0, gap);
  }
  return checksums;
}

}  // namespace titan
