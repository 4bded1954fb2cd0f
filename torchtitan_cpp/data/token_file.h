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

enum class IdType : uint8_t { kUint8, kInt8, kUint16, kInt16, kInt32, kInt64 };

int64_t bytes_of(IdType type);

// Ids on disk, little-endian. Those of the token cache lie in checked blocks, and others back to back.
struct IdArray {
  int64_t offset = 0;
  IdType type = IdType::kInt32;
  int64_t tokens = 0;
  std::optional<int64_t> documents;  // of text that we have tokenized

  bool is_cached() const { return documents.has_value(); }
};

// A large file is read in place with pread. Unlike a mapping, that leaves no pages or page tables in the
// process, and a failing disk gives a message, not SIGBUS. A small one is held whole, and keeps no
// descriptor.
class TokenFile {
 public:
  TokenFile(std::unique_ptr<OpenFile> file, const IdArray& ids, int64_t vocab_size);
  TokenFile(std::vector<int32_t> ids, int64_t documents);

  int64_t size() const { return ids_.tokens; }
  std::optional<int64_t> documents() const { return ids_.documents; }
  bool is_in_memory() const { return file_ == nullptr; }

  // Whether there is more than BOS and EOS.
  bool has_text() const { return size() > 2 * ids_.documents.value_or(0); }

  // Refuses damage, and an id outside the vocabulary, naming the file and the place.
  void read(int64_t first, std::span<int32_t> out) const;

 private:
  std::string read_bytes(int64_t first, int64_t count) const;

  std::unique_ptr<OpenFile> file_;
  IdArray ids_;
  int64_t vocab_size_ = 0;
  std::vector<int32_t> held_;
};

// A .bin file of llm.c's, or of Megatron's with its .idx beside it.
TokenFile open_token_file(const std::string& path, int64_t vocab_size);

}  // namespace titan
