// Reads and writes at given offsets of a file.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include "torchtitan_cpp/base/file_descriptor.h"

namespace titan {

// Every failure names the file. It is a refusal, unless it may pass, as an I/O error may.
class OpenFile {
 public:
  OpenFile(std::string path, int flags);  // open(2)'s

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  int64_t size() const;

  // Returns the count, which is short only at the end of the file.
  size_t read_at(int64_t offset, std::span<char> out) const;
  std::string read_at(int64_t offset, size_t bytes) const;

  void write_at(int64_t offset, std::string_view bytes) const;
  void sync() const;

 private:
  std::string path_;
  FileDescriptor descriptor_;
};

// What errno says.
std::string system_error_text();

}  // namespace titan
