#include "torchtitan_cpp/backends/cpu/gemm.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "torchtitan_cpp/backends/cpu/packed_gemm.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::cpu {
namespace {

// oneDNN plans for, and starts, as many threads as OpenMP offers the caller.
class OnThisThreadOnly {
 public:
  OnThisThreadOnly() { omp_set_num_threads(1); }
  ~OnThisThreadOnly() { omp_set_num_threads(previous_); }
  OnThisThreadOnly(const OnThisThreadOnly&) = delete;
  OnThisThreadOnly& operator=(const OnThisThreadOnly&) = delete;

 private:
  int previous_ = omp_get_max_threads();
};

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::matmul::primitive_desc describe_matmul(const GemmShape& shape) {
  using Type = dnnl::memory::data_type;
  using Order = dnnl::memory::format_tag;
  const dnnl::memory::desc a({shape.m, shape.k}, Type::bf16, shape.transpose_a ? Order::ba : Order::ab);
  const dnnl::memory::desc b({shape.k, shape.n}, Type::bf16, shape.transpose_b ? Order::ba : Order::ab);
  const dnnl::memory::desc out({shape.m, shape.n}, Type::f32, Order::ab);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (shape.accumulate) {
    dnnl::post_ops add_to_output;
    add_to_output.append_sum();
    attributes.set_post_ops(add_to_output);
  }
#if DNNL_VERSION_MAJOR < 3
  return {dnnl::matmul::desc(a, b, out), attributes, engine()};
#else
  return {engine(), a, b, out, attributes};
#endif
}

// Whether the CPU has an instruction set, and ONEDNN_MAX_CPU_ISA allows it. A set's code includes the bits of
// those that it extends.
bool may_use(unsigned instructions) {
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & instructions) == instructions;
}

using Gemm = void (*)(const GemmShape&, const Block&, const Block&, const Block&);

// Null where oneDNN multiplies: ours is no faster on AMD's AVX-512, and has no form for Arm.
Gemm own_gemm() {
#ifdef __x86_64__
  if (may_use(dnnl_cpu_isa_avx512_core)) return __builtin_cpu_is("intel") ? packed_gemm_avx512 : nullptr;
  if (may_use(dnnl_cpu_isa_avx2)) return packed_gemm_avx2;
#endif
  return nullptr;
}

}  // namespace

bool gemm_widens_operands() { return own_gemm() != nullptr; }

void gemm_float32(const GemmShape& shape, const Block& a, const Block& b, const Block& out) {
  if (const Gemm gemm = own_gemm()) return gemm(shape, a, b, out);
  const OnThisThreadOnly guard;
  const dnnl_status_t status = dnnl_sgemm(shape.transpose_a ? 'T' : 'N', shape.transpose_b ? 'T' : 'N',
                                          shape.m, shape.n, shape.k, 1, a.floats(), a.stride, b.floats(),
                                          b.stride, shape.accumulate ? 1 : 0, out.floats(), out.stride);
  check(status == dnnl_success, "oneDNN's sgemm failed with status {}", static_cast<int>(status));
}

bool has_bfloat16_hardware() { return may_use(dnnl_cpu_isa_avx512_core_bf16); }

struct BFloat16Gemm::Plan {
  explicit Plan(const dnnl::matmul::primitive_desc& description)
      : primitive(description),
        a(description.src_desc()),
        b(description.weights_desc()),
        out(description.dst_desc()),
        scratch(description.scratchpad_desc()) {}

  dnnl::matmul primitive;
  dnnl::memory::desc a, b, out, scratch;
};

BFloat16Gemm::BFloat16Gemm(const GemmShape& shape) {
  const OnThisThreadOnly guard;
  try {
    plan_ = std::make_unique<Plan>(describe_matmul(shape));
  } catch (const dnnl::error& error) {
    fail("oneDNN cannot plan a {}x{}x{} product: {}", shape.m, shape.n, shape.k, error.what());
  }
}

BFloat16Gemm::~BFloat16Gemm() = default;

int64_t BFloat16Gemm::scratch_bytes() const { return static_cast<int64_t>(plan_->scratch.get_size()); }

void BFloat16Gemm::run(void* a, void* b, void* out, void* scratch) const {
  const OnThisThreadOnly guard;
  try {
    dnnl::stream stream(engine());
    plan_->primitive.execute(stream,
                             {{DNNL_ARG_SRC, dnnl::memory(plan_->a, engine(), a)},
                              {DNNL_ARG_WEIGHTS, dnnl::memory(plan_->b, engine(), b)},
                              {DNNL_ARG_DST, dnnl::memory(plan_->out, engine(), out)},
                              {DNNL_ARG_SCRATCHPAD, dnnl::memory(plan_->scratch, engine(), scratch)}});
    stream.wait();
  } catch (const dnnl::error& error) {
    fail("oneDNN's bfloat16 product failed: {}", error.what());
  }
}

}  // namespace titan::cpu
