// The commands that run on several ranks.
#include <charconv>
#include <cstdlib>
#include <exception>
#include <optional>
#include <sstream>

#include "torchtitan_cpp/backends/mpi/world.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/cli/commands.h"
#include "torchtitan_cpp/train/agreement.h"
#include "torchtitan_cpp/train/evaluator.h"
#include "torchtitan_cpp/train/stop_signals.h"
#include "torchtitan_cpp/train/trainer.h"
#include "torchtitan_cpp/train/watchdog.h"

namespace titan {
namespace {

// LOG_RANK lists the ranks that log more than errors.
bool is_logging_rank(int rank) {
  const char* variable = std::getenv("LOG_RANK");
  if (variable == nullptr || *variable == '\0') return rank == 0;
  std::istringstream list(variable);
  bool listed = false;
  for (std::string item; std::getline(list, item, ',');) {
    int number = 0;
    const auto [end, error] = std::from_chars(item.data(), item.data() + item.size(), number);
    if (error != std::errc() || *end != '\0')
      refuse("LOG_RANK is \"{}\", but must list ranks, as in 0 or 0,3", variable);
    listed = listed || number == rank;
  }
  return listed;
}

std::unique_ptr<ProcessGroup> join_world_within(double seconds) {
  const Deadline deadline(seconds, "the other ranks to start", kExitFailed);
  std::unique_ptr<ProcessGroup> world = mpi::join_world();
  world->set_timeout(seconds);
  return world;
}

// A tensor-parallel group is a run of consecutive ranks.
void warn_if_tensor_groups_span_hosts(const JobConfig& config, std::span<const std::string> hosts) {
  const auto degree = static_cast<size_t>(config.parallelism.tensor_parallel_degree);
  for (size_t rank = 1; rank < hosts.size(); ++rank) {
    if (rank % degree == 0 || hosts[rank] == hosts[rank - 1]) continue;
    log_warning(
        "Ranks {} and {} are tensor-parallel neighbours, but run on {} and {}, which is slow. Give each node "
        "consecutive ranks (srun --distribution=block), and a multiple of parallelism.tensor_parallel_degree",
        rank - 1, rank, hosts[rank - 1], hosts[rank]);
    return;
  }
}

DeviceOpener freezing_on_abort(FlightRecorder* recorder, const DeviceOpener& open_device) {
  return [=](std::string_view choice, DeviceOptions options) {
    if (recorder != nullptr) options.before_abort = [recorder] { recorder->freeze(); };
    return open_device(choice, options);
  };
}

DeviceOpener noting_device(DeviceInfo& info, const DeviceOpener& open_device) {
  return [&info, open_device](std::string_view choice, const DeviceOptions& options) {
    std::unique_ptr<Device> device = open_device(choice, options);
    info = device->info();
    return device;
  };
}

// Rank 0 plans for all.
int plan_instead(const JobConfig& config, ProcessGroup& world, const DeviceOpener& open_device) {
  int status = 0;
  agree_patiently(world, [&] {
    if (world.rank() == 0) status = plan_job(config, world.size(), world.local_size(), open_device);
  });
  return static_cast<int>(largest_over_ranks(world, status));
}

JobConfig evaluation_config(const CommandLine& line) {
  std::vector<std::string> flags = line.job_flags();
  flags.push_back("--checkpoint.initial_load_path=" + line.operands()[0]);
  JobConfig config = load_job_config(flags);
  config.workload.trains = false;
  return config;
}

int run_on_ranks(const std::function<JobConfig()>& load_config, const DeviceOpener& open_device) {
  catch_stop_signals(kExitStopped);
  // The config has the timeout for joining the other ranks, but only together can they refuse it just once.
  JobConfig config;
  std::exception_ptr bad_config;
  try {
    config = load_config();
  } catch (const std::exception&) {
    bad_config = std::current_exception();
  }
  const auto world = join_world_within(static_cast<double>(config.comm.init_timeout_seconds));
  configure_log(world->rank(), true);

  DeviceInfo device;
  std::optional<Watchdog> watchdog;
  // Outside the try block: taking it down waits for its streams, which after a failure may wait for other
  // ranks.
  std::optional<Trainer> trainer;
  std::optional<Evaluator> evaluator;
  try {
    agree(*world, [&] {
      configure_log(world->rank(), !is_logging_rank(world->rank()));
      if (bad_config) std::rethrow_exception(bad_config);
    });
    if (config.memory_estimation.enabled) return plan_instead(config, *world, open_device);
    FlightRecorder* recorder = watchdog.emplace(config, *world, kExitFailed).recorder();
    warn_if_tensor_groups_span_hosts(config, watchdog->hosts());
    const DeviceOpener opener = noting_device(device, freezing_on_abort(recorder, open_device));
    if (config.workload.trains) {
      trainer.emplace(config, watchdog->world(), opener, recorder).train();
      return 0;
    }
    const std::string scores = evaluator.emplace(config, watchdog->world(), opener, recorder).evaluate();
    if (world->rank() == 0) fmt::print("{}\n", scores);
    return 0;
  } catch (const Stopped& cause) {
    log_warning("{}", cause.what());
    return kExitStopped;
  } catch (const SharedFailure& cause) {
    if (world->rank() == 0) write_log(Severity::kError, cause.what());
    if (config.workload.trains &&
        std::string_view(cause.what()).find("not enough memory") != std::string_view::npos) {
      device.available_bytes = -largest_over_ranks(*world, -device.available_bytes);
      device.pinnable_bytes = -largest_over_ranks(*world, -device.pinnable_bytes);
      if (world->rank() == 0) log_layout_that_fits(config, device, world->size(), world->local_size());
    }
    return cause.is_refusal() ? kExitRefused : kExitFailed;
  } catch (const std::exception& cause) {
    if (watchdog) watchdog->abort(cause, kExitFailed);
    write_log(Severity::kError, cause.what());
    world->abort(kExitFailed);
  }
  return kExitFailed;
}

int run_train(const CommandLine& line, const DeviceOpener& open_device) {
  return run_on_ranks([&] { return load_job_config(line.job_flags()); }, open_device);
}

int run_eval(const CommandLine& line, const DeviceOpener& open_device) {
  return run_on_ranks([&] { return evaluation_config(line); }, open_device);
}

}  // namespace

Command train_command() {
  return {.name = "train",
          .summary = "Pretrain or fine-tune a model.",
          .details =
              "This is one rank: titan-train and run_llama_train.sh start NGPU of them. The same "
              "command again resumes the run in --job.dump_folder. Most jobs set "
              "--training.dataset_path, --training.seq_len, --training.batch_size, --training.steps "
              "and --optimizer.lr, and --checkpoint.initial_load_path to start from a pretrained "
              "model.",
          .example = "titan train --job.config_file=train_configs/debug_model.toml --training.steps=100",
          .takes_job_options = true,
          .run = run_train};
}

Command eval_command() {
  return {.name = "eval",
          .operands = "MODEL",
          .summary = "Score a model by its loss on data, or its accuracy on multiple-choice questions.",
          .details =
              "MODEL is a checkpoint, a Hugging Face folder or a hub id. It prints the scores as "
              "JSON.",
          .example = "titan eval outputs/checkpoint/step-500 --training.dataset_path=held_out.jsonl",
          .takes_job_options = true,
          .run = run_eval};
}

}  // namespace titan
