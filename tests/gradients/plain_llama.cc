#include "tests/gradients/plain_llama.h"

#include <cmath>
#include <numbers>

#include "torchtitan_cpp/base/sample.h"

namespace titan::testing {
namespace {

struct Number {
  double value = 0;
  size_t id = 0;
};
using Vector = std::vector<Number>;

double to_significant_bits(double value, int bits) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(fraction, bits)), exponent - bits);
}

// Records how each number changes with the numbers that it was made from.
class Tape {
 public:
  Number make(double value, std::initializer_list<std::pair<Number, double>> slopes = {}) {
    const Number result{value, count_++};
    for (const auto& [source, slope] : slopes) edges_.push_back({result.id, source.id, slope});
    return result;
  }

  Number add(Number a, Number b, double factor = 1) {
    return make(a.value + factor * b.value, {{a, 1}, {b, factor}});
  }
  Number times(Number a, Number b) { return make(a.value * b.value, {{a, b.value}, {b, a.value}}); }
  Number affine(Number a, double factor, double offset = 0) {
    return make(factor * a.value + offset, {{a, factor}});
  }
  Number exp(Number a) { return make(std::exp(a.value), {{a, std::exp(a.value)}}); }
  Number log(Number a) { return make(std::log(a.value), {{a, 1 / a.value}}); }
  Number power(Number a, double p) { return make(std::pow(a.value, p), {{a, p * std::pow(a.value, p - 1)}}); }

  Number as_e4m3(Number a) { return make(to_significant_bits(a.value, 4), {{a, 1}}); }
  Number with_e5m2_gradient(Number a) {
    const Number result = make(a.value, {{a, 1}});
    edges_.back().rounds = true;
    return result;
  }

  Number sum(const Vector& terms) {
    Number total = make(0);
    for (const Number& term : terms) total = add(total, term);
    return total;
  }

  Number dot(const Number* a, const Number* b, int64_t length) {
    Number result = make(0);
    for (int64_t i = 0; i < length; ++i) {
      result.value += a[i].value * b[i].value;
      edges_.push_back({result.id, a[i].id, b[i].value});
      edges_.push_back({result.id, b[i].id, a[i].value});
    }
    return result;
  }

  // By id.
  std::vector<double> derivatives_of(Number result) const {
    std::vector<double> derivatives(count_);
    derivatives[result.id] = 1;
    for (size_t i = edges_.size(); i-- > 0;) {
      const double term = derivatives[edges_[i].result] * edges_[i].slope;
      derivatives[edges_[i].source] += edges_[i].rounds ? to_significant_bits(term, 3) : term;
    }
    return derivatives;
  }

 private:
  struct Edge {
    size_t result;
    size_t source;
    double slope;
    bool rounds = false;
  };
  std::vector<Edge> edges_;
  size_t count_ = 0;
};

class Sequence {
 public:
  Sequence(const ModelArgs& args, const NamedValues& weights, const PlainBatch& batch)
      : args_(args), batch_(batch) {
    for (const auto& [name, values] : weights) {
      for (const double value : values) weights_[name].push_back(t_.make(value));
    }
  }

  void add_to(PlainResult& result, std::span<const int32_t> sample, int32_t document_end, double share) {
    std::vector<int32_t> ids(sample.begin(), std::ranges::find(sample, kPadding));
    if (ids.empty()) return;
    std::ranges::transform(ids, ids.begin(), id_of);
    const std::span<const int32_t> tokens = ids;
    std::vector<Vector> x;
    for (const int32_t token : tokens.first(tokens.size() - 1)) {
      const auto row = weights_.at("tok_embeddings.weight").begin() + token * args_.dim;
      x.emplace_back(row, row + args_.dim);
    }
    for (int64_t layer = 0; layer < args_.n_layers; ++layer)
      block("layers." + std::to_string(layer) + ".", x, tokens, document_end);
    Number loss = t_.make(0);
    for (size_t i = 0; i < x.size(); ++i) {
      if (!is_counted(sample[i + 1])) continue;
      const Vector logits = linear(args_.tie_embeddings ? "tok_embeddings" : "output", norm("norm", x[i]));
      Vector odds;
      for (const Number& logit : logits) odds.push_back(t_.exp(logit));
      loss = t_.add(loss, t_.add(t_.log(t_.sum(odds)), logits[tokens[i + 1]], -1), share);
    }
    result.loss += loss.value;
    const std::vector<double> derivatives = t_.derivatives_of(loss);
    for (const auto& [name, numbers] : weights_) {
      result.gradients[name].resize(numbers.size());
      for (size_t i = 0; i < numbers.size(); ++i) result.gradients[name][i] += derivatives[numbers[i].id];
    }
  }

 private:
  void block(const std::string& layer, std::vector<Vector>& x, std::span<const int32_t> tokens,
             int32_t document_end) {
    std::vector<Vector> keys;
    std::vector<Vector> values;
    for (size_t position = 0; position < x.size(); ++position) {
      if (position > 0 && tokens[position - 1] == document_end) keys = values = {};
      Vector& h = x[position];
      const Vector a = norm(layer + "attention_norm", h);
      keys.push_back(rope(linear(layer + "attention.wk", a), position));
      values.push_back(linear(layer + "attention.wv", a));
      const Vector query = rope(linear(layer + "attention.wq", a), position);
      add_into(h, linear(layer + "attention.wo", attend(query, keys, values)));

      const Vector f = norm(layer + "ffn_norm", h);
      Vector gate = linear(layer + "feed_forward.w1", f);
      const Vector up = linear(layer + "feed_forward.w3", f);
      for (size_t i = 0; i < gate.size(); ++i) {
        const Number sigmoid = t_.power(t_.affine(t_.exp(t_.affine(gate[i], -1)), 1, 1), -1);
        gate[i] = t_.times(t_.times(gate[i], sigmoid), up[i]);
      }
      add_into(h, linear(layer + "feed_forward.w2", gate));
    }
  }

  Vector attend(const Vector& query, const std::vector<Vector>& keys, const std::vector<Vector>& values) {
    const int64_t width = args_.head_dim;
    Vector out;
    for (int64_t head = 0; head < args_.n_heads; ++head) {
      const int64_t shared = head / (args_.n_heads / args_.n_kv_heads) * width;
      Vector odds;
      for (const Vector& key : keys) {
        odds.push_back(
            t_.exp(t_.affine(t_.dot(&query[head * width], &key[shared], width), 1 / std::sqrt(width))));
      }
      const Number normaliser = t_.power(t_.sum(odds), -1);
      for (int64_t i = 0; i < width; ++i) {
        Vector column;
        for (const Vector& value : values) column.push_back(value[shared + i]);
        out.push_back(t_.times(t_.dot(odds.data(), column.data(), std::ssize(odds)), normaliser));
      }
    }
    return out;
  }

  double frequency(int64_t pair) const {
    const double plain = 1 / std::pow(args_.rope_theta, 2.0 * pair / args_.head_dim);
    if (!args_.rope_scaling) return plain;
    const RopeScaling& s = *args_.rope_scaling;
    const double wavelength = 2 * std::numbers::pi / plain;
    if (wavelength < s.original_max_positions / s.high_freq_factor) return plain;
    if (wavelength > s.original_max_positions / s.low_freq_factor) return plain / s.factor;
    const double smooth = (s.original_max_positions / wavelength - s.low_freq_factor) /
                          (s.high_freq_factor - s.low_freq_factor);
    return (1 - smooth) * plain / s.factor + smooth * plain;
  }

  Vector rope(Vector x, size_t position) {
    for (int64_t i = 0; i < std::ssize(x); i += 2) {
      const double angle = position * frequency(i % args_.head_dim / 2);
      const Number real = x[i];
      x[i] = t_.add(t_.affine(real, std::cos(angle)), x[i + 1], -std::sin(angle));
      x[i + 1] = t_.add(t_.affine(real, std::sin(angle)), x[i + 1], std::cos(angle));
    }
    return x;
  }

  Vector norm(const std::string& module, Vector x) {
    if (args_.norm != NormType::kRmsNorm) {
      const Number total = t_.sum(x);
      for (Number& element : x) element = t_.add(element, total, -1.0 / args_.dim);
    }
    const Number scale =
        t_.power(t_.affine(t_.dot(x.data(), x.data(), args_.dim), 1.0 / args_.dim, args_.norm_eps), -0.5);
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = t_.times(x[i], scale);
      if (args_.norm != NormType::kNonParametricLayerNorm)
        x[i] = t_.times(x[i], weights_.at(module + ".weight")[i]);
    }
    return x;
  }

  Vector linear(const std::string& module, Vector x) {
    const bool rounds = module.starts_with("layers.") ? batch_.rounds_like_float8 : batch_.rounds_output;
    Vector weight = weights_.at(module + ".weight");
    for (Vector* operand : {&x, &weight}) {
      for (size_t i = 0; rounds && i < operand->size(); ++i) (*operand)[i] = t_.as_e4m3((*operand)[i]);
    }
    Vector y;
    for (size_t row = 0; row < weight.size(); row += x.size()) {
      const Number product = t_.dot(&weight[row], x.data(), std::ssize(x));
      y.push_back(rounds ? t_.with_e5m2_gradient(product) : product);
    }
    return y;
  }

  void add_into(Vector& sum, const Vector& term) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] = t_.add(sum[i], term[i]);
  }

  const ModelArgs& args_;
  const PlainBatch& batch_;
  Tape t_;
  std::map<std::string, Vector> weights_;
};

}  // namespace

PlainResult plain_llama(const ModelArgs& args, const NamedValues& weights, const PlainBatch& batch) {
  const size_t stride = batch.seq_len + 1;
  const size_t sequences = batch.samples.size() / stride;
  PlainResult result;
  for (size_t i = 0; i < sequences; ++i) {
    Sequence(args, weights, batch)
        .add_to(result, batch.samples.subspan(i * stride, stride), batch.document_end,
                1.0 / count_labels(batch.samples, batch.seq_len));
  }
  return result;
}

}  // namespace titan::testing
