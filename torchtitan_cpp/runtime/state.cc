#include "torchtitan_cpp/runtime/state.h"

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"

namespace titan {

Region Region::part(int64_t begin, int64_t length) const {
  check(begin >= 0 && length >= 0 && begin + length <= bytes, "bytes {} to {} lie outside a region of {}",
        begin, begin + length, bytes);
  return {buffer, offset + begin, length, on_host};
}

Array Array::rows(int64_t first, int64_t count) const {
  return {elements(first * shape.cols, count * shape.cols).region, {count, shape.cols, shape.dtype}};
}

Array Array::elements(int64_t first, int64_t count) const {
  return {region.part(first * size_of(shape.dtype), count * size_of(shape.dtype)), {1, count, shape.dtype}};
}

Array StateLayout::add(const std::string& name, const Matrix& shape, MemoryKind kind, bool on_host) {
  int64_t& end = on_host ? host_bytes_ : bytes_;
  const Array array{{Region::kState, end, shape.bytes(), on_host}, shape};
  check(arrays_.emplace(name, array).second, "the state has {} twice", name);
  kinds_[name] = kind;
  end += round_up(shape.bytes(), kBufferAlignment);
  return array;
}

const Array& StateLayout::at(const std::string& name) const {
  const auto found = arrays_.find(name);
  check(found != arrays_.end(), "the state has no {}", name);
  return found->second;
}

}  // namespace titan
