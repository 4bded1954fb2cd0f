#include "torchtitan_cpp/generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "torchtitan_cpp/base/error.h"

namespace titan {

int32_t Sampler::choose(std::span<const float> logits) {
  if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); }))
    refuse("the model's logits are not finite; its weights are damaged, or its training diverged");
  const auto likeliest = std::ranges::max_element(logits);
  if (options_.temperature == 0) return static_cast<int32_t>(likeliest - logits.begin());

  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  const auto likelier = [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  if (options_.top_k > 0 && options_.top_k < std::ssize(ids)) {
    std::ranges::partial_sort(ids, ids.begin() + options_.top_k, likelier);
    ids.resize(options_.top_k);
  } else if (options_.top_p < 1) {
    std::ranges::sort(ids, likelier);
  }

  std::vector<double> running_sums;
  running_sums.reserve(ids.size());
  double sum = 0;
  for (const int32_t id : ids) {
    sum += std::exp((double{logits[id]} - *likeliest) / options_.temperature);
    running_sums.push_back(sum);
  }
  const auto last_kept = std::ranges::lower_bound(running_sums, options_.top_p * sum);
  // Not a standard distribution, whose values differ between libraries.
  const double share = std::ldexp(static_cast<double>(random_() >> 11), -53);
  return ids[std::upper_bound(running_sums.begin(), last_kept, share * *last_kept) - running_sums.begin()];
}

}  // namespace titan
