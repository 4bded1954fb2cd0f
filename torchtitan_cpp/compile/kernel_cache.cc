#include "torchtitan_cpp/compile/kernel_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/file_descriptor.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/paths.h"

namespace titan {
namespace {

// Only saves duplicate work: entries appear whole, so a file system without locks is still safe.
FileDescriptor lock_if_possible(const std::string& path) {
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666));
  while (file && flock(file.get(), LOCK_EX) != 0 && errno == EINTR) {
  }
  return file;
}

// The index file holds the digest of the content, which is also in the entry's name. Builders that race
// without a lock therefore never replace an entry with different bytes.
std::string entry_path(const std::string& stem, std::string_view content_digest, std::string_view extension) {
  return fmt::format("{}-{}{}", stem, content_digest, extension);
}

std::string find_intact(const std::string& stem, std::string_view extension) {
  const std::string index = stem + ".index";
  if (access(index.c_str(), R_OK) != 0) return "";
  const std::string expected = read_file(index);
  const std::string path = entry_path(stem, expected, extension);
  return access(path.c_str(), R_OK) == 0 && checksum_of(read_file(path)) == expected ? path : "";
}

}  // namespace

KernelCache::KernelCache(std::string folder)
    : folder_(folder.empty() ? cache_folder("kernels", "compile.cache_dir") : std::move(folder)) {
  try {
    create_folder(folder_);
  } catch (const Refusal& cause) {
    refuse("{}; name another folder in compile.cache_dir", cause.what());
  }
}

std::string KernelCache::find_or_build(std::string_view key, std::string_view extension,
                                       const std::function<std::string()>& build,
                                       CompileReport& report) const {
  const std::string stem = fmt::format("{}/{}", folder_, checksum_of(key));
  std::string path = find_intact(stem, extension);
  ++(path.empty() ? report.cache_misses : report.cache_hits);
  if (!path.empty()) return path;
  const FileDescriptor lock = lock_if_possible(stem + ".lock");
  path = find_intact(stem, extension);
  if (!path.empty()) return path;
  const std::string content = build();
  path = entry_path(stem, checksum_of(content), extension);
  write_file_unless_present(path, content);
  write_file_unless_present(stem + ".index", checksum_of(content));
  // Another host may be reading them, so only what is damaged is replaced.
  if (read_file(path) != content) write_file_atomically(path, content);
  if (find_intact(stem, extension).empty()) write_file_atomically(stem + ".index", checksum_of(content));
  return path;
}

}  // namespace titan
