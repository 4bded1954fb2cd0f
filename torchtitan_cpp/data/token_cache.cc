#include "torchtitan_cpp/data/token_cache.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <sstream>

#include "torchtitan_cpp/base/checksum.h"
#include "torchtitan_cpp/base/files.h"
#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/base/stopwatch.h"
#include "torchtitan_cpp/data/checked_blocks.h"
#include "torchtitan_cpp/data/example_file.h"
#include "torchtitan_cpp/data/input_file.h"

namespace titan {
namespace {

namespace fs = std::filesystem;

// Raise it when an entry's layout changes, or the ids that a file gives. Version 2 must stay readable.
constexpr uint32_t kCacheVersion = 2;
// Likewise, for the entries of examples alone (example_file.h).
constexpr int kExamplesVersion = 1;

// The ids follow, in checked blocks.
struct EntryHeader {
  std::array<char, 8> magic = {'T', 'I', 'T', 'A', 'N', 'T', 'O', 'K'};
  uint32_t version = kCacheVersion;
  uint32_t id_bytes = 0;
  int64_t tokens = 0;
  int64_t documents = 0;
};

IdType id_type_for(const DataFile& file, const Tokenizer& tokenizer) {
  return !file.has_examples && tokenizer.vocab_size() <= UINT16_MAX + 1 ? IdType::kUint16 : IdType::kInt32;
}

bool is_present(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::string nulls_file(const std::string& entry) { return fs::path(entry).replace_extension(".nulls"); }

// What the file system knows of a file, which changes whenever its content does.
struct Stamp {
  explicit Stamp(const std::string& path) {
    struct stat status{};
    std::error_code error;
    const std::string real = fs::canonical(path, error);
    if (error) refuse("cannot read {}: {}", path, error.message());
    if (stat(real.c_str(), &status) != 0) refuse("cannot read {}: {}", path, system_error_text());
    name = checksum_of(fmt::format("{}\n{} {}.{} {}.{}", real, status.st_size, status.st_mtim.tv_sec,
                                   status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec));
    constexpr int64_t kCoarsestClockSeconds = 2;
    is_settled = std::abs(std::time(nullptr) - status.st_ctim.tv_sec) > kCoarsestClockSeconds;
  }

  std::string name;
  bool is_settled;  // else the file could change again within the same tick of the clock
};

std::string digest_of_content(const std::string& path, const TokenCache::Work& work) {
  const OpenFile file(path, O_RDONLY);
  std::string block(size_t{1} << 18, '\0');
  Checksum checksum;
  for (int64_t offset = 0;; offset += std::ssize(block)) {
    if (work.stop.stop_requested()) throw Cancelled();
    work.progress(0);
    const size_t count = file.read_at(offset, std::span(block));
    checksum.add({block.data(), count});
    if (count < block.size()) return checksum.hex();
  }
}

// The right to tokenize one file, which ends with its holder's process. It only saves duplicate work: entries
// appear whole, so a folder without locks is still safe. The file holds the holder's progress.
class Claim {
 public:
  explicit Claim(const std::string& path) {
    try {
      create_folder(fs::path(path).parent_path());
      file_.emplace(path, O_RDWR | O_CREAT);
    } catch (const Refusal&) {
      return;  // a folder that is read-only may still have the entry
    }
    if (flock(file_->descriptor(), LOCK_EX | LOCK_NB) == 0) return;
    is_held_elsewhere_ = errno == EWOULDBLOCK;
    static std::atomic<bool> has_warned = false;
    if (!is_held_elsewhere_ && !has_warned.exchange(true)) {
      log_warning("cannot lock {}, so every rank tokenizes every file; run `titan tokenize` first", path);
    }
  }

  bool is_held_elsewhere() const { return is_held_elsewhere_; }

  double read_progress() const {
    const std::string byte = file_->read_at(0, 1);
    return byte.empty() ? 0 : static_cast<uint8_t>(byte.front()) / double{UINT8_MAX};
  }

  void write_progress(double fraction) {
    const auto byte = static_cast<uint8_t>(fraction * UINT8_MAX);
    if (!file_ || std::exchange(written_, byte) == byte) return;
    [[maybe_unused]] const ssize_t ignored = pwrite(file_->descriptor(), &byte, 1, 0);
  }

 private:
  std::optional<OpenFile> file_;
  bool is_held_elsewhere_ = false;
  int written_ = -1;
};

// An entry while it is written.
class Draft {
 public:
  Draft(const std::string& folder, IdType type) : type_(type) {
    blaming_the_cache([&] {
      create_folder(folder);
      remove_abandoned(folder);
      uint64_t random = 0;
      check(getentropy(&random, sizeof(random)) == 0, "cannot get random bytes");
      file_.emplace(fmt::format("{}/{:016x}", folder, random), O_WRONLY | O_CREAT | O_EXCL);
    });
  }
  ~Draft() {
    unlink(file_->path().c_str());
    std::error_code ignored;
    if (!scratch_.empty()) fs::remove_all(scratch_, ignored);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  // A folder that lasts as long as the draft.
  const std::string& create_scratch() {
    scratch_ = file_->path() + ".members";
    blaming_the_cache([&] { create_folder(scratch_); });
    return scratch_;
  }

  void append(std::span<const int32_t> ids) {
    const int64_t width = bytes_of(type_);
    const void* data = ids.data();
    if (type_ == IdType::kUint16) {
      narrow_.assign(ids.begin(), ids.end());
      data = narrow_.data();
    }
    write_blocks(encoder_.add({static_cast<const char*>(data), ids.size() * width}));
    tokens_ += std::ssize(ids);
  }

  // An entry that is there already stays: on NFS, replacing it would fail those who have it open.
  void publish(TextCounts counts, const std::string& path) {
    write_blocks(encoder_.finish());
    const EntryHeader header{
        .id_bytes = static_cast<uint32_t>(bytes_of(type_)), .tokens = tokens_, .documents = counts.documents};
    write(0, &header, sizeof(header));
    blaming_the_cache([&] {
      file_->sync();
      if (counts.nulls > 0) write_file_atomically(nulls_file(path), std::to_string(counts.nulls));
      if (link(file_->path().c_str(), path.c_str()) == 0 || errno == EEXIST) return;
      if (rename(file_->path().c_str(), path.c_str()) != 0)
        refuse("cannot create {}: {}", path, system_error_text());
    });
  }

 private:
  static void blaming_the_cache(const std::function<void()>& action) {
    try {
      action();
    } catch (const Refusal& cause) {
      refuse("{}; make room, or name another folder in training.token_cache_dir", cause.what());
    }
  }

  static void remove_abandoned(const std::string& folder) {
    const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(24);
    std::error_code error;
    for (fs::directory_iterator draft(folder, error), end; draft != end; draft.increment(error)) {
      if (const auto written = draft->last_write_time(error); !error && written < long_ago)
        fs::remove_all(*draft, error);
    }
  }

  void write(int64_t offset, const void* data, size_t bytes) {
    blaming_the_cache([&] { file_->write_at(offset, {static_cast<const char*>(data), bytes}); });
  }

  void write_blocks(std::string_view stored) {
    write(end_, stored.data(), stored.size());
    end_ += std::ssize(stored);
  }

  IdType type_;
  std::optional<OpenFile> file_;
  std::string scratch_;
  CheckedEncoder encoder_;
  int64_t end_ = sizeof(EntryHeader);
  int64_t tokens_ = 0;
  std::vector<uint16_t> narrow_;
};

}  // namespace

TokenCache::TokenCache(TokenOptions options, const Tokenizer& tokenizer)
    : options_(std::move(options)), tokenizer_(&tokenizer), examples_(options_, tokenizer) {
  if (options_.vocab_size == 0) options_.vocab_size = tokenizer.vocab_size();
}

std::string TokenCache::folder() const {
  const std::string& given = options_.cache_dir;
  return fmt::format("{}/v{}", given.empty() ? cache_folder("tokens", "training.token_cache_dir") : given,
                     kCacheVersion);
}

bool TokenCache::keeps(const Dataset& dataset, const DataFile& file) {
  constexpr size_t kManyFiles = 64;
  constexpr int64_t kSmallBytes = int64_t{64} << 10;
  if (file.format == DataFormat::kTokenFile) return false;
  if (file.has_examples || dataset.files.size() <= kManyFiles || file.bytes >= kSmallBytes) return true;
  const bool is_text = file.format == DataFormat::kJson || file.format == DataFormat::kCsv ||
                       file.format == DataFormat::kPlainText;
  return file.fetch || !is_text || is_compressed(OpenFile(file.path, O_RDONLY).read_at(0, 16));
}

// The default rules add nothing, so that entries from before there were rules are found.
std::string TokenCache::key_of(const DataFile& file, const std::string& identity) const {
  const TextRules& rules = options_.rules;
  std::string key = fmt::format("{:x} {} {}\n{}", tokenizer_->fingerprint(), name_of(file.format),
                                file.format == DataFormat::kPlainText ? "" : options_.text_field, identity);
  if (!rules.adds_bos) key += "\nno BOS";
  if (rules.eos_ends_plain_text && !has_fields(file.format)) key += "\nEOS separates";
  if (!rules.markers.empty()) key += fmt::format("\nmarkers {}", fmt::join(rules.markers, " "));
  if (!rules.markers.empty() && options_.masks_documents) key += "\nmasked";
  if (!file.split.empty()) key += "\nsplit " + file.split;
  if (file.has_examples) {
    key += fmt::format("\nexamples {} {} {} {} {}", kExamplesVersion, options_.dataset_format,
                       options_.special_tokens, options_.vocab_size, options_.chat_template.digest());
  }
  return checksum_of(key);
}

std::shared_ptr<const TokenFile> TokenCache::find_entry(const DataFile& file,
                                                        const std::string& content) const {
  const std::string path = fmt::format("{}/{}.tokens", folder(), key_of(file, content));
  if (!is_present(path)) return nullptr;
  auto entry = std::make_unique<OpenFile>(path, O_RDONLY);
  EntryHeader header;
  const size_t count = entry->read_at(0, std::span(reinterpret_cast<char*>(&header), sizeof(header)));
  IdArray ids{sizeof(header), id_type_for(file, *tokenizer_), header.tokens, TextCounts{header.documents}};
  const int64_t width = bytes_of(ids.type);
  const bool header_fits =
      count == sizeof(header) && header.magic == EntryHeader().magic && header.version == kCacheVersion &&
      header.id_bytes == width && header.documents >= 0 && header.documents <= header.tokens &&
      header.tokens <= entry->size() && entry->size() == ids.offset + checked_size(header.tokens * width);
  if (!header_fits || (options_.verify && !is_intact(*entry, ids.offset, header.tokens * width))) {
    log_warning("{} is damaged, so {} is tokenized again", path, file.path);
    unlink(path.c_str());
    return nullptr;
  }
  if (is_present(nulls_file(path))) std::istringstream(read_file(nulls_file(path))) >> ids.text->nulls;
  return std::make_shared<TokenFile>(std::move(entry), ids,
                                     file.has_examples ? INT32_MAX : tokenizer_->vocab_size());
}

// A stamp remembers the digest of a file's content, so that finding its entry does not take reading it.
std::shared_ptr<const TokenFile> TokenCache::find_by_stamp(const DataFile& file) const {
  if (file.fetch && !is_present(file.path)) return nullptr;
  const std::string path = fmt::format("{}/stamps/{}", folder(), Stamp(file.path).name);
  return is_present(path) ? find_entry(file, read_file(path)) : nullptr;
}

void TokenCache::build_entry(const DataFile& file, const std::string& content, const std::string& stamp,
                             const Work& work) const {
  Draft draft(folder() + "/drafts", id_type_for(file, *tokenizer_));
  const std::string scratch = file.format == DataFormat::kArchive ? draft.create_scratch() : "";
  std::vector<int32_t> index;
  const TextCounts counts =
      encode_file(file, options_, *tokenizer_,
                  {work.threads, work.stop, scratch, false, file.has_examples ? &examples_ : nullptr},
                  [&](std::span<const int32_t> ids, double fraction) {
                    draft.append(ids);
                    if (file.has_examples) index_examples(ids, index);
                    work.progress(fraction);
                  });
  draft.append(index);
  if (Stamp(file.path).name != stamp && digest_of_content(file.path, work) != content) {
    refuse("{} changed while it was being tokenized; start again once it is complete", file.path);
  }
  draft.publish(counts, fmt::format("{}/{}.tokens", folder(), key_of(file, content)));
}

std::shared_ptr<const TokenFile> TokenCache::find_or_build(const DataFile& file, const Work& work) const {
  if (file.fetch && !is_present(file.path)) file.fetch(work.stop);
  const Stamp stamp(file.path);
  const std::string content = digest_of_content(file.path, work);
  std::shared_ptr<const TokenFile> tokens = find_entry(file, content);
  if (!tokens) {
    build_entry(file, content, stamp.name, work);
    tokens = find_entry(file, content);
    check(tokens != nullptr, "the tokens of {} have vanished from {}", file.path, folder());
  }
  if (!stamp.is_settled) return tokens;
  try {
    create_folder(folder() + "/stamps");
    write_file_atomically(fmt::format("{}/stamps/{}", folder(), stamp.name), content);
  } catch (const Error&) {
    return tokens;  // from a folder that is read-only
  }
  return tokens;
}

std::shared_ptr<const TokenFile> TokenCache::try_open(const Dataset& dataset, const DataFile& file,
                                                      const Work& work) const {
  if (file.format == DataFormat::kTokenFile)
    return open_token_file(file.path, options_.vocab_size, options_.token_dtype);
  if (!keeps(dataset, file)) {
    std::vector<int32_t> all;
    const TextCounts counts = encode_file(
        file, options_, *tokenizer_, {.stop = work.stop},
        [&](std::span<const int32_t> ids, double) { all.insert(all.end(), ids.begin(), ids.end()); });
    return std::make_shared<TokenFile>(std::move(all), counts);
  }
  if (auto tokens = find_by_stamp(file)) return tokens;
  Claim claim(fmt::format("{}/locks/{}", folder(), key_of(file, fs::absolute(file.path).lexically_normal())));
  if (claim.is_held_elsewhere()) {
    work.progress(claim.read_progress());
    return nullptr;
  }
  if (auto tokens = find_by_stamp(file)) return tokens;
  return find_or_build(file, {work.threads, work.stop, [&](double fraction) {
                                claim.write_progress(fraction);
                                work.progress(fraction);
                              }});
}

void TokenCache::list_documents(const DataFile& file, int threads, const IdSink& sink) const {
  std::optional<Draft> draft;
  if (file.format == DataFormat::kArchive)
    draft.emplace(folder() + "/drafts", id_type_for(file, *tokenizer_));
  encode_file(file, options_, *tokenizer_, {threads, {}, draft ? draft->create_scratch() : "", true}, sink);
}

std::shared_ptr<const TokenFile> TokenCache::open(const Dataset& dataset, const DataFile& file,
                                                  const Work& work) const {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  for (const Stopwatch waited; !work.stop.stop_requested();) {
    if (auto tokens = try_open(dataset, file, work)) return tokens;
    // Thousands of ranks may be asking one file server.
    const std::chrono::duration<double> pause(std::clamp(waited.seconds() / 10, 0.002, 2.0));
    std::condition_variable_any().wait_for(lock, work.stop, pause, [] { return false; });
  }
  throw Cancelled();
}

}  // namespace titan
