#include "torchtitan_cpp/checkpoint/safetensors_writer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "torchtitan_cpp/base/dtype.h"
#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/float16.h"
#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/checkpoint/checksums.h"

namespace titan {
namespace {

constexpr int64_t kElementsAtOnce = int64_t{1} << 20;

uint16_t to_bfloat16(float value) {
  uint16_t bits = 0;
  store_element(DType::kBFloat16, &bits, 0, value);
  return bits;
}

struct Encoding {
  std::string_view dtype;
  std::string_view tag;
  float overflow;             // the least magnitude that is stored as infinity
  uint16_t (*narrow)(float);  // null for float32
};

const Encoding& encoding_of(std::string_view dtype) {
  static constexpr std::array<Encoding, 3> kEncodings = {{
      {"float32", "F32", std::numeric_limits<float>::infinity(), nullptr},
      {"bfloat16", "BF16", 0x1.FFp127F, to_bfloat16},
      {"float16", "F16", 65520, to_float16},
  }};
  for (const Encoding& encoding : kEncodings) {
    if (encoding.dtype == dtype) return encoding;
  }
  fail("tensors cannot be stored as {}", dtype);
}

// Padded, so that the tensors are aligned.
std::string header_for(std::span<const OutputTensor> tensors) {
  Json entries;
  entries["__metadata__"]["format"] = "pt";
  int64_t offset = 0;
  for (const OutputTensor& tensor : tensors) {
    const int64_t end = offset + stored_bytes(tensor.shape, tensor.dtype);
    entries[tensor.name] = {
        {"dtype", encoding_of(tensor.dtype).tag}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string json = format_json(entries, -1);
  const int64_t length = round_up(std::ssize(json), sizeof(length));
  json.resize(length, ' ');
  std::string header(sizeof(length), '\0');
  std::memcpy(header.data(), &length, sizeof(length));
  return header + json;
}

void refuse_unless_finite(const std::string& name, std::span<const float> values, const Encoding& encoding) {
  const auto bad =
      std::ranges::find_if_not(values, [&](float value) { return std::abs(value) < encoding.overflow; });
  if (bad == values.end()) return;
  refuse("{} holds {}, which is not finite in {}; {}", name, *bad, encoding.dtype,
         std::isfinite(*bad) ? "choose a wider checkpoint.export_dtype" : "try a lower optimizer.lr");
}

template <typename Element>
std::string_view bytes_of(const std::vector<Element>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Element)};
}

}  // namespace

int64_t stored_bytes(const std::vector<int64_t>& shape, std::string_view dtype) {
  int64_t bytes = encoding_of(dtype).narrow == nullptr ? 4 : 2;
  for (const int64_t extent : shape) bytes *= extent;
  return bytes;
}

std::string write_safetensors(FileSystem& files, const std::string& path,
                              std::span<const OutputTensor> tensors) {
  const std::unique_ptr<OutputFile> file = files.create_file(path);
  Checksum checksum;
  const auto append = [&](std::string_view bytes) {
    checksum.add(bytes);
    file->append(bytes);
  };
  append(header_for(tensors));

  std::vector<float> values;
  std::vector<uint16_t> narrowed;
  for (const OutputTensor& tensor : tensors) {
    const Encoding& encoding = encoding_of(tensor.dtype);
    const int64_t cols = tensor.shape.size() == 2 ? tensor.shape[1] : 1;
    const int64_t rows_at_once = ceil_div(kElementsAtOnce, cols);
    for (int64_t row = 0; row < tensor.shape[0]; row += rows_at_once) {
      const int64_t rows = std::min(rows_at_once, tensor.shape[0] - row);
      values.resize(rows * cols);
      tensor.read(row, rows, values.data());
      refuse_unless_finite(tensor.name, values, encoding);
      if (encoding.narrow == nullptr) {
        append(bytes_of(values));
      } else {
        narrowed.resize(values.size());
        std::ranges::transform(values, narrowed.begin(), encoding.narrow);
        append(bytes_of(narrowed));
      }
    }
  }
  file->sync_and_close();
  return checksum.hex();
}

}  // namespace titan
