// TensorBoard's event files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "torchtitan_cpp/base/file_descriptor.h"
#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan {

// Where this rank writes, or "" if it does not. TensorBoard draws a curve per folder, so a resumed run gets
// the newest folder and any other a new one. Collective; creates nothing.
std::string tensorboard_folder(const JobConfig& config, ProcessGroup& world, bool is_resume);

struct TaggedValue {
  std::string tag;
  double value = 0;
};

class EventFile : public Handle {
 public:
  // Starts a file that sorts after those in `folder`, and tells readers to drop what they hold from
  // `first_step` on: a crashed run wrote it after its last checkpoint.
  EventFile(const std::string& folder, int64_t first_step);

  // Unbuffered. A full disk is only a warning.
  void write(int64_t step, std::span<const TaggedValue> values);

 private:
  bool append(int64_t step, const std::string& payload);

  std::string path_;
  FileDescriptor descriptor_;
  int64_t whole_bytes_ = 0;
};

}  // namespace titan
