#include "torchtitan_cpp/tokenizers/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {
namespace {

// The library's tables are those of Unicode 9, so it leaves alone the marks and compositions of Unicode 10
// to 18. These ranges hold them all, and nothing older that would change. utf8proc 2.8 would also drop a
// U+11A7.
constexpr std::array<std::array<char32_t, 2>, 24> kLeftAlone = {
    {{0x5C8, 0x5C9},     {0x7FD, 0x7FD},     {0x897, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x11A7, 0x11A7},   {0x1715, 0x1715},   {0x1ABF, 0x1AF0},
     {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x105C9, 0x105E4}, {0x10D24, 0x10F85}, {0x11070, 0x11070},
     {0x1133B, 0x1133B}, {0x11382, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x11A99}, {0x11D42, 0x1612F},
     {0x16D63, 0x16FF1}, {0x1D127, 0x1D128}, {0x1D250, 0x1D281}, {0x1E08F, 0x1E6F5}}};

// Nothing before it changes, or joins an earlier character.
constexpr char32_t kFirstMark = 0x300;
constexpr unsigned char kFirstByteOfMarks = 0xCC;

bool is_left_alone(char32_t character) {
  const auto* range =
      std::ranges::lower_bound(kLeftAlone, character, {}, [](const auto& each) { return each[1]; });
  return range != kLeftAlone.end() && character >= (*range)[0];
}

int combining_class(utf8proc_int32_t character) { return utf8proc_get_property(character)->combining_class; }

void append_decomposed(char32_t character, std::vector<utf8proc_int32_t>& out) {
  std::array<utf8proc_int32_t, 8> parts{};
  const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(character), parts.data(),
                                             parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  check(count > 0 && count <= std::ssize(parts), "utf8proc cannot decompose a character");
  out.insert(out.end(), parts.begin(), parts.begin() + count);
}

// The marks are sorted here, because utf8proc's own sort takes quadratic time.
void append_composed(std::vector<utf8proc_int32_t>& characters, std::string& out) {
  for (auto marks = characters.begin(); marks != characters.end();) {
    const auto end = std::ranges::find(marks, characters.end(), 0, combining_class);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, combining_class);
    marks = end == characters.end() ? end : end + 1;
  }
  const auto count = std::ssize(characters);
  characters.push_back(0);  // room for the terminator
  const auto bytes = utf8proc_reencode(characters.data(), count,
                                       static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE));
  check(bytes >= 0, "utf8proc cannot compose a text");
  out.append(reinterpret_cast<const char*>(characters.data()), bytes);
  characters.clear();
}

}  // namespace

std::string to_nfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  std::vector<utf8proc_int32_t> pending;
  for (size_t at = 0; at < text.size();) {
    // Latin text is copied, up to the last character that a mark may join.
    size_t plain = at;
    while (plain < text.size() && static_cast<unsigned char>(text[plain]) < kFirstByteOfMarks) ++plain;
    if (plain == text.size()) return out.append(text.substr(at));
    if (plain > at) --plain;
    while (is_continuation_byte(text[plain])) --plain;
    out += text.substr(at, plain - at);

    for (at = plain; at < text.size();) {
      size_t next = at;
      const char32_t character = next_character(text, next);
      if (character < kFirstMark && at > plain) break;
      if (is_left_alone(character)) {
        append_composed(pending, out);
        out += text.substr(at, next - at);
      } else {
        append_decomposed(character, pending);
      }
      at = next;
    }
    append_composed(pending, out);
  }
  return out;
}

}  // namespace titan
