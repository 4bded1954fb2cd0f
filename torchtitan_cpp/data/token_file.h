// The tokens of one data file, for reading at any place.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/open_file.h"

namespace titan {

enum class IdType : uint8_t { kUint8, kInt8, kUint16, kInt16, kInt32, kUint32, kInt64 };

int64_t bytes_of(IdType type);

// Of text that we have tokenized.
struct TextCounts {
  int64_t documents = 0;  // or examples
  int64_t nulls = 0;      // records that were skipped, since their text is null, or nothing in them counts
};

struct SampleCounts {
  int64_t inputs = 0;  // that are not padding
  int64_t labels = 0;  // that count

  void operator+=(const SampleCounts& other) {
    inputs += other.inputs;
    labels += other.labels;
  }
};

// Ids on disk, little-endian. Those of the token cache lie in checked blocks, and others back to back.
struct IdArray {
  int64_t offset = 0;
  IdType type = IdType::kInt32;
  int64_t tokens = 0;
  std::optional<TextCounts> text;

  bool is_cached() const { return text.has_value(); }
};

// A large file is read in place with pread. Unlike a mapping, that leaves no pages or page tables in the
// process, and a failing disk gives a message, not SIGBUS. A small one is held whole, and keeps no
// descriptor.
class TokenFile {
 public:
  TokenFile(std::unique_ptr<OpenFile> file, const IdArray& ids, int64_t vocab_size);
  TokenFile(std::vector<int32_t> ids, TextCounts text);
  virtual ~TokenFile() = default;

  int64_t size() const { return ids_.tokens; }
  const std::optional<TextCounts>& text() const { return ids_.text; }
  virtual bool is_in_memory() const { return file_ == nullptr; }

  // Whether there is more than BOS and EOS.
  bool has_text(bool with_bos) const {
    return size() > (with_bos ? 2 : 1) * ids_.text.value_or(TextCounts()).documents;
  }

  // Refuses damage, and an id outside the vocabulary, naming the file and the place.
  virtual void read(int64_t first, std::span<int32_t> out) const;

  // Of the sample that begins at `first`, without reading it.
  virtual SampleCounts counts_at(int64_t /*first*/, int64_t sample_tokens) const {
    return {sample_tokens - 1, sample_tokens - 1};
  }

 protected:
  TokenFile() = default;
  void set_size(int64_t tokens) { ids_.tokens = tokens; }

 private:
  std::string read_bytes(int64_t first, int64_t count) const;

  std::unique_ptr<OpenFile> file_;
  IdArray ids_;
  int64_t vocab_size_ = 0;
  std::vector<int32_t> held_;
};

// A file of llm.c's, of Megatron's with its .idx beside it, or of NumPy's; or else bare ids of the type
// `dtype`.
std::shared_ptr<const TokenFile> open_token_file(const std::string& path, int64_t vocab_size,
                                                 const std::string& dtype);

}  // namespace titan
