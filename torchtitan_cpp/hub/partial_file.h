// A file on its way: PATH.part, which a later process can go on with, and which becomes PATH once it is
// whole.
#pragma once

#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include "torchtitan_cpp/base/file_descriptor.h"

namespace titan {

class PartialFile {
 public:
  // Waits while another process has it. That one may finish the file meanwhile.
  PartialFile(std::string path, const std::stop_token& stop);
  ~PartialFile();
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;

  const std::string& draft_path() const { return draft_; }
  int64_t size() const { return size_; }

  // Says which content the bytes so far are the start of.
  const std::string& identity() const { return identity_; }

  void restart(const std::string& identity);
  void append(std::string_view bytes);
  void publish();

 private:
  // Returns false where the file system has no locks.
  bool lock(const std::stop_token& stop);

  std::string path_;
  std::string draft_;
  std::string lock_path_;  // its content is the identity; empty without locks
  FileDescriptor lock_;
  FileDescriptor file_;
  int64_t size_ = 0;
  std::string identity_;
};

// Throws as soon as a stop is requested.
void pause_download(double seconds, const std::stop_token& stop);

}  // namespace titan
