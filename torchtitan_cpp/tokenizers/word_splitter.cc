#include "torchtitan_cpp/tokenizers/word_splitter.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <cstdint>
#include <limits>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/tokenizers/pattern.h"

namespace titan {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

PCRE2_SPTR code_units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string pcre2_message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

}  // namespace

struct WordSplitter::Compiled {
  Owned<pcre2_code> code{nullptr, pcre2_code_free};
  Owned<pcre2_match_context> limits{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  bool has_machine_code = false;
};

std::string unicode_version() {
  std::array<char, 32> version{};
  pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version.data());
  return version.data();
}

WordSplitter::WordSplitter(std::string_view pattern, bool keeps_gaps) : keeps_gaps_(keeps_gaps) {
  const std::string translated = translate_pattern(pattern);
  auto compiled = std::make_shared<Compiled>();
  int error = 0;
  PCRE2_SIZE offset = 0;
  compiled->code.reset(pcre2_compile(code_units(translated), translated.size(), PCRE2_UTF | PCRE2_UCP, &error,
                                     &offset, nullptr));
  if (!compiled->code) refuse("the pattern {} cannot be compiled: {}", pattern, pcre2_message(error));
  uint32_t matches_empty = 0;
  pcre2_pattern_info(compiled->code.get(), PCRE2_INFO_MATCHEMPTY, &matches_empty);
  if (matches_empty != 0) refuse("the pattern {} can match an empty text, which is not implemented", pattern);

  // The default limit would stop at a run of some million spaces, which takes only linear time.
  check(compiled->limits != nullptr, "PCRE2 is out of memory");
  pcre2_set_match_limit(compiled->limits.get(), std::numeric_limits<uint32_t>::max());
  // Where the system forbids generated code, the interpreter gives the same matches.
  compiled->has_machine_code = pcre2_jit_compile(compiled->code.get(), PCRE2_JIT_COMPLETE) == 0;
  compiled_ = std::move(compiled);
}

WordSplitter::Match WordSplitter::find(std::string_view text, size_t from) const {
  thread_local const Owned<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                   pcre2_match_data_free);
  if (!match) fail("PCRE2 is out of memory");
  // Without NO_UTF_CHECK each match would validate the rest of the text again.
  const auto search = compiled_->has_machine_code ? pcre2_jit_match : pcre2_match;
  const int status = search(compiled_->code.get(), code_units(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                            match.get(), compiled_->limits.get());
  if (status == PCRE2_ERROR_NOMATCH) return {text.size(), text.size()};
  if (status < 0) refuse("the tokenizer's pattern cannot split a text: {}", pcre2_message(status));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  return {bounds[0], bounds[1]};
}

}  // namespace titan
