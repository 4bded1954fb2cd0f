// Replaces the backend's cudnn.cc. The real cudnn-frontend validates each graph. The arithmetic follows that
// graph's scale and mask, and the problem's dimensions and strides. Like cuDNN's, the backward trusts the
// output and stats that it is given.
#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <vector>

#include "tests/cuda_stand_ins/machine.h"
#include "torchtitan_cpp/backends/cuda/sdpa.h"
#include "torchtitan_cpp/base/dtype.h"

namespace titan::stand_in {
namespace {

using namespace titan::cuda;
using Row = std::vector<double>;

constexpr int64_t kGraphWorkspace = 3000;

double dot(const Row& a, const Row& b) { return std::inner_product(a.begin(), a.end(), b.begin(), 0.0); }

void add(Row& sum, double factor, const Row& row) {
  for (size_t i = 0; i < row.size(); ++i) sum[i] += factor * row[i];
}

// What the graph says of the scores. It is all that the real cuDNN is told.
struct Scoring {
  explicit Scoring(const SdpaGraph& graph) {
    const nlohmann::json node = nlohmann::json::parse(graph.to_json()).at("nodes").at(0);
    const auto bound = [&](const char* key) {
      return node.at(key).is_null() ? std::nullopt : std::optional(node.at(key).get<int64_t>());
    };
    const nlohmann::json& bits = node.at("attn_scale_value");  // in hexadecimal
    scale =
        bits.is_null()
            ? 1
            : std::bit_cast<float>(static_cast<uint32_t>(std::stoul(bits.get<std::string>(), nullptr, 16)));
    left_bound = bound("left_bound");
    right_bound = bound("right_bound");
    bottom_right = node.at("diagonal_alignment") == "BOTTOM_RIGHT";
    reads_lengths = node.at("padding_mask");
  }

  double scale;
  std::optional<int64_t> left_bound;  // counts the diagonal
  std::optional<int64_t> right_bound;
  bool bottom_right;
  bool reads_lengths;
};

// One entry of the batch.
class Sequence {
 public:
  Sequence(const SdpaProblem& problem, const Scoring& scoring, const SdpaPointers& pointers, int64_t entry)
      : p_(problem),
        scoring_(scoring),
        pointers_(pointers),
        entry_(entry),
        queries_(scoring.reads_lengths ? listed<int32_t>(kQLengths, entry) : p_.q.dims[2]),
        keys_(scoring.reads_lengths ? listed<int32_t>(kKvLengths, entry) : p_.kv.dims[2]) {
    require(queries_ >= 0 && queries_ <= p_.q.dims[2] && queries_ <= keys_ && keys_ <= p_.kv.dims[2],
            "an entry has {} queries and {} keys", queries_, keys_);
    if (!p_.ragged) return;
    check_offsets(kQOffsets, p_.q, queries_, p_.total_queries);
    check_offsets(kStatsOffsets, p_.stats, queries_, p_.total_queries);
    check_offsets(kKvOffsets, p_.kv, keys_, p_.total_keys);
  }

  void run() const {
    const int64_t group = p_.q.dims[1] / p_.kv.dims[1];
    for (int64_t kv_head = 0; kv_head < p_.kv.dims[1]; ++kv_head) {
      const std::vector<Row> zeros(keys_, Row(p_.kv.dims[3]));
      Keys keys{.d_k = zeros, .d_v = zeros};
      for (int64_t key = 0; key < keys_; ++key) {
        keys.k.push_back(read(kK, kv_head, key));
        keys.v.push_back(read(kV, kv_head, key));
      }
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        for (int64_t query = 0; query < queries_; ++query) attend(head, query, keys);
      }
      for (int64_t key = 0; key < keys_ && p_.backward; ++key) {
        write(kKGradient, kv_head, key, keys.d_k[key]);
        write(kVGradient, kv_head, key, keys.d_v[key]);
      }
    }
  }

 private:
  struct Keys {
    std::vector<Row> k, v, d_k, d_v;
  };

  void attend(int64_t head, int64_t query, Keys& keys) const {
    const Row q = read(kQ, head, query);
    const int64_t diagonal = query + (scoring_.bottom_right ? keys_ - queries_ : 0);
    Row scores(std::min(diagonal + scoring_.right_bound.value_or(keys_) + 1, keys_), -HUGE_VAL);
    for (int64_t key = std::max<int64_t>(diagonal + 1 - scoring_.left_bound.value_or(keys_), 0);
         key < std::ssize(scores); ++key)
      scores[key] = scoring_.scale * dot(q, keys.k[key]);
    Row result(q.size());
    if (!p_.backward) {
      const double top = std::ranges::max(scores);
      double sum = 0;
      for (const double score : scores) sum += std::exp(score - top);
      for (size_t key = 0; key < scores.size(); ++key)
        add(result, std::exp(scores[key] - top) / sum, keys.v[key]);
      write(kOut, head, query, result);
      write(kStats, head, query, {top + std::log(sum)});
      return;
    }
    const Row d_out = read(kOutGradient, head, query);
    const double mean = dot(d_out, read(kOut, head, query));
    const double log_sum = read(kStats, head, query)[0];
    for (size_t key = 0; key < scores.size(); ++key) {
      const double probability = std::exp(scores[key] - log_sum);
      const double d_score = scoring_.scale * probability * (dot(d_out, keys.v[key]) - mean);
      add(result, d_score, keys.k[key]);
      add(keys.d_k[key], d_score, q);
      add(keys.d_v[key], probability, d_out);
    }
    write(kQGradient, head, query, result);
  }

  template <typename T>
  int64_t listed(SdpaPort port, int64_t index) const {
    return *reinterpret_cast<const T*>(resolve(static_cast<T*>(pointers_.at(port)) + index, sizeof(T)));
  }

  void check_offsets(SdpaPort port, const SdpaLayout& layout, int64_t length, int64_t total) const {
    const int64_t start = listed<int64_t>(port, entry_);
    const int64_t end = listed<int64_t>(port, entry_ + 1);
    const int64_t token = layout.strides[2];
    require(start % token == 0 && start + length * token <= end && end <= total * token,
            "ragged offsets {} and {} do not hold {} whole tokens within the total", start, end, length);
  }

  struct Place {
    DType dtype;
    std::byte* data;
    int64_t size;
  };

  Place locate(SdpaPort port, int64_t head, int64_t position) const {
    const bool is_kv = port == kK || port == kV || port == kKGradient || port == kVGradient;
    auto [layout, offsets] = is_kv ? std::pair(&p_.kv, kKvOffsets) : std::pair(&p_.q, kQOffsets);
    if (port == kStats) std::tie(layout, offsets) = std::pair(&p_.stats, kStatsOffsets);
    const DType dtype = port == kStats ? DType::kFloat32 : DType::kBFloat16;
    const int64_t index = (p_.ragged ? listed<int64_t>(offsets, entry_) : entry_ * layout->strides[0]) +
                          head * layout->strides[1] + position * layout->strides[2];
    const std::byte* device = static_cast<std::byte*>(pointers_.at(port)) + index * size_of(dtype);
    return {dtype, resolve(device, layout->dims[3] * size_of(dtype)), layout->dims[3]};
  }

  Row read(SdpaPort port, int64_t head, int64_t position) const {
    const auto [dtype, data, size] = locate(port, head, position);
    Row row(size);
    for (int64_t i = 0; i < size; ++i) row[i] = load_element(dtype, data, i);
    return row;
  }

  void write(SdpaPort port, int64_t head, int64_t position, const Row& row) const {
    const auto [dtype, data, size] = locate(port, head, position);
    for (int64_t i = 0; i < size; ++i) store_element(dtype, data, i, static_cast<float>(row[i]));
  }

  const SdpaProblem& p_;
  const Scoring& scoring_;
  const SdpaPointers& pointers_;
  int64_t entry_;
  int64_t queries_;
  int64_t keys_;
};

// An A100, an H100 or a B200, in cuDNN's own terms.
std::string describe_gpu(int capability) {
  const bool ampere = capability < 90;
  return fmt::format(
      R"({{"deviceVer": {}, "multiProcessorCount": {}, "maxSharedMemoryPerBlockOptin": {}, "driverVer": {},
          "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024, "warpSize": 32,
          "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64], "regsPerBlock": 65536,
          "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024, "maxThreadsPerSM": 2048,
          "smClockRateKHz": 1410000, "memClockRateKHz": 1593000, "l2CacheSize": 41943040,
          "totalGlobalMem": 85000000000, "supportCoopLaunch": 1, "isTccDriver": 0, "pciDeviceId": 0,
          "cudaDeviceId": 0, "deviceName": "CUDA stand-in"}})",
      10 * capability, ampere ? 108 : 132, ampere ? 166912 : 232448, CUDART_VERSION);
}

class Plan final : public SdpaPlan {
 public:
  Plan(const SdpaProblem& problem, const Scoring& scoring, int64_t workspace_bytes)
      : problem_(problem), scoring_(scoring), workspace_bytes_(workspace_bytes) {}

  int64_t workspace_bytes() const override { return workspace_bytes_; }

  void launch(cudaStream_t stream, SdpaPointers& pointers, void* workspace) override {
    ++counters().cudnn_launches;
    for (const auto& [port, pointer] : pointers) resolve(pointer, 1, 16);
    enqueue(stream, [problem = problem_, scoring = scoring_, pointers, bytes = workspace_bytes_,
                     room = resolve(workspace, workspace_bytes_, 256)] {
      if (problem.ragged && problem.backward && problem.capability == 90 &&
          settings().cudnn_version < 91800) {
        require(std::all_of(room, room + bytes, [](std::byte each) { return each == std::byte{0}; }),
                "this cuDNN's ragged backward reads its workspace before writing it");
      }
      poison(room, bytes);
      for (int64_t entry = 0; entry < problem.q.dims[0]; ++entry)
        Sequence(problem, scoring, pointers, entry).run();
      return true;
    });
  }

 private:
  SdpaProblem problem_;
  Scoring scoring_;
  int64_t workspace_bytes_;
};

class Library final : public Cudnn {
 public:
  size_t version() const override { return settings().cudnn_version; }

  std::unique_ptr<SdpaPlan> plan(const SdpaProblem& problem, std::string& why_not) override {
    require_no_capture("building a cuDNN plan");
    ++counters().plans;
    require(problem.capability == settings().capability, "the graph is for another GPU");
    require(problem.q.dims[0] <= 65535, "cuDNN cannot launch a batch of {}", problem.q.dims[0]);
    require(problem.stats.dims ==
                std::array<int64_t, 4>{problem.q.dims[0], problem.q.dims[1], problem.q.dims[2], 1},
            "the stats have the wrong shape");
    require(!problem.ragged || problem.stats.strides[2] == problem.q.dims[1],
            "ragged stats must be token-major");
    require(!problem.ragged || problem.q.dims[2] > 1, "ragged stats of a single query are not all written");
    require(!(problem.ragged && problem.backward && problem.deterministic),
            "a deterministic ragged backward needs a vast workspace");
    SdpaGraph graph(problem);
    const bool real = settings().real_cudnn_plans;
    std::optional<std::string> error =
        real ? graph.build_ahead(describe_gpu(problem.capability)) : graph.validate();
    if (!(problem.backward ? settings().cudnn_backward : settings().cudnn_forward)) error = "no engine";
    why_not = error.value_or("");
    return error ? nullptr
                 : std::make_unique<Plan>(problem, Scoring(graph),
                                          real ? graph.workspace_bytes() : kGraphWorkspace);
  }
};

}  // namespace
}  // namespace titan::stand_in

std::unique_ptr<titan::cuda::Cudnn> titan::cuda::open_cudnn() {
  return std::make_unique<stand_in::Library>();
}
