#include "torchtitan_cpp/base/text_encoding.h"

#include <iconv.h>

#include <cerrno>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/utf8.h"

namespace titan {

std::unique_ptr<WideTextDecoder> WideTextDecoder::create(std::string_view head) {
  using std::string_view_literals::operator""sv;
  if (head.starts_with("\xFF\xFE\0\0"sv) || head.starts_with("\0\0\xFE\xFF"sv))
    return std::make_unique<WideTextDecoder>("UTF-32");
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF"))
    return std::make_unique<WideTextDecoder>("UTF-16");
  return nullptr;
}

WideTextDecoder::WideTextDecoder(const char* encoding) : encoding_(encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (converter == reinterpret_cast<iconv_t>(-1))
    refuse("this file is {}, which this system cannot convert; save it as UTF-8", encoding);
  converter_.reset(converter, iconv_close);
}

std::string WideTextDecoder::decode(std::string_view part) {
  if (part.empty() && !pending_.empty()) refuse("this {} text ends inside a character", encoding_);
  pending_ += part;
  std::string text(2 * pending_.size(), '\0');
  char* in = pending_.data();
  char* out = text.data();
  size_t in_left = pending_.size();
  size_t out_left = text.size();
  if (iconv(converter_.get(), &in, &in_left, &out, &out_left) == static_cast<size_t>(-1) && errno != EINVAL)
    refuse("this file starts as {} text, but is damaged", encoding_);
  pending_.erase(0, pending_.size() - in_left);
  text.resize(text.size() - out_left);
  return text;
}

std::string decode_text(std::string_view content, std::string_view path) {
  if (content.starts_with(kByteOrderMark)) return std::string(content.substr(kByteOrderMark.size()));
  try {
    const std::unique_ptr<WideTextDecoder> decoder = WideTextDecoder::create(content);
    if (!decoder) return std::string(content);
    const std::string text = decoder->decode(content);
    return text + decoder->decode("");
  } catch (const Refusal& refusal) {
    refuse("{}: {}", path, refusal.what());
  }
}

}  // namespace titan
