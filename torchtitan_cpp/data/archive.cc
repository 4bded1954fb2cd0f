#include "torchtitan_cpp/data/archive.h"

#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/data/libarchive.h"
#include "torchtitan_cpp/data/metadata_files.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

class Members {
 public:
  explicit Members(const std::string& path) : input_(path) {
    const std::string_view head = input_.peek(64);
    if (head.empty()) refuse("the archive is empty; copy the file again");
    if (head.starts_with("version https://git-lfs")) refuse("this file is a Git LFS pointer, not the data");
    const std::string extension = FileName(path).extension;
    is_tar_ = extension != ".zip" && extension != ".7z";
    if (is_tar_) {
      reader_.emplace(ArchiveReader::Kind::kTar, [this] { return next_block(); });
    } else {
      reader_.emplace(path);
    }
  }

  // Passes over what is hidden, as macOS's resource forks are.
  std::optional<std::string> next() {
    while (const std::optional<std::string> member = reader_->next_member()) {
      std::string name = fs::path(*member).lexically_normal().relative_path();
      if (!base_name(name).starts_with('.') &&
          (name.starts_with("../") || ('/' + name).find("/.") == std::string::npos))
        return name;
    }
    while (is_tar_ && !next_block().empty()) {  // up to the checksum of its compression
    }
    return std::nullopt;
  }

  size_t read(std::span<char> out) { return reader_->read(out); }

 private:
  std::string_view next_block() {
    const std::string_view block = input_.peek(size_t{1} << 16);
    input_.consume(block.size());
    return block;
  }

  InputFile input_;
  bool is_tar_ = false;
  std::optional<ArchiveReader> reader_;
};

}  // namespace

std::vector<ListedFile> unpack(const std::string& path, const std::string& folder,
                               const std::function<void()>& on_block, int64_t most_bytes) {
  constexpr int64_t kBytesPerMember = 512;
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::map<std::string, std::string> paths;  // of a name that occurs twice, the last counts
  std::string block(size_t{1} << 18, '\0');
  int64_t total = 0;
  Members members(path);
  for (int64_t number = 0; total < most_bytes; ++number) {
    const std::optional<std::string> name = members.next();
    if (!name) break;
    refuse_inflation(size, total += kBytesPerMember);
    const FileName parts(*name);
    const std::string& copy = paths[*name] = fmt::format("{}/{}", folder, number);
    if (!parts.format() && !parts.is_compressed && parts.extension != ".idx") continue;
    const OpenFile out(copy, O_WRONLY | O_CREAT | O_EXCL);
    int64_t offset = 0;
    for (size_t count = members.read(block); count > 0 && total < most_bytes; count = members.read(block)) {
      refuse_inflation(size, total += static_cast<int64_t>(count));
      out.write_at(offset, {block.data(), count});
      offset += static_cast<int64_t>(count);
      on_block();
    }
  }
  std::vector<ListedFile> files;
  files.reserve(paths.size());
  for (const auto& [name, copy] : paths) files.push_back({copy, name});
  return files;
}

bool is_unpacked(const std::string& path) {
  const fs::path folder = fs::path(path).parent_path();
  try {
    Members members(path);
    while (const std::optional<std::string> name = members.next()) {
      if (!FileName(*name).format() || is_always_metadata(*name)) continue;
      std::string head(4096, '\0');
      head.resize(members.read(head));
      return std::ranges::any_of(std::vector{folder, folder / FileName(path).stem},
                                 [&](const fs::path& place) {
                                   return fs::is_regular_file(place / *name) &&
                                          OpenFile(place / *name, O_RDONLY).read_at(0, head.size()) == head;
                                 });
    }
  } catch (const Refusal&) {
    return false;  // reading it will say why
  }
  return false;
}

}  // namespace titan
