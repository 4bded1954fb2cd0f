// Every change that a save makes on disk goes through here, so that tests can fail each one. Nothing is safe
// from a power cut until it has been synced: a file's content by the file, its name by its folder.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/file_descriptor.h"
#include "torchtitan_cpp/device/stream.h"

namespace titan {

class OutputFile : public Handle {
 public:
  virtual void append(std::string_view bytes) = 0;
  virtual void sync_and_close() = 0;
};

// Each call throws an Error that names the path and the reason.
class FileSystem : public Handle {
 public:
  // The file must not exist.
  virtual std::unique_ptr<OutputFile> create_file(const std::string& path) = 0;

  // The folder may exist.
  virtual void create_folder(const std::string& path) = 0;
  virtual void sync_folder(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;

  // A file, or an empty folder.
  virtual void remove(const std::string& path) = 0;
};

FileSystem& disk();

// Keeps other processes from taking the same lock, until it is destroyed or this process ends.
class FolderLock : public Handle {
 public:
  // Refuses a folder that another process has locked. Warns where the file system has no locks. `name` is the
  // lock's file, and `option` what set the folder.
  FolderLock(const std::string& folder, const std::string& name, std::string_view option);

 private:
  FileDescriptor descriptor_;
};

}  // namespace titan
