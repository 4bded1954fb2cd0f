#include "torchtitan_cpp/backends/cpu/host.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan::cpu {
namespace {

class MappedMemory : public Memory {
 public:
  explicit MappedMemory(int64_t bytes) {
    const bool huge = bytes >= kHugePage;
    mapped_bytes_ = huge ? bytes + kHugePage : std::max<int64_t>(bytes, 1);
    mapping_ = mmap(nullptr, mapped_bytes_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) {
      const std::string reason = std::generic_category().message(errno);
      fail("cannot allocate {} of host memory: {}", format_bytes(bytes), reason);
    }
    data_ = mapping_;
    if (!huge) return;
    size_t space = mapped_bytes_;
    std::align(kHugePage, bytes, data_, space);
    madvise(data_, bytes, MADV_HUGEPAGE);  // only advice, so a refusal does not matter
  }
  ~MappedMemory() override { munmap(mapping_, mapped_bytes_); }

  std::byte* data() const override { return static_cast<std::byte*>(data_); }

 private:
  size_t mapped_bytes_ = 0;
  void* mapping_ = nullptr;
  void* data_ = nullptr;
};

}  // namespace

std::unique_ptr<Memory> map_memory(int64_t bytes) { return std::make_unique<MappedMemory>(bytes); }

}  // namespace titan::cpu
