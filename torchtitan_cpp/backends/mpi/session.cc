#include "torchtitan_cpp/backends/mpi/session.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <thread>

#include "torchtitan_cpp/backends/mpi/bridges.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/device/peer_error.h"

namespace titan::mpi {
namespace {

constexpr int kPollsBeforeSleeping = 100;

// The variable in which the launcher says how many processes it started, or null. The innermost launcher
// comes first, since mpirun may itself run under srun.
const char* launcher_size_variable() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "WORLD_SIZE"}) {
    if (std::getenv(name) != nullptr) return name;
  }
  return nullptr;
}

bool has_mpi_launcher() {
  constexpr std::array kNames = {"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "SLURM_STEP_NUM_TASKS"};
  return std::ranges::any_of(kNames, [](const char* name) { return std::getenv(name) != nullptr; });
}

// Otherwise Open MPI starts a daemon and probes every kind of network for a process that is alone.
void skip_networks() {
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
}

void check_launcher_agrees() {
  const char* variable = launcher_size_variable();
  if (variable == nullptr) return;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const std::string_view launched = std::getenv(variable);
  if (launched == std::to_string(size)) return;
  refuse(
      "the launcher set {}={}, but MPI connects {} process(es). Start the job with the mpirun of the MPI "
      "library "
      "that titan was built with, or with srun --mpi=pmix (Open MPI) or srun --mpi=pmi2 (MPICH)",
      variable, launched, size);
}

std::string error_text(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  return text.data();
}

// A tenth of the time waited so far: a short wait ends promptly, and a long one costs almost no CPU.
std::chrono::duration<double> nap_after(double waited_seconds) {
  return std::chrono::duration<double>(std::clamp(waited_seconds / 10, 50e-6, 500e-6));
}

}  // namespace

void abort_job(int status) {
  std::fflush(nullptr);
  int processes = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &processes);
  if (processes > 1) MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

Session::Session() {
  int initialised = 0;
  MPI_Initialized(&initialised);
  check(initialised == 0, "this process has already joined the MPI world");
  if (has_mpi_launcher()) {
    avoid_container_bridges();
  } else {
    skip_networks();
  }

  int threading = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &threading) == MPI_SUCCESS,
        "MPI did not start");
  if (threading < MPI_THREAD_MULTIPLE)
    refuse("this MPI library lacks MPI_THREAD_MULTIPLE; use Open MPI or MPICH");
  check_launcher_agrees();
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &world_rank_);

  const int* largest_tag = nullptr;
  int found = 0;
  MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&largest_tag), &found);
  tag_limit_ = found != 0 ? *largest_tag : 32767;  // the least that the standard allows
  find_neighbours();
}

Session::~Session() {
  if (std::uncaught_exceptions() > 0 || !first_error_.empty()) return;
  try {
    // MPI_Finalize has no deadline, so it is entered only once everyone is known to be coming.
    MPI_Request request = MPI_REQUEST_NULL;
    expect_success(MPI_Ibarrier(MPI_COMM_WORLD, &request), "MPI_Ibarrier");
    wait(request, "the other ranks to finish");
    MPI_Finalize();
  } catch (const std::exception& error) {
    write_log(Severity::kError, error.what());
    abort_job(EXIT_FAILURE);
  }
}

void Session::find_neighbours() {
  MPI_Comm neighbours = MPI_COMM_NULL;
  expect_success(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours),
                 "MPI_Comm_split_type");
  MPI_Comm_rank(neighbours, &local_rank_);
  MPI_Comm_size(neighbours, &local_size_);
  host_ = world_rank_;
  MPI_Request request = MPI_REQUEST_NULL;
  expect_success(MPI_Ibcast(&host_, 1, MPI_INT, 0, neighbours, &request), "MPI_Ibcast");
  wait(request, "the first rank on this host");
  MPI_Comm_free(&neighbours);
}

void Session::break_off(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (first_error_.empty()) first_error_ = message;
  throw PeerError(first_error_);
}

void Session::throw_if_broken() {
  const std::scoped_lock lock(mutex_);
  if (!first_error_.empty()) throw PeerError(first_error_);
}

void Session::expect_success(int code, std::string_view call) {
  if (code != MPI_SUCCESS) break_off(fmt::format("{} failed: {}", call, error_text(code)));
}

void Session::check_deadline(const Stopwatch& waited, const Describe& awaited) {
  throw_if_broken();
  const double timeout = timeout_;
  if (waited.seconds() > timeout) {
    break_off(fmt::format("timeout: rank {} waited {:g} s for {}", world_rank_, timeout, awaited()));
  }
}

void Session::wait(std::span<MPI_Request> requests, std::span<MPI_Status> statuses, const Describe& awaited) {
  throw_if_broken();
  const Stopwatch waited;
  int64_t polls = 0;
  // One at a time, so that `awaited` can tell the finished requests, which are null, from the others.
  for (size_t i = 0; i < requests.size();) {
    int done = 0;
    const int code = MPI_Test(&requests[i], &done, &statuses[i]);
    if (code != MPI_SUCCESS) break_off(fmt::format("{}, while waiting for {}", error_text(code), awaited()));
    if (done != 0) {
      ++i;
    } else if (++polls < kPollsBeforeSleeping) {
      std::this_thread::yield();
    } else {
      check_deadline(waited, awaited);
      std::this_thread::sleep_for(nap_after(waited.seconds()));
    }
  }
}

void Session::wait(MPI_Request request, std::string_view awaited) {
  MPI_Status status{};
  wait({&request, 1}, {&status, 1}, [&] { return std::string(awaited); });
}

}  // namespace titan::mpi
