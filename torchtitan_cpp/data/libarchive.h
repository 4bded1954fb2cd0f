// libarchive, which is loaded by the first file that needs it.
#pragma once

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct archive;

namespace titan {

// Refuses damage with the reason, to which the caller adds the file.
class ArchiveReader {
 public:
  // The next bytes, which last until the next call; none at the end.
  using Source = std::function<std::string_view()>;

  enum class Kind : uint8_t {
    kCompressed,  // xz, bzip2 or lz4, as one member
    kTar,         // not compressed
  };
  ArchiveReader(Kind kind, Source source);

  // A zip or 7z file, in which it must seek.
  explicit ArchiveReader(const std::string& path);

  ArchiveReader(const ArchiveReader&) = delete;
  ArchiveReader& operator=(const ArchiveReader&) = delete;
  ~ArchiveReader() = default;

  // Moves to the next regular file, and returns its path in the archive.
  std::optional<std::string> next_member();

  // Of that member. 0 at its end.
  size_t read(std::span<char> out);

 private:
  int64_t checked(int64_t status) const;

  Source source_;
  std::exception_ptr source_fault_;
  std::shared_ptr<archive> archive_;
};

}  // namespace titan
