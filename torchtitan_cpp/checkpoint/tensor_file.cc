#include "torchtitan_cpp/checkpoint/tensor_file.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/float16.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/checkpoint/torch_file.h"

namespace titan {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Tensor = TensorFile::Tensor;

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
template <typename Stored>
void convert(const char* data, int64_t count, float* out, const auto& to_float) {
  for (int64_t i = 0; i < count; ++i) {
    Stored stored{};
    std::memcpy(&stored, data + (sizeof(stored) * i), sizeof(stored));
    out[i] = to_float(stored);
  }
}

std::string_view header_of(const std::string& path, std::string_view file) {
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

std::map<std::string, Tensor> list_safetensors(const std::string& path, std::string_view file) {
  const std::string_view header = header_of(path, file);
  const int64_t data_begin = kLengthBytes + std::ssize(header);
  const int64_t data_bytes = std::ssize(file) - data_begin;
  refuse_deep_json(header, path);
  std::map<std::string, Tensor> tensors;
  try {
    const Json entries = Json::parse(header);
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
      tensors.emplace(name, tensor);
    }
  } catch (const Json::exception& error) {
    refuse("{} has a damaged header: {}", path, error.what());
  }
  check_coverage(path, tensors, data_begin, data_begin + data_bytes);
  return tensors;
}

}  // namespace

TensorFile::TensorFile(const std::string& path) : path_(path), file_(path) {
  if (file_.bytes().starts_with("version https://git-lfs"))
    refuse("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path);
  tensors_ = path.ends_with(".bin") ? list_torch_tensors(path, file_.bytes())
                                    : list_safetensors(path, file_.bytes());
}

bool TensorFile::is_readable(const Tensor& tensor) {
  return tensor.dtype == "F64" || tensor.dtype == "F32" || tensor.dtype == "BF16" || tensor.dtype == "F16";
}

void TensorFile::read(const Tensor& tensor, int64_t first, int64_t count, float* out) const {
  if (!is_readable(tensor))
    refuse("{} holds {} values; only F64, F32, BF16 and F16 can be read", path_, tensor.dtype);
  const int64_t size = element_bytes(tensor.dtype);
  check(first >= 0 && count >= 0 && first + count <= tensor.bytes / size, "a read of {} passes its tensor",
        path_);
  const char* data = file_.bytes().data() + tensor.begin + (first * size);
  if (size == 4) {
    std::memcpy(out, data, count * size);
  } else if (size == 8) {
    convert<double>(data, count, out, [](double value) { return static_cast<float>(value); });
  } else if (tensor.dtype == "BF16") {
    convert<uint16_t>(data, count, out, [](uint16_t bits) { return from_bfloat16(bits); });
  } else {
    convert<uint16_t>(data, count, out, [](uint16_t bits) { return from_float16(bits); });
  }
}

void TensorFile::release_pages() const {
  // Only advice: if it fails the pages stay, and nothing else changes.
  static_cast<void>(madvise(const_cast<char*>(file_.bytes().data()), file_.bytes().size(), MADV_DONTNEED));
}

}  // namespace titan
