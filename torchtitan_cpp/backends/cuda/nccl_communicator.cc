#include "torchtitan_cpp/backends/cuda/nccl_communicator.h"

#include <cstdlib>
#include <cstring>

#include "torchtitan_cpp/backends/cuda/cuda_stream.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/log.h"

namespace titan::cuda {
namespace {

// Communicators on different streams deadlock unless every rank starts their kernels in the same order.
constexpr const char* kLaunchOrder = "NCCL_LAUNCH_ORDER_IMPLICIT";
// Under that order, each of NCCL's kernels waits for the one before to end unless these are met.
constexpr int kOldestNccl = NCCL_VERSION(2, 27, 3);
constexpr int kOldestDriverToOverlap = 12030;
constexpr int kOldestDriverToOverlapInGraphs = 12090;

void warn_if_driver_is_below(int version, std::string_view where) {
  int driver = 0;
  check_cuda(cudaDriverGetVersion(&driver), "cudaDriverGetVersion");
  if (driver >= version) return;
  log_warning(
      "This driver supports CUDA {}.{}, so NCCL runs one collective at a time{}, which is slower. They "
      "overlap from {}.{} on",
      driver / 1000, driver % 1000 / 10, where, version / 1000, version % 1000 / 10);
}

ncclDataType_t summed_type(DType dtype) {
  check(dtype == DType::kFloat32 || dtype == DType::kBFloat16, "NCCL cannot add up {}", name_of(dtype));
  return dtype == DType::kFloat32 ? ncclFloat32 : ncclBfloat16;
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Gpu& gpu, ncclComm_t communicator, int ranks, Function float_order)
      : gpu_(gpu), communicator_(communicator), ranks_(ranks), float_order_(std::move(float_order)) {}

  void launch(const CollectiveSpec& spec, Stream& stream, std::span<void* const> args) override {
    gpu_.check_usable();
    const size_t segments = spec.segments.size();
    const std::span<void* const> outputs = args.last(segments);
    const bool maximum = spec.reduction == Reduction::kMax;
    if (maximum) convert_order(spec, native(stream), args, outputs, false);

    check_nccl(ncclGroupStart(), "ncclGroupStart");
    try {
      for (size_t i = 0; i < segments; ++i) {
        check_nccl(
            enqueue(spec, spec.segments[i], maximum ? outputs[i] : args[i], outputs[i], native(stream)),
            "an NCCL collective");
      }
    } catch (const Error&) {
      ncclGroupEnd();
      throw;
    }
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
    gpu_.finish_call(communicator_);  // only then is the work on the stream

    if (maximum) convert_order(spec, native(stream), outputs, outputs, true);
  }

 private:
  // What is only moved goes as bytes.
  ncclResult_t enqueue(const CollectiveSpec& spec, const Segment& segment, void* input, void* output,
                       cudaStream_t stream) const {
    switch (spec.kind) {
      case CollectiveKind::kAllGather:
        return ncclAllGather(input, output, segment.bytes(), ncclUint8, communicator_, stream);
      case CollectiveKind::kReduceScatter:
        return ncclReduceScatter(input, output, segment.count, summed_type(segment.dtype), ncclSum,
                                 communicator_, stream);
      case CollectiveKind::kAllReduce:
        if (spec.reduction == Reduction::kMax) {
          return ncclAllReduce(input, output, segment.count, ncclInt32, ncclMax, communicator_, stream);
        }
        return ncclAllReduce(input, output, segment.count, summed_type(segment.dtype), ncclSum, communicator_,
                             stream);
      case CollectiveKind::kExchange:
        return segment.send
                   ? ncclSend(input, segment.bytes(), ncclUint8, segment.peer, communicator_, stream)
                   : ncclRecv(output, segment.bytes(), ncclUint8, segment.peer, communicator_, stream);
      case CollectiveKind::kAllToAll:
        return all_to_all(static_cast<std::byte*>(input), static_cast<std::byte*>(output), segment.bytes(),
                          stream);
    }
    return ncclInvalidArgument;
  }

  // ncclAlltoAll came only with 2.28.
  ncclResult_t all_to_all(std::byte* input, std::byte* output, int64_t share, cudaStream_t stream) const {
    ncclResult_t result = ncclSuccess;
    for (int peer = 0; peer < ranks_ && result == ncclSuccess; ++peer) {
      result = ncclSend(input + peer * share, share, ncclUint8, peer, communicator_, stream);
      if (result == ncclSuccess)
        result = ncclRecv(output + peer * share, share, ncclUint8, peer, communicator_, stream);
    }
    return result;
  }

  void convert_order(const CollectiveSpec& spec, cudaStream_t stream, std::span<void* const> from,
                     std::span<void* const> to, bool back) const {
    for (size_t i = 0; i < spec.segments.size(); ++i) {
      const Segment& segment = spec.segments[i];
      check(spec.kind == CollectiveKind::kAllReduce && segment.dtype == DType::kFloat32,
            "on CUDA only a float32 all-reduce can take a maximum");
      float_order_(stream, blocks_for(segment.count), from[i], to[i], segment.count, int64_t{back});
    }
  }

  Gpu& gpu_;
  ncclComm_t communicator_;  // the Gpu's
  int ranks_;
  Function float_order_;
};

}  // namespace

void configure_nccl(const DeviceOptions& options) {
  setenv(kLaunchOrder, "1", 0);
  // An NVSwitch adds in an order that may differ from call to call.
  if (options.deterministic) setenv("NCCL_NVLS_ENABLE", "0", 0);
}

void check_nccl_setup() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  if (version < kOldestNccl) {
    refuse("NCCL {}.{}.{} is loaded; put 2.27.3 or later first on LD_LIBRARY_PATH", version / 10000,
           version / 100 % 100, version % 100);
  }
  if (const char* order = std::getenv(kLaunchOrder); order == nullptr || std::string_view(order) != "1")
    refuse("{} is not 1, so the job's communicators could deadlock; unset it", kLaunchOrder);
  warn_if_driver_is_below(kOldestDriverToOverlap, "");
}

void warn_if_graphs_serialise_collectives() {
  warn_if_driver_is_below(kOldestDriverToOverlapInGraphs, " inside CUDA graphs");
}

std::unique_ptr<Communicator> connect_nccl(Gpu& gpu, ProcessGroup& group, Function float_order) {
  gpu.check_usable();
  ncclUniqueId id{};
  if (group.rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
  std::memcpy(id.internal, group.all_gather({id.internal, sizeof(id.internal)}).front().data(),
              sizeof(id.internal));

  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;  // a blocking call could not be timed out or aborted
  ncclComm_t communicator = nullptr;
  check_nccl(ncclCommInitRankConfig(&communicator, group.size(), id, group.rank(), &config),
             "ncclCommInitRankConfig");
  gpu.add(communicator);
  gpu.finish_call(communicator);
  return std::make_unique<NcclCommunicator>(gpu, communicator, group.size(), std::move(float_order));
}

}  // namespace titan::cuda
