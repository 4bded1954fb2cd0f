#include "torchtitan_cpp/data/token_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <ranges>
#include <sstream>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/data/checked_blocks.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr int64_t kMostTokensHeld = int64_t{1} << 18;

template <typename T>
T number_at(std::string_view bytes, size_t offset) {
  T value{};
  if (offset + sizeof(T) <= bytes.size()) std::memcpy(&value, &bytes[offset], sizeof(T));
  return value;
}

int64_t id_at(std::string_view bytes, IdType type, size_t index) {
  switch (type) {
    case IdType::kUint8:
      return number_at<uint8_t>(bytes, index);
    case IdType::kInt8:
      return number_at<int8_t>(bytes, index);
    case IdType::kUint16:
      return number_at<uint16_t>(bytes, 2 * index);
    case IdType::kInt16:
      return number_at<int16_t>(bytes, 2 * index);
    case IdType::kInt32:
      return number_at<int32_t>(bytes, 4 * index);
    case IdType::kUint32:
      return number_at<uint32_t>(bytes, 4 * index);
    case IdType::kInt64:
      return number_at<int64_t>(bytes, 8 * index);
  }
  return -1;
}

void require_size(const OpenFile& file, const IdArray& ids, const std::string& says_who) {
  const int64_t bytes = ids.offset + ids.tokens * bytes_of(ids.type);
  if (file.size() == bytes) return;
  refuse("{} has {} bytes, but {} says {}; is it cut short? Copy it again", file.path(),
         format_count(file.size()), says_who, format_count(bytes));
}

// A header of 256 int32: the magic number, the version and the count.
std::optional<IdArray> llm_c_ids(const OpenFile& file, std::string_view head) {
  constexpr int64_t kHeaderBytes = 1024;
  constexpr int32_t kGpt2Magic = 20240520;
  constexpr int32_t kLlama3Magic = 20240801;
  const auto magic = number_at<int32_t>(head, 0);
  if (magic != kGpt2Magic && magic != kLlama3Magic) return std::nullopt;
  const auto version = number_at<int32_t>(head, 4);
  const int32_t known = magic == kGpt2Magic ? 1 : 7;
  if (version != known) {
    refuse("{} is version {} of llm.c's format, and only {} is known", file.path(), version, known);
  }
  const IdArray ids{kHeaderBytes, magic == kGpt2Magic ? IdType::kUint16 : IdType::kInt32,
                    number_at<uint32_t>(head, 8)};
  require_size(file, ids, "its header");
  return ids;
}

IdType megatron_id_type(const std::string& path, int code) {
  constexpr std::array<std::pair<int, IdType>, 6> kCodes = {{{1, IdType::kUint8},
                                                             {2, IdType::kInt8},
                                                             {3, IdType::kInt16},
                                                             {4, IdType::kInt32},
                                                             {5, IdType::kInt64},
                                                             {8, IdType::kUint16}}};
  for (const auto& [known, type] : kCodes) {
    if (code == known) return type;
  }
  refuse("{} gives the type of its ids as {}, which is none of Megatron's integer types", path, code);
}

// The index has a magic string, a uint64 version, a byte for the type, uint64 counts of sequences and
// documents, and then each sequence's int32 length and int64 offset. The sequences lie back to back, so only
// the last is needed, to prove that the two files belong together.
IdArray megatron_ids(const OpenFile& file, const OpenFile& index) {
  constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
  constexpr int64_t kHeaderBytes = 34;
  const std::string head = index.read_at(0, kHeaderBytes);
  refuse_placeholder(index.path(), head);
  if (!head.starts_with(kMagic) || std::ssize(head) < kHeaderBytes || number_at<uint64_t>(head, 9) != 1) {
    refuse("{} is not version 1 of Megatron's MMIDIDX index", index.path());
  }
  IdArray ids{.type = megatron_id_type(index.path(), number_at<uint8_t>(head, 17))};
  const auto sequences = number_at<int64_t>(head, 18);
  if (sequences < 0 || sequences > (index.size() - kHeaderBytes) / 12) {
    refuse("{} is cut short: it should list {} sequences; copy it again", index.path(), sequences);
  }
  if (sequences > 0) {
    const int64_t offsets = kHeaderBytes + 4 * sequences;
    const auto last_length = number_at<uint32_t>(index.read_at(offsets - 4, 4), 0);
    const auto first = number_at<int64_t>(index.read_at(offsets, 8), 0);
    const auto last = number_at<int64_t>(index.read_at(offsets + 8 * (sequences - 1), 8), 0);
    if (first != 0 || last < 0 || last > INT64_MAX / 2 || last % bytes_of(ids.type) != 0) {
      refuse("{} is damaged: its sequences do not lie back to back", index.path());
    }
    ids.tokens = last / bytes_of(ids.type) + last_length;
  }
  require_size(file, ids, index.path());
  return ids;
}

// A magic string, the version, the header's length, and a Python dict. The rows of a matrix follow one
// another.
IdArray numpy_ids(const OpenFile& file, std::string_view head) {
  const bool is_version_1 = number_at<uint8_t>(head, 6) == 1;
  const int64_t begin = is_version_1 ? 10 : 12;
  const int64_t length = is_version_1 ? number_at<uint16_t>(head, 8) : number_at<uint32_t>(head, 8);
  const std::string header = file.read_at(begin, std::min<int64_t>(length, 1024));
  static const std::map<std::string, IdType> types = {
      {"|u1", IdType::kUint8},  {"|i1", IdType::kInt8},  {"<u2", IdType::kUint16}, {"<i2", IdType::kInt16},
      {"<u4", IdType::kUint32}, {"<i4", IdType::kInt32}, {"<u8", IdType::kInt64},  {"<i8", IdType::kInt64}};
  const auto type = std::ranges::find_if(types, [&](const auto& each) {
    return header.find("'descr': '" + each.first + '\'') != std::string::npos;
  });
  const size_t shape = header.find("'shape': (");
  if (type == types.end() || shape == std::string::npos ||
      header.find("'fortran_order': False") == std::string::npos) {
    refuse("{} must hold little-endian integers in C order, but holds {:.100}", file.path(),
           header.substr(0, header.find('}') + 1));
  }
  IdArray ids{begin + length, type->second, 1};
  std::istringstream extents(header.substr(header.find('(', shape) + 1));
  for (int64_t extent = 0; extents >> extent; extents.ignore()) {
    if (extent < 0 || __builtin_mul_overflow(ids.tokens, extent, &ids.tokens) || ids.tokens > file.size())
      refuse("{} is smaller than its header says; is it cut short? Copy it again", file.path());
  }
  require_size(file, ids, "its header");
  return ids;
}

// A type that is too wide gives ids outside the vocabulary. One that is too narrow would pass unseen, but for
// the zeros that every other id then is.
IdArray bare_ids(const OpenFile& file, const std::string& dtype) {
  static const std::map<std::string, IdType> types = {{"uint8", IdType::kUint8}, {"uint16", IdType::kUint16},
                                                      {"int16", IdType::kInt16}, {"uint32", IdType::kUint32},
                                                      {"int32", IdType::kInt32}, {"int64", IdType::kInt64}};
  const IdType type = types.at(dtype);
  const int64_t width = bytes_of(type);
  if (file.size() % width != 0)
    refuse("{} has {} bytes, which are no whole number of {}; check training.token_dtype", file.path(),
           file.size(), dtype);
  constexpr size_t kPairs = 512;
  const std::string head = file.read_at(0, 2 * kPairs * width);
  const size_t pairs = head.size() / width / 2;
  size_t halves = 0;
  for (size_t i = 0; i < pairs; ++i)
    halves += id_at(head, type, 2 * i) > 3 && id_at(head, type, 2 * i + 1) <= 3 ? 1 : 0;
  const auto is_small = [&](size_t i) { return id_at(head, type, 2 * i + 1) <= 3; };
  if (pairs >= 16 && halves >= pairs / 8 && std::ranges::all_of(std::views::iota(size_t{0}, pairs), is_small))
    refuse("as {}, every other id of {} is next to zero, so they are wider; check training.token_dtype",
           dtype, file.path());
  return {0, type, file.size() / width};
}

IdArray find_ids(const OpenFile& file, const std::string& dtype) {
  const std::string head = file.read_at(0, 64);
  refuse_placeholder(file.path(), head);
  const std::string stem = file.path().substr(0, file.path().rfind('.'));
  for (const std::string& index : {stem + ".idx", stem + ".IDX"}) {
    if (access(index.c_str(), F_OK) == 0) return megatron_ids(file, OpenFile(index, O_RDONLY));
  }
  if (const std::optional<IdArray> ids = llm_c_ids(file, head)) return *ids;
  if (head.starts_with("\x93NUMPY")) return numpy_ids(file, head);
  if (!dtype.empty()) return bare_ids(file, dtype);
  refuse(
      "{} has no header of llm.c's or NumPy's, and no {}.idx of Megatron's beside it; give the type of its "
      "ids as training.token_dtype",
      file.path(), stem);
}

}  // namespace

int64_t bytes_of(IdType type) {
  constexpr std::array<int64_t, 7> kBytes = {1, 1, 2, 2, 4, 4, 8};
  return kBytes.at(static_cast<size_t>(type));
}

TokenFile::TokenFile(std::unique_ptr<OpenFile> file, const IdArray& ids, int64_t vocab_size)
    : file_(std::move(file)), ids_(ids), vocab_size_(vocab_size) {
  // What follows this rank's samples is other ranks'.
  static_cast<void>(posix_fadvise(file_->descriptor(), 0, 0, POSIX_FADV_RANDOM));
  if (size() > kMostTokensHeld) return;
  held_.resize(size());
  TokenFile::read(0, held_);
  file_.reset();
}

TokenFile::TokenFile(std::vector<int32_t> ids, TextCounts text)
    : ids_{.tokens = std::ssize(ids), .text = text}, held_(std::move(ids)) {}

std::string TokenFile::read_bytes(int64_t first, int64_t count) const {
  const int64_t width = bytes_of(ids_.type);
  if (ids_.is_cached()) {
    std::optional<std::string> bytes = read_checked(*file_, ids_.offset, first * width, count * width);
    if (bytes) return *std::move(bytes);
    refuse("{} fails its checksum near token {}; delete it, and its text is tokenized again", file_->path(),
           first + 1);
  }
  std::string bytes = file_->read_at(ids_.offset + first * width, count * width);
  if (std::ssize(bytes) != count * width) refuse("{} has been cut short while in use", file_->path());
  return bytes;
}

void TokenFile::read(int64_t first, std::span<int32_t> out) const {
  check(first >= 0 && first + std::ssize(out) <= size(), "reading past the end of a token file");
  if (file_ == nullptr) {
    std::copy_n(held_.begin() + first, out.size(), out.begin());
    return;
  }
  const std::string bytes = read_bytes(first, std::ssize(out));
  for (size_t i = 0; i < out.size(); ++i) {
    const int64_t id = id_at(bytes, ids_.type, i);
    if (id < 0 || id >= vocab_size_) {
      refuse(
          "{}, token {}: the id {} is outside the vocabulary of {}; give the model.tokenizer_path that made "
          "the file, or its model.vocab_size",
          file_->path(), first + i + 1, id, vocab_size_);
    }
    out[i] = static_cast<int32_t>(id);
  }
}

std::shared_ptr<const TokenFile> open_token_file(const std::string& path, int64_t vocab_size,
                                                 const std::string& dtype) {
  auto file = std::make_unique<OpenFile>(path, O_RDONLY);
  const IdArray ids = find_ids(*file, dtype);
  return std::make_shared<TokenFile>(std::move(file), ids, vocab_size);
}

}  // namespace titan
