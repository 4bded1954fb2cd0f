#include "torchtitan_cpp/base/log.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <ctime>
#include <string>

namespace titan {
namespace {

std::atomic<int> log_rank = 0;
std::atomic<bool> log_quiet = false;
std::atomic<LogWriter> log_forward = nullptr;

}  // namespace

void configure_log(int rank, bool quiet) {
  log_rank = rank;
  log_quiet = quiet;
}

void forward_log(LogWriter writer) { log_forward = writer; }

void write_log(Severity severity, std::string_view message) {
  if (const LogWriter writer = log_forward) {
    writer(severity, message);
    return;
  }
  if (log_quiet && severity != Severity::kError) return;
  constexpr std::array kLabels = {"", "warning: ", "error: "};
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const std::string line =
      fmt::format("[rank{}] {}-{:02}-{:02} {:02}:{:02}:{:02} {}{}\n", log_rank.load(), local.tm_year + 1900,
                  local.tm_mon + 1, local.tm_mday, local.tm_hour, local.tm_min, local.tm_sec,
                  kLabels.at(static_cast<size_t>(severity)), message);
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace titan
