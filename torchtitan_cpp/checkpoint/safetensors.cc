#include "torchtitan_cpp/checkpoint/safetensors.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/float16.h"

namespace titan {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Tensor = SafetensorsFile::Tensor;

constexpr int64_t kLengthBytes = 8;

// 0 for a type that we do not know.
int64_t element_bytes(const std::string& dtype) {
  static const std::map<std::string, int64_t> sizes = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"U16", 2}, {"I16", 2}, {"F16", 2},
      {"BF16", 2}, {"U32", 4}, {"I32", 4}, {"F32", 4},     {"U64", 8},     {"I64", 8}, {"F64", 8}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16U); }

// The format does not promise that tensors are aligned.
template <float (*kConvert)(uint16_t)>
void widen(const char* data, int64_t count, float* out) {
  for (int64_t i = 0; i < count; ++i) {
    uint16_t bits = 0;
    std::memcpy(&bits, data + (2 * i), sizeof(bits));
    out[i] = kConvert(bits);
  }
}

std::string_view header_of(const std::string& path, std::string_view file) {
  if (file.starts_with("version https://git-lfs")) {
    refuse("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path);
  }
  if (std::ssize(file) <= kLengthBytes || file[kLengthBytes] != '{')
    refuse("{} is not a safetensors file", path);
  uint64_t length = 0;
  std::memcpy(&length, file.data(), kLengthBytes);
  if (length > file.size() - kLengthBytes) refuse("{} is cut short inside its header; copy it again", path);
  return file.substr(kLengthBytes, length);
}

bool shape_fills(const Tensor& tensor) {
  int64_t bytes = element_bytes(tensor.dtype);
  if (bytes == 0) return true;  // it cannot be read, so only its range matters
  for (const int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return false;
  }
  return bytes == tensor.bytes;
}

// The format requires that the tensors cover the data exactly, with neither gaps nor overlaps.
void check_coverage(const std::string& path, const std::map<std::string, Tensor>& tensors, int64_t data_begin,
                    int64_t file_end) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) ranges.emplace_back(tensor.begin, tensor.bytes);
  std::ranges::sort(ranges);
  int64_t covered = data_begin;
  for (const auto& [begin, bytes] : ranges) {
    if (begin != covered) refuse("{} is damaged: its tensors overlap or leave a gap at byte {}", path, begin);
    covered += bytes;
  }
  if (covered != file_end) refuse("{} is damaged: {} bytes follow its last tensor", path, file_end - covered);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::string& path) : path_(path), file_(path) {
  const std::string_view header = header_of(path, file_.bytes());
  const int64_t data_begin = kLengthBytes + std::ssize(header);
  const int64_t data_bytes = std::ssize(file_.bytes()) - data_begin;
  try {
    const nlohmann::json entries = nlohmann::json::parse(header);
    for (const auto& [name, entry] : entries.items()) {
      if (name == "__metadata__") continue;
      const auto [begin, end] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
      if (begin < 0 || end < begin)
        refuse("{} is damaged: {} lies at bytes {} to {}", path, name, begin, end);
      if (end > data_bytes) {
        refuse("{} is cut short: {} ends {} bytes past its end; copy it again", path, name, end - data_bytes);
      }
      const Tensor tensor{entry.at("dtype").get<std::string>(), entry.at("shape").get<std::vector<int64_t>>(),
                          data_begin + begin, end - begin};
      if (!shape_fills(tensor)) refuse("{} is damaged: the shape of {} does not match its size", path, name);
      tensors_.emplace(name, tensor);
    }
  } catch (const nlohmann::json::exception& error) {
    refuse("{} has a damaged header: {}", path, error.what());
  }
  check_coverage(path, tensors_, data_begin, data_begin + data_bytes);
}

bool SafetensorsFile::is_readable(const Tensor& tensor) {
  return tensor.dtype == "F32" || tensor.dtype == "BF16" || tensor.dtype == "F16";
}

void SafetensorsFile::read(const Tensor& tensor, int64_t first, int64_t count, float* out) const {
  if (!is_readable(tensor))
    refuse("{} holds {} values; only F32, BF16 and F16 can be read", path_, tensor.dtype);
  const int64_t size = tensor.dtype == "F32" ? 4 : 2;
  check(first >= 0 && count >= 0 && first + count <= tensor.bytes / size, "a read of {} passes its tensor",
        path_);
  const char* data = file_.bytes().data() + tensor.begin + (first * size);
  if (size == 4) {
    std::memcpy(out, data, count * size);
  } else if (tensor.dtype == "BF16") {
    widen<from_bfloat16>(data, count, out);
  } else {
    widen<from_float16>(data, count, out);
  }
}

void SafetensorsFile::release_pages() const {
  // Only advice: if it fails the pages stay, and nothing else changes.
  static_cast<void>(madvise(const_cast<char*>(file_.bytes().data()), file_.bytes().size(), MADV_DONTNEED));
}

}  // namespace titan
