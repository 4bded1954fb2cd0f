// Whole-file reads, and writes that are never seen half done.
#pragma once

#include <string>
#include <string_view>

namespace titan {

// Refuses, naming the file and the reason, if it cannot be read.
std::string read_file(const std::string& path);

// The same for a file that describes something, such as a config, and so is never large.
std::string read_small_file(const std::string& path, size_t most_bytes = size_t{64} << 20);

// Creates the folder and its parents; refuses if it cannot.
void create_folder(const std::string& path);

// Writes beside `path`, syncs, and renames. Safe against a crash, and against other processes or hosts that
// write the same path.
void write_file_atomically(const std::string& path, std::string_view content);

// The same, but a file that is already there stays. Replacing one can fail its readers on other NFS clients.
void write_file_unless_present(const std::string& path, std::string_view content);

// A read-only mapping of a whole file.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace titan
