// A file is a series of TFRecords, each an Event of TensorBoard's event.proto. The few fields that scalars
// need are encoded here, because libprotobuf clashes with the copy inside SentencePiece.
#include "torchtitan_cpp/metrics/tensorboard.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <ctime>
#include <filesystem>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/protobuf.h"

namespace titan {
namespace {

constexpr std::string_view kFilePrefix = "events.out.tfevents.";
constexpr const char* kRunNameFormat = "%Y%m%d-%H%M%S";  // in UTC, which never goes back

// Field numbers, by message.
enum EventField : uint8_t { kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7 };
enum SummaryField : uint8_t { kValue = 1 };
enum ValueField : uint8_t { kTag = 1, kSimpleValue = 2 };
enum SessionLogField : uint8_t { kStatus = 1 };
constexpr uint64_t kStatusStart = 1;

// The bytes, then their CRC-32C, rotated and offset as TFRecord has it.
std::string with_checksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1U) ^ ((crc & 1U) * 0x82F63B78U);
  }
  return bytes + little_endian(std::rotr(~crc, 15) + 0xA282EAD8U);
}

std::vector<std::string> names_in_folder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  return names;
}

// A new name sorts last even if the clock is behind that of the previous launch, or has not moved.
std::string choose_run_name(const std::string& folder, bool is_resume) {
  std::time_t newest = 0;
  for (const std::string& name : names_in_folder(folder)) {
    std::tm parts{};
    const char* rest = strptime(name.c_str(), kRunNameFormat, &parts);
    if (rest != nullptr && *rest == '\0' && name.size() == sizeof("20240801-120000") - 1)
      newest = std::max(newest, timegm(&parts));
  }
  const std::time_t chosen = is_resume && newest > 0 ? newest : std::max(std::time(nullptr), newest + 1);
  std::tm parts{};
  std::array<char, 32> name{};
  return {name.data(), std::strftime(name.data(), name.size(), kRunNameFormat, gmtime_r(&chosen, &parts))};
}

std::string choose_file_name(const std::string& folder) {
  int64_t chosen = std::time(nullptr);
  for (const std::string& name : names_in_folder(folder)) {
    if (!name.starts_with(kFilePrefix)) continue;
    int64_t seconds = 0;
    std::from_chars(name.data() + kFilePrefix.size(), name.data() + name.size(), seconds);
    chosen = std::max(chosen, seconds + 1);
  }
  return fmt::format("{}{}.titan", kFilePrefix, chosen);
}

}  // namespace

std::string tensorboard_folder(const JobConfig& config, ProcessGroup& world, bool is_resume) {
  if (!config.metrics.enable_tensorboard) return "";
  const std::string root = std::filesystem::path(config.job.dump_folder) / config.metrics.save_tb_folder;
  std::string run = world.rank() == 0 ? root + "/" + choose_run_name(root, is_resume) : "";
  if (config.metrics.rank_0_only) return run;
  return fmt::format("{}/rank_{}", world.all_gather(run).front(), world.rank());
}

EventFile::EventFile(const std::string& folder, int64_t first_step)
    : path_(folder + "/" + choose_file_name(folder)) {
  create_folder(folder);
  descriptor_ = FileDescriptor(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (descriptor_ && append(0, proto_field(kFileVersion, "brain.Event:2")) &&
      append(first_step, proto_field(kSessionLog, proto_field(kStatus, kStatusStart)))) {
    return;
  }
  const std::string reason = std::generic_category().message(errno);
  refuse("cannot write {}: {}; choose another metrics.save_tb_folder", path_, reason);
}

void EventFile::write(int64_t step, std::span<const TaggedValue> values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary +=
        proto_field(kValue, proto_field(kTag, tag) + proto_field(kSimpleValue, static_cast<float>(value)));
  }
  if (!append(step, proto_field(kSummary, summary)))
    log_warning("could not write step {} to {}", step, path_);
}

// A reader stops for good at a torn record, so the next record is written over it.
bool EventFile::append(int64_t step, const std::string& payload) {
  const double now =
      std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
  const std::string event =
      proto_field(kWallTime, now) + proto_field(kStep, static_cast<uint64_t>(step)) + payload;
  const std::string record = with_checksum(little_endian(uint64_t{event.size()})) + with_checksum(event);
  if (pwrite(descriptor_.get(), record.data(), record.size(), whole_bytes_) != std::ssize(record))
    return false;
  whole_bytes_ += std::ssize(record);
  return true;
}

}  // namespace titan
