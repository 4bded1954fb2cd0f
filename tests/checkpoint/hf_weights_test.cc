#include "torchtitan_cpp/checkpoint/hf_weights.h"

#include <fmt/ranges.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/support/user_input.h"

namespace titan::testing {
namespace {

using ::testing::ElementsAre;
using Floats = std::vector<float>;

struct Stored {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;
};

template <typename T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

std::string with_header(const std::string& header, const std::string& data) {
  return bytes_of(std::vector<uint64_t>{header.size()}) + header + data;
}

std::string safetensors(const std::vector<Stored>& tensors) {
  std::string header = R"({"__metadata__":{"format":"pt"})";
  std::string data;
  for (const Stored& tensor : tensors) {
    header += fmt::format(R"(,"{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", tensor.name,
                          tensor.dtype, fmt::join(tensor.shape, ","), data.size(),
                          data.size() + tensor.bytes.size());
    data += tensor.bytes;
  }
  return with_header(header + "}", data);
}

// Each element is `first` plus its index.
Stored counting(const std::string& name, const std::vector<int64_t>& shape, float first = 0) {
  Floats values(shape[0] * (shape.size() > 1 ? shape[1] : 1));
  std::iota(values.begin(), values.end(), first);
  return {name, "F32", shape, bytes_of(values)};
}

Parameter stored_as(const std::string& name, int64_t rows, int64_t cols = 0, HfTensor hf = {}) {
  hf.name = name;
  return {.kind = cols > 0 ? ParameterKind::kMatrix : ParameterKind::kBias,
          .rows = rows,
          .cols = std::max<int64_t>(cols, 1),
          .hf = hf};
}

Floats read_block(const HfWeights& weights, const Parameter& parameter, const Block& block) {
  Floats values(block.rows * block.cols);
  weights.read(parameter, block, values.data(), block.cols);
  return values;
}

int64_t resident_file_kib() {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find("RssFile:") + std::strlen("RssFile:")));
}

class Weights : public ::testing::Test {
 protected:
  HfWeights open(const std::vector<Stored>& tensors, const std::vector<Parameter>& parameters) const {
    write_file(folder, "model.safetensors", safetensors(tensors));
    return {folder.path(), Model{.parameters = parameters}};
  }

  Floats converted(const std::string& dtype, const std::vector<uint16_t>& bits) const {
    const Parameter vector = stored_as("v", std::ssize(bits));
    return read_block(open({{"v", dtype, {vector.rows}, bytes_of(bits)}}, {vector}), vector,
                      {0, vector.rows, 0, 1});
  }

  void expect_bad_file(const std::string& content, const std::string& word) const {
    const std::string path = write_file(folder, "bad.safetensors", content);
    expect_refusal([&] { const TensorFile file(path); }, {path, word});
  }

  TemporaryFolder folder;
};

TEST_F(Weights, ThePrefixMayBeLeftOutAndBuffersArePassedOver) {
  const Parameter norm = stored_as("model.norm.weight", 2);
  const Stored buffer = counting("layers.0.self_attn.rotary_emb.inv_freq", {2});
  EXPECT_THAT(read_block(open({buffer, counting("norm.weight", {2}, 5)}, {norm}), norm, {0, 2, 0, 1}),
              ElementsAre(5, 6));
  expect_refusal([&] { open({counting("norm.weight", {2}), counting("model.norm.weight", {2})}, {norm}); },
                 {"twice"});
}

TEST_F(Weights, ABlockGoesToAStridedDestination) {
  const Parameter w = stored_as("w", 4, 5);
  const HfWeights weights = open({counting("w", {4, 5})}, {w});
  Floats out(6, -1);
  weights.read(w, {2, 2, 1, 2}, out.data(), 3);
  EXPECT_THAT(out, ElementsAre(11, 12, -1, 16, 17, -1));
  EXPECT_THROW(read_block(weights, w, {3, 2, 0, 1}), Error);
  EXPECT_THROW(read_block(weights, w, {0, 1, 4, 2}), Error);
}

TEST_F(Weights, RowsAreInterleavedUnpackedAndTransposed) {
  const Parameter q = stored_as("q", 12, 1, {.head_dim = 6, .rotary_pairs = 3});
  const Parameter k = stored_as("by_head", 12, 1, {.packing = {1, 3, 6}, .head_dim = 6, .rotary_pairs = 2});
  const Parameter v = stored_as("columns", 3, 2, {.packing = {2, 3, 3, true}});
  const HfWeights weights =
      open({counting("q", {12, 1}), counting("by_head", {36, 1}), counting("columns", {2, 9})}, {q, k, v});
  EXPECT_THAT(read_block(weights, q, {3, 8, 0, 1}), ElementsAre(4, 2, 5, 6, 9, 7, 10, 8));
  EXPECT_THAT(read_block(weights, k, {0, 9, 0, 1}), ElementsAre(6, 8, 7, 9, 10, 11, 24, 26, 25));
  EXPECT_THAT(read_block(weights, v, {1, 2, 0, 2}), ElementsAre(7, 16, 8, 17));
}

TEST_F(Weights, SixteenBitValuesAreExact) {
  EXPECT_THAT(converted("BF16", {0x3F80, 0xC049, 0x7F80}), ElementsAre(1.0F, -3.140625F, INFINITY));
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  const Floats got = converted("F16", all);
  for (const int bits : all) {
    const int exponent = (bits >> 10) & 31;
    const int mantissa = bits & 1023;
    double size = exponent == 0 ? std::ldexp(mantissa, -24) : std::ldexp(1024 + mantissa, exponent - 25);
    if (exponent == 31) size = mantissa == 0 ? INFINITY : NAN;
    ASSERT_TRUE(std::isnan(size) ? std::isnan(got[bits]) : std::abs(got[bits]) == size) << bits;
    ASSERT_EQ(std::signbit(got[bits]), bits >= 0x8000) << bits;
  }
}

TEST_F(Weights, ShardsAreFoundThroughTheIndex) {
  const Model model{.parameters = {stored_as("lm_head.weight", 2, 2), stored_as("model.norm.weight", 2)}};
  const auto open_folder = [&] { return HfWeights(folder.path(), model); };
  expect_refusal(open_folder, {folder.path(), "model.safetensors.index.json"});
  write_file(folder, "model.safetensors.index.json",
             R"({"weight_map": {"lm_head.weight": "1.safetensors", "model.norm.weight": "2.safetensors"}})");
  write_file(folder, "1.safetensors", safetensors({counting("lm_head.weight", {2, 2})}));
  expect_refusal(open_folder, {"2.safetensors"});
  write_file(folder, "2.safetensors", safetensors({}));
  expect_refusal(open_folder, {"2.safetensors lacks model.norm.weight"});
  write_file(folder, "2.safetensors", safetensors({counting("model.norm.weight", {2}, 7)}));
  EXPECT_THAT(read_block(open_folder(), model.parameters[1], {0, 2, 0, 1}), ElementsAre(7, 8));
}

TEST_F(Weights, WhatTheModelCannotUseIsRefused) {
  const Parameter w = stored_as("w", 4, 2);
  expect_refusal([&] { open({counting("w", {4, 2}), counting("bias", {4})}, {w}); }, {"bias", "no place"});
  expect_refusal([&] { open({counting("w", {2, 4})}, {w}); }, {"[2, 4]", "[4, 2]"});
  expect_refusal([&] { open({counting("w", {8})}, {w}); }, {"[8]"});
  expect_refusal([&] { open({{"w", "I8", {4, 2}, "12345678"}}, {w}); }, {"I8"});
  expect_refusal([&] { open({}, {w}); }, {folder.path(), "no weights for w"});
  expect_refusal([] { HfWeights("no/such", Model()); }, {"no/such"});
}

TEST_F(Weights, AFileCutAnywhereIsRefused) {
  const std::string whole = safetensors({counting("a", {2, 2}), counting("b", {3})});
  for (size_t size = 0; size < whole.size(); ++size) {
    expect_bad_file(whole.substr(0, size), size <= 8 ? "not a safetensors" : "cut short");
  }
}

TEST_F(Weights, ADamagedHeaderIsRefused) {
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return fmt::format(R"({{"dtype":"F32","shape":[{}],"data_offsets":[{}]}})", shape, offsets);
  };
  const auto file = [](const std::string& entries) { return with_header("{" + entries + "}", "12345678"); };
  expect_bad_file(file("oops"), "damaged header");
  expect_bad_file(file(R"("a":{"dtype":"F32"})"), "damaged header");
  expect_bad_file(file("\"a\":" + entry("3", "0,8")), "shape of a");
  expect_bad_file(file("\"a\":" + entry("-1,-2", "0,8")), "shape of a");
  expect_bad_file(file("\"a\":" + entry("4611686018427387906", "0,8")), "shape of a");
  expect_bad_file(file("\"a\":" + entry("2", "-4,4")), "damaged");
  expect_bad_file(file("\"a\":" + entry("1", "0,4")), "4 bytes follow");
  expect_bad_file(file("\"a\":" + entry("2", "0,8") + ",\"b\":" + entry("1", "4,8")), "overlap");
  expect_bad_file("version https://git-lfs.github.com/spec/v1\n", "Git LFS");
}

TEST_F(Weights, ReadingLeavesTheFileOutOfMemory) {
  const Parameter w = stored_as("w", 2048, 2048);
  const HfWeights weights = open({counting("w", {2048, 2048})}, {w});
  const int64_t before = resident_file_kib();
  EXPECT_EQ(read_block(weights, w, {0, 2048, 0, 2048}).back(), 2048 * 2048 - 1);
  EXPECT_LT(resident_file_kib() - before, 4096);  // of the file's 16,384
}

}  // namespace
}  // namespace titan::testing
