// A plan, running on a device.
#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "torchtitan_cpp/runtime/executor.h"
#include "torchtitan_cpp/train/fit_memory.h"

namespace titan {

struct StepResult {
  int64_t step = 0;
  double learning_rate = 0;
  double seconds = 0;  // since the step before it ended, or since start(), by the device's clock
  StepReport report;
  std::vector<float> corpus_losses;  // of a mixture: sums, not means
  std::optional<RoutingReport> routing;
  bool was_repeated = false;  // since the experts had too little room
  bool was_roomy = false;
  Traffic traffic;
};

// How many of the run's steps the optimizer and the learning-rate schedule missed, by starting afresh later.
struct StepsMissed {
  int64_t optimizer = 0;
  int64_t schedule = 0;
};

// Set it up in order: construct, connect(), write the weights, start(). The plan and the device outlive it.
class Engine {
 public:
  // How many steps the host may run ahead, so that the device never waits for it.
  static constexpr size_t kMaxStepsInFlight = 2;

  // Compiles and allocates; refuses first if the plan does not fit the device. Talks to no other rank.
  Engine(const JobPlan& plan, Device& device, FlightRecorder* recorder = nullptr);

  // Collective.
  void connect(ProcessGroup& world);

  // Derives from the weights what steps read: their casts and scales. Collective. `has_float8_history` is
  // true when that was restored with them.
  void start(bool has_float8_history = false);

  // Leaves the time so far out of the next step's. With no step in flight.
  void restart_clock();

  // Does not wait for the device. `samples` is this data-parallel rank's part of the global batch, and
  // `labels` counts those of all of it.
  void enqueue_step(int64_t step, Samples samples, int64_t labels, StepsMissed missed = {});
  size_t steps_in_flight() const { return in_flight_.size(); }

  // Waits for the oldest step in flight. If its experts had too little room, it runs again first. Collective.
  StepResult finish_step();

  // The sums of the losses of a held-out batch, over the tokens of all ranks, by group. `samples` is this
  // data-parallel rank's part. Collective; runs between steps, and waits for the device.
  std::vector<float> sum_validation_losses(Samples samples);

  // All that this rank has allocated on the device.
  int64_t memory_bytes() const;

  const JobPlan& plan() const { return plan_; }
  Executor& executor() { return executor_; }

 private:
  // Host memory that a step's copies use.
  struct StepBuffers {
    std::unique_ptr<Memory> batches;
    std::unique_ptr<Memory> loss_weight;
    std::unique_ptr<Memory> scalars;
    std::unique_ptr<Memory> report;
    std::unique_ptr<Memory> corpus_losses;
    std::unique_ptr<Memory> routing;
    std::unique_ptr<Event> done;
  };

  struct InFlight {
    StepResult result;
    const StepBuffers* buffers = nullptr;
    StepKind kind;
  };

  void launch(InFlight& step);
  void await_oldest();
  void repeat_steps();

  const JobPlan& plan_;
  std::array<StepBuffers, kMaxStepsInFlight> step_buffers_;
  std::unique_ptr<Memory> validation_batch_;  // on the host
  std::deque<InFlight> in_flight_;
  LapClock step_clock_;
  size_t steps_enqueued_ = 0;
  float uploaded_loss_weight_ = 0;
  bool has_diverged_ = false;
  // After an overflow some steps are roomy from the start: twice as many each time, until a usual step fits.
  int64_t roomy_steps_left_ = 0;
  int64_t roomy_stretch_ = 1;
  bool has_float8_history_ = false;
  Executor executor_;  // last, so that its streams stop before the buffers go
};

}  // namespace titan
