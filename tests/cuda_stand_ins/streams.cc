// Streams, events and graphs. Work waits in queues until the host asks about it. Streams then run in bursts,
// in a seeded order, and only until the answer is yes: whatever no event has ordered may come early or late.
#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "tests/cuda_stand_ins/machine.h"

namespace titan::stand_in {
namespace {

using Queue = std::deque<Work>;
using Mark = std::shared_ptr<bool>;         // whether a point of a stream has been reached
using Clock = std::map<cudaStream_t, int>;  // how much of each stream's captured work comes before a point
using Reading = std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>>;  // empty until reached

// One captured call.
struct Node {
  enum Kind : uint8_t { kWork, kCollective, kRecord, kWait };
  Kind kind;
  cudaStream_t stream;
  Work work;
  size_t record = 0;  // for a wait, the node
};

struct Capture {
  cudaStream_t origin = nullptr;
  std::thread::id thread;
  std::vector<Node> nodes;
  std::map<cudaStream_t, Clock> clocks;  // of the streams that have joined
};

std::vector<std::shared_ptr<Queue>> queues;
std::shared_ptr<Capture> capture;
Mark last_collective_started;

std::shared_ptr<Queue> make_queue() { return queues.emplace_back(std::make_shared<Queue>()); }

Mark record(Queue& queue) {
  auto mark = std::make_shared<bool>(false);
  queue.emplace_back([mark] { return *mark = true; });
  return mark;
}

void wait(Queue& queue, const Mark& mark) {
  if (mark) queue.emplace_back([mark] { return *mark; });
}

void push(Queue& queue, Work work, bool collective) {
  if (collective) {
    wait(queue, last_collective_started);
    last_collective_started = record(queue);
  }
  queue.push_back(std::move(work));
}

bool run_until(const std::function<bool()>& done) {
  for (bool progress = true; progress && !done();) {
    progress = false;
    // A replay's queues have no other owner.
    std::erase_if(queues, [](const auto& queue) { return queue->empty() && queue.use_count() == 1; });
    std::ranges::shuffle(queues, random_engine());
    for (const auto& queue : queues) {
      for (size_t burst = size_t{1} << random_engine()() % 12; burst > 0 && !queue->empty(); --burst) {
        if (done() || !queue->front()()) break;
        queue->pop_front();
        progress = true;
      }
    }
  }
  return done();
}

bool is_capturing(cudaStream_t stream) { return capture && capture->clocks.contains(stream); }

}  // namespace
}  // namespace titan::stand_in

using namespace titan::stand_in;

struct CUstream_st {
  std::shared_ptr<Queue> queue = make_queue();
};

// The latest record.
struct CUevent_st {
  bool keeps_time = false;
  Mark mark;
  Reading reading;
  std::shared_ptr<Capture> captured_in;
  size_t node = 0;
  Clock clock;
};

struct CUgraph_st {
  std::vector<Node> nodes;
};

struct CUgraphExec_st : CUgraph_st {};

namespace titan::stand_in {

void enqueue(cudaStream_t stream, Work work, bool collective) {
  const auto lock = lock_machine();
  require(stream != nullptr, "the legacy stream is in use");
  ++counters().launches;
  if (is_capturing(stream)) {
    capture->nodes.push_back({collective ? Node::kCollective : Node::kWork, stream, std::move(work)});
    ++capture->clocks[stream][stream];
  } else {
    push(*stream->queue, std::move(work), collective);
  }
}

void run_all() {
  const auto lock = lock_machine();
  run_until([] { return false; });
}

void synchronize_device() {
  require_no_capture("waiting for the device");
  const auto idle = [] {
    return std::ranges::all_of(queues, [](const auto& queue) { return queue->empty(); });
  };
  require(run_until(idle), "a call that cannot time out waits for other ranks");
}

void require_no_capture(std::string_view call) { require(!capture, "{} during a capture", call); }

}  // namespace titan::stand_in

cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  *leastPriority = 0;
  *greatestPriority = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  const auto lock = lock_machine();
  require(flags == cudaStreamNonBlocking, "a stream synchronises with the legacy stream");
  ++counters().allocations;
  *pStream = new CUstream_st;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = lock_machine();
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  ++counters().allocations;
  *event = new CUevent_st{.keeps_time = (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault);
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  const auto lock = lock_machine();
  *event = {.keeps_time = event->keeps_time};
  const auto read_clock = [event]() -> Work {
    ++counters().timestamps;
    event->reading = std::make_shared<Reading::element_type>();
    return [reading = event->reading] {
      *reading = std::chrono::steady_clock::now();
      return true;
    };
  };
  if (flags == cudaEventRecordExternal) {
    require(is_capturing(stream), "an external record outside a capture");
    capture->nodes.push_back({Node::kWork, stream, read_clock()});
    ++capture->clocks[stream][stream];
  } else if (is_capturing(stream)) {
    event->captured_in = capture;
    event->node = capture->nodes.size();
    event->clock = capture->clocks[stream];
    capture->nodes.push_back({Node::kRecord, stream});
  } else {
    if (event->keeps_time) stream->queue->push_back(read_clock());
    event->mark = record(*stream->queue);
  }
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  const auto lock = lock_machine();
  for (cudaEvent_t event : {start, end}) {
    require(event->keeps_time, "timing an event that was created without timing");
    require(event->reading != nullptr, "timing an event that was never recorded, or only as a graph's edge");
    if (!event->reading->has_value()) return cudaErrorNotReady;
  }
  *ms = std::chrono::duration<float, std::milli>(**end->reading - **start->reading).count();
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* pCaptureStatus) {
  const auto lock = lock_machine();
  *pCaptureStatus = is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  const auto lock = lock_machine();
  if (!event->captured_in) {
    require(!event->mark || !is_capturing(stream),
            "a captured stream waits for an event from outside the capture");
    wait(*stream->queue, event->mark);
    return cudaSuccess;
  }
  require(event->captured_in == capture, "a stream waits for an event of a capture that has ended");
  Clock& clock = capture->clocks[stream];
  for (const auto& [other, count] : event->clock) clock[other] = std::max(clock[other], count);
  capture->nodes.push_back({Node::kWait, stream, nullptr, event->node});
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = lock_machine();
  require_no_capture("querying a stream");
  ++counters().waits;
  return run_until([&] { return stream->queue->empty(); }) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = lock_machine();
  require_no_capture("querying an event");
  require(!event->captured_in, "the host waits for an event that was last recorded in a capture");
  ++counters().waits;
  return run_until([&] { return !event->mark || *event->mark; }) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  const auto lock = lock_machine();
  require_no_capture("beginning a capture");
  require(mode == cudaStreamCaptureModeThreadLocal, "other threads can spoil a capture in this mode");
  capture = std::make_shared<Capture>(Capture{stream, std::this_thread::get_id(), {}, {{stream, {}}}});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const auto lock = lock_machine();
  require(capture && capture->origin == stream && capture->thread == std::this_thread::get_id(),
          "a capture ends on another stream or thread");
  for (auto& [other, clock] : capture->clocks) {
    require(capture->clocks[stream][other] == clock[other], "a stream has not rejoined the capture");
  }
  *pGraph = new CUgraph_st{std::move(capture->nodes)};
  capture = nullptr;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  ++counters().allocations;
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}

// A graph runs on queues of its own, so it is ordered with nothing but `stream`.
cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  const auto lock = lock_machine();
  require_no_capture("launching a graph");
  ++counters().graph_launches;
  const Mark start = record(*stream->queue);
  std::map<cudaStream_t, std::shared_ptr<Queue>> branches;
  std::vector<Mark> marks;
  for (const Node& node : graphExec->nodes) {
    std::shared_ptr<Queue>& branch = branches[node.stream];
    if (!branch) wait(*(branch = make_queue()), start);
    marks.push_back(node.kind == Node::kRecord ? record(*branch) : nullptr);
    if (node.kind == Node::kWait) wait(*branch, marks[node.record]);
    if (node.work) push(*branch, node.work, node.kind == Node::kCollective);
  }
  for (const auto& [captured, branch] : branches) wait(*stream->queue, record(*branch));
  return cudaSuccess;
}
