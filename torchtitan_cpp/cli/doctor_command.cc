#include <unistd.h>

#include <filesystem>
#include <optional>

#include "torchtitan_cpp/backends/mpi/world.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/doctor/doctor.h"
#include "torchtitan_cpp/doctor/kernel_times.h"
#include "torchtitan_cpp/doctor/measure_profile.h"
#include "torchtitan_cpp/doctor/rates.h"
#include "torchtitan_cpp/plan/forecast.h"
#include "torchtitan_cpp/train/agreement.h"

namespace titan {
namespace {

// Creates the profile's folder, so that a bad path is refused before the measurements and not after them.
std::string writable_path(const std::string& given) {
  const std::filesystem::path path = std::filesystem::absolute(expand_home(given));
  std::error_code ignored;
  if (!path.has_filename() || std::filesystem::is_directory(path, ignored))
    refuse("--profile needs a file, but {} is a folder", given);
  create_folder(path.parent_path());
  if (access(path.parent_path().c_str(), W_OK) != 0) refuse("--profile: cannot write {}", given);
  return path;
}

// Both calls are collective, and throw as Trainer's do.
class Doctor {
 public:
  Doctor(const CommandLine& line, ProcessGroup& world, const DeviceOpener& open_device)
      : world_(world), findings_(world.rank() == 0 ? stdout : nullptr) {
    agree(world_, [&] {
      all_operations_ = line.is_on("--all");
      kernels_only_ = line.is_on("--kernels");
      profile_path_ = line.nonempty_text("--profile");
      if (profile_path_ && (kernels_only_ || all_operations_))
        refuse("--profile only measures; run it without --kernels and --all");
      if (profile_path_ && world_.rank() == 0) profile_path_ = writable_path(*profile_path_);
      if (kernels_only_ && all_operations_) refuse("--kernels only measures; run it without --all");
      config_ = load_job_config(line.job_flags());
      const auto timeout = static_cast<double>(config_.comm.init_timeout_seconds);
      world_.set_timeout(timeout);
      device_ = open_device(config_.job.device, {.local_rank = world_.local_rank(),
                                                 .local_size = world_.local_size(),
                                                 .deterministic = config_.debug.deterministic,
                                                 .emulate_float8 = config_.float8.emulate});
      device_->set_timeout(timeout);
    });
  }

  // Whether nothing failed.
  bool run(const NcclLog& nccl_log) {
    if (kernels_only_) {
      agree(world_, [&] { time_job(); });
      return true;
    }
    if (profile_path_) {
      write_profile();
      return true;
    }
    report_setup(*device_, world_, findings_);
    report_operations(*device_, world_, all_operations_ ? operation_cases() : quick_operation_cases(),
                      compile_options(), findings_);
    // After a crash in a kernel a GPU answers no call, and the other ranks must not wait for it.
    DeviceInfo info;
    agree(world_, [&] { info = device_->info(); });
    if (world_.size() > 1) {
      report_collectives(connection_.emplace(*device_, world_), findings_);
      if (info.kind == DeviceKind::kCuda) report_transports(nccl_log, world_, findings_);
    }
    findings_.heading("Rates");
    report_matmul_rates(*device_, world_, findings_);
    if (connection_) report_collective_rates(*connection_, findings_);
    findings_.conclude();
    return findings_.faults().empty();
  }

 private:
  // A host without a compiler is sound, as long as it trains without training.compile.
  CompileOptions compile_options() const {
    return {.cache_dir = config_.compile.cache_dir, .fall_back = true};
  }

  void write_profile() {
    const std::string text = to_json(measure_profile(*device_, world_, compile_options()));
    agree(world_, [&] {
      if (world_.rank() == 0) write_file_atomically(*profile_path_, text);
    });
    log_info("Wrote the profile; plan with --memory_estimation.hardware={}", *profile_path_);
  }

  void time_job() {
    const ModelArgs model = planned_model_args(config_);
    const JobPlan plan(with_settled_options(config_, model), model, device_->info(), world_.rank(),
                       world_.size());
    report_kernel_times(time_kernels(plan, *device_, compile_options()), findings_);
  }

  ProcessGroup& world_;
  Findings findings_;
  JobConfig config_;
  bool all_operations_ = false;
  bool kernels_only_ = false;
  std::optional<std::string> profile_path_;
  std::unique_ptr<Device> device_;
  std::optional<Connection> connection_;
};

int run_doctor(const CommandLine& line, const DeviceOpener& open_device) {
  const std::unique_ptr<ProcessGroup> world = mpi::join_world();
  configure_log(world->rank(), world->rank() != 0);
  // Outside the try block, because after a failure its streams may wait for other ranks.
  std::optional<Doctor> doctor;
  try {
    const NcclLog nccl_log;
    return doctor.emplace(line, *world, open_device).run(nccl_log) ? 0 : kExitFailed;
  } catch (const SharedFailure& cause) {
    if (world->rank() == 0) write_log(Severity::kError, cause.what());
    return cause.is_refusal() ? kExitRefused : kExitFailed;
  } catch (const std::exception& cause) {
    write_log(Severity::kError, cause.what());
    world->abort(kExitFailed);
  }
  return kExitFailed;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Check this machine's devices and collectives, or measure them.",
          .details = "Run it on several ranks to check the traffic between them.",
          .example = "mpirun -n 8 titan doctor",
          .flags = {{"--all", "", "Check many more cases of each operation."},
                    {"--kernels", "", "Only time the kernels of the job that the options describe."},
                    {"--profile", "FILE", "Only measure this hardware, for memory_estimation.hardware."}},
          .takes_job_options = true,
          .run = run_doctor};
}

}  // namespace titan
