#include "tests/support/attention_reference.h"

#include <algorithm>
#include <cmath>

namespace titan::testing {
namespace {

// One query of one head, as offsets into q and into k or v.
struct Query {
  int64_t offset = 0;
  std::vector<int64_t> visible_keys;
};

Query locate(const AttentionSpec& s, const AttentionInputs& in, int64_t row, int64_t head) {
  const int64_t sequence = row / s.q_len;
  const int64_t position = row % s.q_len + s.kv_len - s.q_len;
  const int64_t kv_head = head / (s.heads / s.kv_heads);
  Query query{.offset = (row * s.heads + head) * s.head_dim};
  for (int64_t key = in.first_keys.empty() ? 0 : in.first_keys[row]; key <= position; ++key) {
    if (s.window > 0 && position - key >= s.window) continue;
    query.visible_keys.push_back(((sequence * s.kv_len + key) * s.kv_heads + kv_head) * s.head_dim);
  }
  return query;
}

Exact dot(const double* a, const double* b, int64_t length) {
  Exact sum;
  for (int64_t i = 0; i < length; ++i) sum.add(a[i] * b[i]);
  return sum;
}

std::vector<double> probabilities(const AttentionSpec& s, const AttentionInputs& in, const Query& query) {
  std::vector<double> p;
  p.reserve(query.visible_keys.size());
  for (const int64_t key : query.visible_keys) {
    p.push_back(dot(&in.q[query.offset], &in.k[key], s.head_dim).value / std::sqrt(s.head_dim));
  }
  const double largest = std::ranges::max(p);
  double total = 0;
  for (const double score : p) total += std::exp(score - largest);
  for (double& score : p) score = std::exp(score - largest) / total;
  return p;
}

void forward(const AttentionSpec& s, const AttentionInputs& in, const Query& query, ExactArray& out) {
  const std::vector<double> p = probabilities(s, in, query);
  for (size_t j = 0; j < p.size(); ++j) {
    for (int64_t d = 0; d < s.head_dim; ++d)
      out[query.offset + d].add(p[j] * in.v[query.visible_keys[j] + d]);
  }
}

void backward(const AttentionSpec& s, const AttentionInputs& in, const Query& query, ExactArray& d_q,
              ExactArray& d_k, ExactArray& d_v) {
  const std::vector<double> p = probabilities(s, in, query);
  ExactArray d_p(p.size());
  Exact mean;
  for (size_t j = 0; j < p.size(); ++j) {
    d_p[j] = dot(&in.d_out[query.offset], &in.v[query.visible_keys[j]], s.head_dim);
    mean.add(d_p[j], p[j]);
  }
  for (size_t j = 0; j < p.size(); ++j) {
    const int64_t key = query.visible_keys[j];
    Exact d_dot;
    d_dot.add(d_p[j], p[j] / std::sqrt(s.head_dim));
    d_dot.add(mean, -p[j] / std::sqrt(s.head_dim));
    for (int64_t d = 0; d < s.head_dim; ++d) {
      d_q[query.offset + d].add(d_dot, in.k[key + d]);
      d_k[key + d].add(d_dot, in.q[query.offset + d]);
      d_v[key + d].add(p[j] * in.d_out[query.offset + d]);
    }
  }
}

}  // namespace

std::vector<ExactArray> attention_reference(const AttentionSpec& spec, const AttentionInputs& inputs) {
  std::vector<ExactArray> results = {ExactArray(inputs.q.size())};
  if (spec.backward) results.resize(3, ExactArray(inputs.k.size()));
  for (int64_t row = 0; row < spec.batch * spec.q_len; ++row) {
    for (int64_t head = 0; head < spec.heads; ++head) {
      const Query query = locate(spec, inputs, row, head);
      if (spec.backward) {
        backward(spec, inputs, query, results[0], results[1], results[2]);
      } else {
        forward(spec, inputs, query, results[0]);
      }
    }
  }
  return results;
}

}  // namespace titan::testing
