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

Floats block(const HfWeights& weights, const std::string& name, int64_t row, int64_t rows, int64_t col,
             int64_t cols) {
  Floats values(rows * cols);
  weights.read(name, row, rows, col, cols, values.data(), cols);
  return values;
}

int64_t resident_file_kib() {
  const std::string status = read_file("/proc/self/status");
  return std::stoll(status.substr(status.find("RssFile:") + std::strlen("RssFile:")));
}

class Weights : public ::testing::Test {
 protected:
  HfWeights open(const std::vector<Stored>& tensors, int64_t head_dim = 4) const {
    write_file(folder, "model.safetensors", safetensors(tensors));
    return {folder.path(), head_dim};
  }

  Floats converted(const std::string& dtype, const std::vector<uint16_t>& bits) const {
    const HfWeights weights = open({{"model.norm.weight", dtype, {std::ssize(bits)}, bytes_of(bits)}});
    return block(weights, "norm.weight", 0, std::ssize(bits), 0, 1);
  }

  void expect_bad_file(const std::string& content, const std::string& word) const {
    const std::string path = write_file(folder, "bad.safetensors", content);
    expect_refusal([&] { const TensorFile file(path); }, {path, word});
  }

  TemporaryFolder folder;
};

TEST_F(Weights, EachTensorHasTorchtitansName) {
  const std::vector<std::pair<std::string, std::string>> names = {
      {"model.embed_tokens", "tok_embeddings"},
      {"model.layers.12.input_layernorm", "layers.12.attention_norm"},
      {"model.layers.12.self_attn.q_proj", "layers.12.attention.wq"},
      {"model.layers.12.self_attn.k_proj", "layers.12.attention.wk"},
      {"model.layers.12.self_attn.v_proj", "layers.12.attention.wv"},
      {"model.layers.12.self_attn.o_proj", "layers.12.attention.wo"},
      {"model.layers.12.post_attention_layernorm", "layers.12.ffn_norm"},
      {"model.layers.12.mlp.gate_proj", "layers.12.feed_forward.w1"},
      {"model.layers.12.mlp.down_proj", "layers.12.feed_forward.w2"},
      {"model.layers.12.mlp.up_proj", "layers.12.feed_forward.w3"},
      {"model.norm", "norm"},
      {"lm_head", "output"}};
  std::vector<Stored> tensors = {counting("model.layers.0.self_attn.rotary_emb.inv_freq", {2})};
  for (const auto& [theirs, ours] : names) {
    const auto shape = ours.ends_with("norm") ? std::vector<int64_t>{3} : std::vector<int64_t>{4, 3};
    tensors.push_back(counting(theirs + ".weight", shape, static_cast<float>(tensors.size())));
  }
  const HfWeights weights = open(tensors);
  EXPECT_EQ(weights.names().size(), names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    const std::string name = names[i].second + ".weight";
    EXPECT_EQ(weights.shape(name), tensors[i + 1].shape);
    EXPECT_THAT(block(weights, name, 0, 1, 0, 1), ElementsAre(i + 1)) << name;
  }
}

TEST_F(Weights, ABlockGoesToAStridedDestination) {
  const HfWeights weights = open({counting("lm_head.weight", {4, 5})});
  Floats out(6, -1);
  weights.read("output.weight", 2, 2, 1, 2, out.data(), 3);
  EXPECT_THAT(out, ElementsAre(11, 12, -1, 16, 17, -1));
  EXPECT_THROW(block(weights, "output.weight", 3, 2, 0, 1), Error);
  EXPECT_THROW(block(weights, "output.weight", 0, 1, 4, 2), Error);
}

TEST_F(Weights, OnlyQueryAndKeyRowsAreInterleaved) {
  const std::string prefix = "model.layers.0.self_attn.";
  const HfWeights weights =
      open({counting(prefix + "q_proj.weight", {12, 1}), counting(prefix + "k_proj.weight", {6, 1}),
            counting(prefix + "v_proj.weight", {6, 1})},
           6);
  EXPECT_THAT(block(weights, "layers.0.attention.wq.weight", 3, 8, 0, 1),
              ElementsAre(4, 2, 5, 6, 9, 7, 10, 8));
  EXPECT_THAT(block(weights, "layers.0.attention.wk.weight", 0, 6, 0, 1), ElementsAre(0, 3, 1, 4, 2, 5));
  EXPECT_THAT(block(weights, "layers.0.attention.wv.weight", 0, 6, 0, 1), ElementsAre(0, 1, 2, 3, 4, 5));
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
  const auto open_folder = [&] { return HfWeights(folder.path(), 4); };
  expect_refusal(open_folder, {folder.path(), "model.safetensors.index.json"});
  write_file(folder, "model.safetensors.index.json",
             R"({"weight_map": {"lm_head.weight": "1.safetensors", "model.norm.weight": "2.safetensors"}})");
  write_file(folder, "1.safetensors", safetensors({counting("lm_head.weight", {2, 2})}));
  expect_refusal(open_folder, {"2.safetensors"});
  write_file(folder, "2.safetensors", safetensors({}));
  expect_refusal(open_folder, {"2.safetensors lacks model.norm.weight"});
  write_file(folder, "2.safetensors", safetensors({counting("model.norm.weight", {2}, 7)}));
  EXPECT_THAT(open_folder().names(), ElementsAre("norm.weight", "output.weight"));
  EXPECT_THAT(block(open_folder(), "norm.weight", 0, 2, 0, 1), ElementsAre(7, 8));
}

TEST_F(Weights, WhatALlamaCannotUseIsRefused) {
  const std::string query = "model.layers.0.self_attn.q_proj";
  expect_refusal([&] { open({counting(query + ".bias", {4})}); }, {"q_proj.bias", "no place"});
  expect_refusal([&] { open({counting(query + ".weight", {6, 2})}); }, {"q_proj.weight", "whole heads"});
  expect_refusal([&] { open({counting(query + ".weight", {8})}); }, {"q_proj.weight", "dimensions"});
  expect_refusal([&] { open({{"lm_head.weight", "I8", {1, 1}, "x"}}); }, {"lm_head.weight", "I8"});
  expect_refusal([&] { open({}).shape("output.weight"); }, {folder.path(), "output.weight"});
  expect_refusal([] { HfWeights("no/such", 4); }, {"no/such"});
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
  const HfWeights weights = open({counting("lm_head.weight", {2048, 2048})});
  const int64_t before = resident_file_kib();
  EXPECT_EQ(block(weights, "output.weight", 0, 2048, 0, 2048).back(), 2048 * 2048 - 1);
  EXPECT_LT(resident_file_kib() - before, 4096);  // of the file's 16,384
}

}  // namespace
}  // namespace titan::testing
