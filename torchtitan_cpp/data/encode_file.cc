#include "torchtitan_cpp/data/encode_file.h"

#include <fcntl.h>
#include <sched.h>

#include <condition_variable>
#include <exception>
#include <filesystem>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include "torchtitan_cpp/base/log.h"
#include "torchtitan_cpp/data/archive.h"
#include "torchtitan_cpp/data/input_file.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/rows.h"

namespace titan {
namespace {

// Milliseconds of encoding, against which taking turns is free.
constexpr size_t kBatchBytes = size_t{1} << 18;

std::unique_ptr<RecordReader> open_records(const DataFile& file, const TokenOptions& options,
                                           const Tokenizer& tokenizer) {
  switch (file.format) {
    case DataFormat::kJson:
      return open_json(file.path);
    case DataFormat::kCsv:
      return open_csv(file.path, options.text_field);
    case DataFormat::kParquet:
    case DataFormat::kArrow:
      return open_parquet_or_arrow(file.path, options.text_field);
    default:
      check(file.format == DataFormat::kPlainText, "{} holds no text", file.path);
      return open_plain_text(
          file.path, tokenizer,
          options.rules.eos_ends_plain_text ? tokenizer.special_tokens().at(tokenizer.eos()) : "");
  }
}

// Each thread in turn takes a batch from the reader, encodes it by itself, and delivers it in its turn.
class FileEncoder {
 public:
  // Messages call the file `name`. `unpacked` counts the text that has come from a file of `bytes_on_disk`.
  struct Origin {
    std::string name;
    int64_t bytes_on_disk = 0;
    int64_t unpacked = 0;
  };

  FileEncoder(const DataFile& file, Origin& origin, const TokenOptions& options, const Tokenizer& tokenizer,
              const EncodeWork& work, const IdSink& sink)
      : file_(file),
        origin_(origin),
        options_(options),
        tokenizer_(tokenizer),
        work_(work),
        sink_(sink),
        reader_(work.examples != nullptr ? open_rows(file, options.text_field)
                                         : open_records(file, options, tokenizer)) {}

  TextCounts run() {
    std::optional<Batch> batch = read_batch();
    {
      std::vector<std::jthread> helpers(exhausted_ ? 0 : work_.threads - 1);
      for (std::jthread& helper : helpers) helper = std::jthread([this] { work(read_batch()); });
      work(std::move(batch));
    }
    if (fault_) std::rethrow_exception(fault_);
    return counts_;
  }

 private:
  struct Batch {
    int64_t number = 0;
    std::vector<Record> records;
    double fraction = 0;
    std::vector<int32_t> ids;
    std::exception_ptr fault;
  };

  Refusal at_line(int64_t line, const Refusal& cause) const {
    return refusal_at(origin_.name, file_.format, line, cause);
  }

  std::optional<Batch> read_batch() {
    const std::scoped_lock lock(reading_);
    if (exhausted_) return std::nullopt;
    Batch batch{.number = batches_read_++};
    try {
      if (work_.stop.stop_requested()) throw Cancelled();
      for (size_t bytes = 0; bytes < kBatchBytes && !exhausted_;) {
        std::optional<Record> record = reader_->next();
        exhausted_ = !record;
        if (!record) break;
        bytes += record->bytes.size() + sizeof(Record);
        refuse_inflation(origin_.bytes_on_disk, origin_.unpacked += std::ssize(record->bytes) + 2);
        batch.records.push_back(std::move(*record));
      }
    } catch (const Refusal& cause) {
      batch.fault = std::make_exception_ptr(at_line(reader_->line(), cause));
    } catch (...) {
      batch.fault = std::current_exception();
    }
    exhausted_ = exhausted_ || batch.fault;
    batch.fraction = reader_->fraction_read();
    return batch;
  }

  // A chat model's EOS often ends each turn, and masks would then hide the question from the answer.
  void refuse_inner_marks(std::span<const int32_t> ids, bool begins_document) const {
    const DocumentMarks marks = document_marks(tokenizer_, options_.rules);
    for (size_t i = begins_document ? 1 : 0; i < ids.size(); ++i) {
      if (ids[i] != marks.bos && (ids[i] != marks.eos || i + 1 == ids.size())) continue;
      refuse(
          "this document holds {}, at which training.document_masking would cut it in two; turn that off, or "
          "set training.special_tokens = false",
          tokenizer_.special_tokens().at(ids[i]));
    }
  }

  void encode(Record& record, std::vector<int32_t>& out) const {
    try {
      if (work_.examples != nullptr) {
        const std::vector<int32_t> tokens = work_.examples->encode(record.bytes);
        record.is_null = tokens.empty();
        out.insert(out.end(), tokens.begin(), tokens.end());
        return;
      }
      if (file_.format == DataFormat::kJson) {
        std::optional<std::string> text = text_of_json_record(record.bytes, options_.text_field);
        record.is_null = !text;
        record.bytes = std::move(text).value_or("");
      }
      if (record.is_null) return;
      const std::vector<int32_t> ids = record.begins_document
                                           ? encode_start(tokenizer_, options_.rules, record.bytes)
                                           : tokenizer_.encode_marked(record.bytes, options_.rules.markers);
      if (options_.masks_documents && !options_.rules.markers.empty())
        refuse_inner_marks(ids, record.begins_document);
      out.insert(out.end(), ids.begin(), ids.end());
      if (record.ends_document) out.push_back(tokenizer_.eos());
      if (record.ends_document && work_.separates) out.push_back(kNoToken);
    } catch (const Refusal& cause) {
      throw at_line(record.line, cause);
    }
  }

  // False once any batch so far has failed.
  bool deliver(const Batch& batch) {
    std::unique_lock lock(delivering_);
    turn_.wait(lock, [&] { return batches_delivered_ == batch.number; });
    if (!fault_) fault_ = batch.fault;
    try {
      if (!fault_) sink_(batch.ids, batch.fraction);
    } catch (...) {
      fault_ = std::current_exception();
    }
    for (const Record& record : batch.records)
      (record.is_null ? counts_.nulls : counts_.documents) += record.ends_document ? 1 : 0;
    ++batches_delivered_;
    turn_.notify_all();
    return !fault_;
  }

  void work(std::optional<Batch> batch) {
    for (; batch; batch = read_batch()) {
      try {
        for (Record& record : batch->records) encode(record, batch->ids);
      } catch (...) {
        batch->fault = std::current_exception();  // it lies before any that the reader met
      }
      if (!deliver(*batch)) return;
    }
  }

  const DataFile& file_;
  Origin& origin_;
  const TokenOptions& options_;
  const Tokenizer& tokenizer_;
  const EncodeWork& work_;
  const IdSink& sink_;

  std::mutex reading_;
  std::unique_ptr<RecordReader> reader_;
  int64_t batches_read_ = 0;
  bool exhausted_ = false;

  std::mutex delivering_;
  std::condition_variable turn_;
  int64_t batches_delivered_ = 0;
  TextCounts counts_;
  std::exception_ptr fault_;
};

TextCounts encode_archive(const DataFile& archive, const TokenOptions& options, const Tokenizer& tokenizer,
                          const EncodeWork& work, const IdSink& sink) {
  std::map<std::string, std::string> names;  // by path
  Selection members;
  try {
    const std::vector<ListedFile> listed = unpack(archive.path, work.scratch, [&] {
      if (work.stop.stop_requested()) throw Cancelled();
    });
    for (const ListedFile& member : listed) names[member.path] = member.name;
    members = select_files(listed, {archive.split, options.text_field}, "the archive");
  } catch (const Refusal& cause) {
    refuse("{}: {}", archive.path, cause.what());
  }
  for (const std::string& note : members.notes) log_warning("{}: {}", archive.path, note);

  TextCounts total;
  FileEncoder::Origin origin{.bytes_on_disk = static_cast<int64_t>(std::filesystem::file_size(archive.path))};
  double done = 0;
  const IdSink share = [&](std::span<const int32_t> ids, double fraction) {
    sink(ids, (done + fraction) / static_cast<double>(members.files.size()));
  };
  for (const DataFile& member : members.files) {
    origin.name = fmt::format("{}/{}", archive.path, names[member.path]);
    if (member.format >= DataFormat::kArchive)
      refuse("{} cannot be read inside an archive; unpack it", origin.name);
    const TextCounts counts = FileEncoder(member, origin, options, tokenizer, work, share).run();
    total.documents += counts.documents;
    total.nulls += counts.nulls;
    ++done;
  }
  return total;
}

}  // namespace

TextCounts encode_file(const DataFile& file, const TokenOptions& options, const Tokenizer& tokenizer,
                       const EncodeWork& work, const IdSink& sink) {
  if (file.format == DataFormat::kArchive) return encode_archive(file, options, tokenizer, work, sink);
  FileEncoder::Origin origin{file.path, OpenFile(file.path, O_RDONLY).size()};
  return FileEncoder(file, origin, options, tokenizer, work, sink).run();
}

int usable_cores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace titan
