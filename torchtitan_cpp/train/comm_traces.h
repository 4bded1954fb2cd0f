// The folder in which the ranks of a failed job meet. Files still work when the network between ranks does
// not.
#pragma once

#include <optional>
#include <string>

#include "torchtitan_cpp/config/job_config.h"
#include "torchtitan_cpp/runtime/flight_recorder.h"

namespace titan {

// No call throws, because each is made while another failure is being reported.
class CommTraces {
 public:
  // `launch` tells this job's files from those of earlier ones.
  CommTraces(const JobConfig& config, std::string launch);

  const std::string& folder() const { return folder_; }

  // Publishes the job's first failure. False if another rank has already done so.
  bool claim_failure(const std::string& message) const;
  void amend_failure(const std::string& message) const;
  std::optional<std::string> first_failure() const;

  // JSON Lines: the rank's status, then a line per call.
  void write(int rank, const FlightRecord& record, const std::string& error) const;
  std::optional<RankStatus> read_status(int rank) const;

  // Makes a network file system show the files that other hosts have created.
  void refresh() const;

 private:
  std::string failure_path() const;
  std::string trace_path(int rank) const;

  std::string folder_;
  std::string prefix_;
  std::string launch_;
};

}  // namespace titan
