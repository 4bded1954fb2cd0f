#include "torchtitan_cpp/train/comm_traces.h"

#include <array>
#include <filesystem>
#include <fstream>
#include <random>
#include <utility>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/log.h"

namespace titan {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankRange, first, stride, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Wait, call, series, number, ranks)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RankStatus, arrivals, waits)

namespace {

namespace fs = std::filesystem;
std::string line_of(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

void write_or_warn(const std::string& path, const std::string& content) {
  try {
    create_folder(fs::path(path).parent_path());
    write_file_atomically(path, content);
  } catch (const Error& error) {
    log_warning("{}", error.what());
  }
}

}  // namespace

CommTraces::CommTraces(const JobConfig& config, std::string launch)
    : folder_(fs::path(config.job.dump_folder) / config.comm.save_traces_folder),
      prefix_(config.comm.save_traces_file_prefix),
      launch_(std::move(launch)) {}

std::string CommTraces::failure_path() const { return fmt::format("{}/failure-{}.txt", folder_, launch_); }

std::string CommTraces::trace_path(int rank) const {
  return fmt::format("{}/{}{}.jsonl", folder_, prefix_, rank);
}

// Of several links to one name exactly one succeeds, and the file is whole from the start.
bool CommTraces::claim_failure(const std::string& message) const {
  std::random_device random;
  const std::string draft = fmt::format("{}.{:08x}{:08x}", failure_path(), random(), random());
  write_or_warn(draft, message);
  std::error_code linking;
  fs::create_hard_link(draft, failure_path(), linking);
  std::error_code ignored;
  fs::remove(draft, ignored);
  return linking != std::errc::file_exists;
}

void CommTraces::amend_failure(const std::string& message) const { write_or_warn(failure_path(), message); }

std::optional<std::string> CommTraces::first_failure() const {
  refresh();
  try {
    return read_file(failure_path());
  } catch (const Error&) {
    return std::nullopt;
  }
}

void CommTraces::write(int rank, const FlightRecord& record, const std::string& error) const {
  constexpr std::array kStates = {"enqueued", "arrived", "finished"};
  std::string text =
      line_of({{"launch", launch_}, {"rank", rank}, {"error", error}, {"status", record.status}});
  for (const RecordedCall& call : record.calls) {
    text += line_of({{"step", call.step},
                     {"channel", name_of(call.channel)},
                     {"sequence", call.sequence},
                     {"collective", call.collective},
                     {"label", call.label},
                     {"state", kStates.at(static_cast<size_t>(call.state))}});
  }
  write_or_warn(trace_path(rank), text);
}

std::optional<RankStatus> CommTraces::read_status(int rank) const {
  std::ifstream file(trace_path(rank));
  std::string line;
  if (!std::getline(file, line)) return std::nullopt;
  try {
    const Json header = Json::parse(line);
    if (header.at("launch") != launch_) return std::nullopt;
    auto status = header.at("status").get<RankStatus>();
    header.at("error").get_to(status.error);
    return status;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

// NFS remembers that a name was missing until its folder is opened again.
void CommTraces::refresh() const {
  for (const fs::path& folder : {fs::path(folder_).parent_path(), fs::path(folder_)}) {
    std::error_code ignored;
    const fs::directory_iterator opened(folder, ignored);
  }
}

}  // namespace titan
