#include <cudnn_frontend.h>

#include "torchtitan_cpp/backends/cuda/sdpa.h"

namespace titan::cuda {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

std::optional<std::string> reason(fe::error_t status) {
  if (status.is_good()) return std::nullopt;
  return status.get_message();
}

class Builder {
 public:
  Builder(fe::graph::Graph& graph, const SdpaProblem& problem) : graph_(graph), problem_(problem) {
    if (!problem.ragged) return;
    const int64_t batch = problem.q.dims[0];
    q_lengths_ = list(kQLengths, batch, fe::DataType_t::INT32);
    kv_lengths_ = list(kKvLengths, batch, fe::DataType_t::INT32);
    q_offsets_ = list(kQOffsets, batch + 1, fe::DataType_t::INT64);
    kv_offsets_ = list(kKvOffsets, batch + 1, fe::DataType_t::INT64);
    stats_offsets_ = list(kStatsOffsets, batch + 1, fe::DataType_t::INT64);
  }

  void add_forward() {
    auto options = shared_options<fe::graph::SDPA_attributes>();
    options.set_generate_stats(true);
    const auto [out, stats] = graph_.sdpa(input(kQ), input(kK), input(kV), options);
    describe(*out, kOut).set_output(true);
    describe(*stats, kStats).set_output(true);
  }

  void add_backward() {
    auto options = shared_options<fe::graph::SDPA_backward_attributes>();
    options.set_deterministic_algorithm(problem_.deterministic);
    if (problem_.ragged) {
      options.set_max_total_seq_len_q(problem_.total_queries).set_max_total_seq_len_kv(problem_.total_keys);
    }
    const auto [d_q, d_k, d_v] = graph_.sdpa_backward(input(kQ), input(kK), input(kV), input(kOut),
                                                      input(kOutGradient), input(kStats), options);
    describe(*d_q, kQGradient).set_output(true);
    describe(*d_k, kKGradient).set_output(true);
    describe(*d_v, kVGradient).set_output(true);
  }

 private:
  template <typename Options>
  Options shared_options() const {
    Options options;
    options.set_attn_scale(problem_.scale)
        .set_diagonal_alignment(problem_.bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT
                                                      : fe::DiagonalAlignment_t::TOP_LEFT)
        .set_diagonal_band_right_bound(0);
    if (problem_.window > 0) options.set_diagonal_band_left_bound(problem_.window);
    if (problem_.ragged) options.set_padding_mask(true).set_seq_len_q(q_lengths_).set_seq_len_kv(kv_lengths_);
    return options;
  }

  fe::graph::Tensor_attributes& describe(fe::graph::Tensor_attributes& tensor, SdpaPort port) const {
    const bool is_kv = port == kK || port == kV || port == kKGradient || port == kVGradient;
    const SdpaLayout* layout = is_kv ? &problem_.kv : &problem_.q;
    Tensor offsets = is_kv ? kv_offsets_ : q_offsets_;
    if (port == kStats) {
      layout = &problem_.stats;
      offsets = stats_offsets_;
    }
    if (offsets) tensor.set_ragged_offset(offsets);
    return tensor.set_uid(port)
        .set_dim({layout->dims.begin(), layout->dims.end()})
        .set_stride({layout->strides.begin(), layout->strides.end()})
        .set_data_type(port == kStats ? fe::DataType_t::FLOAT : fe::DataType_t::BFLOAT16);
  }

  Tensor input(SdpaPort port) {
    fe::graph::Tensor_attributes tensor;
    return graph_.tensor(describe(tensor, port));
  }

  Tensor list(SdpaPort port, int64_t size, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(port)
                             .set_dim({size, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(type));
  }

  fe::graph::Graph& graph_;
  const SdpaProblem& problem_;
  Tensor q_lengths_;
  Tensor kv_lengths_;
  Tensor q_offsets_;
  Tensor kv_offsets_;
  Tensor stats_offsets_;
};

}  // namespace

struct SdpaGraph::Frontend {
  fe::graph::Graph graph;
};

SdpaGraph::SdpaGraph(const SdpaProblem& problem) : frontend_(std::make_unique<Frontend>()) {
  frontend_->graph.set_io_data_type(fe::DataType_t::BFLOAT16)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT)
      .set_sm_version(problem.capability);
  Builder builder(frontend_->graph, problem);
  if (problem.backward) {
    builder.add_backward();
  } else {
    builder.add_forward();
  }
}

SdpaGraph::~SdpaGraph() = default;

std::optional<std::string> SdpaGraph::validate() { return reason(frontend_->graph.validate()); }

std::optional<std::string> SdpaGraph::build(cudnnHandle_t handle) {
  fe::graph::Graph& graph = frontend_->graph;
  if (auto error = validate()) return error;
  if (auto error = reason(graph.build_operation_graph(handle))) return error;
  if (auto error = reason(graph.create_execution_plans({fe::HeurMode_t::A}))) return error;
  if (auto error = reason(graph.check_support())) return error;
  return reason(graph.build_plans());
}

std::optional<std::string> SdpaGraph::build_ahead(std::string_view gpu_json) {
  std::vector<uint8_t> bytes(gpu_json.begin(), gpu_json.end());
  bytes.push_back(0);
  const auto gpu = std::make_shared<fe::DeviceProperties>();
  if (auto error = reason(gpu->deserialize(bytes))) return error;
  frontend_->graph.set_device_properties(gpu);
  return build(nullptr);
}

std::optional<std::string> SdpaGraph::execute(cudnnHandle_t handle, SdpaPointers& pointers,
                                              void* workspace) const {
  return reason(frontend_->graph.execute(handle, pointers, workspace));
}

int64_t SdpaGraph::workspace_bytes() const { return frontend_->graph.get_workspace_size(); }

std::string SdpaGraph::to_json() const { return frontend_->graph.print(); }

}  // namespace titan::cuda
