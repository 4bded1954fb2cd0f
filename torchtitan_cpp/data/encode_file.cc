#include "torchtitan_cpp/data/encode_file.h"

#include <sched.h>

#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {
namespace {

// Milliseconds of encoding, against which taking turns is free.
constexpr size_t kBatchBytes = size_t{1} << 18;

// Each thread in turn takes a batch from the reader, encodes it by itself, and delivers it in its turn.
class FileEncoder {
 public:
  FileEncoder(const DataFile& file, const std::string& text_field, const Tokenizer& tokenizer,
              std::stop_token stop, const IdSink& sink)
      : file_(file),
        text_field_(text_field),
        tokenizer_(tokenizer),
        stop_(std::move(stop)),
        sink_(sink),
        reader_(open_records(file, text_field, tokenizer)) {}

  int64_t run(int threads) {
    std::optional<Batch> batch = read_batch();
    {
      std::vector<std::jthread> helpers(exhausted_ ? 0 : threads - 1);
      for (std::jthread& helper : helpers) helper = std::jthread([this] { work(read_batch()); });
      work(std::move(batch));
    }
    if (fault_) std::rethrow_exception(fault_);
    return documents_;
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
    if (line == 0) return Refusal(fmt::format("{}: {}", file_.path, cause.what()));
    const char* separator = file_.format == DataFormat::kParquet ? ", row " : ":";
    return Refusal(fmt::format("{}{}{}: {}", file_.path, separator, line, cause.what()));
  }

  std::optional<Batch> read_batch() {
    const std::scoped_lock lock(reading_);
    if (exhausted_) return std::nullopt;
    Batch batch{.number = batches_read_++};
    try {
      if (stop_.stop_requested()) throw Cancelled();
      for (size_t bytes = 0; bytes < kBatchBytes && !exhausted_;) {
        std::optional<Record> record = reader_->next();
        exhausted_ = !record;
        if (!record) break;
        bytes += record->bytes.size() + sizeof(Record);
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

  void encode(Record& record, std::vector<int32_t>& out) const {
    try {
      if (file_.format == DataFormat::kJson) record.bytes = text_of_json_record(record.bytes, text_field_);
      const std::vector<int32_t> ids = tokenizer_.encode(record.bytes);
      if (record.begins_document) out.push_back(tokenizer_.bos());
      out.insert(out.end(), ids.begin(), ids.end());
      if (record.ends_document) out.push_back(tokenizer_.eos());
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
    for (const Record& record : batch.records) documents_ += record.ends_document ? 1 : 0;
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
  const std::string& text_field_;
  const Tokenizer& tokenizer_;
  std::stop_token stop_;
  const IdSink& sink_;

  std::mutex reading_;
  std::unique_ptr<RecordReader> reader_;
  int64_t batches_read_ = 0;
  bool exhausted_ = false;

  std::mutex delivering_;
  std::condition_variable turn_;
  int64_t batches_delivered_ = 0;
  int64_t documents_ = 0;
  std::exception_ptr fault_;
};

}  // namespace

int64_t encode_file(const DataFile& file, const std::string& text_field, const Tokenizer& tokenizer,
                    int threads, const std::stop_token& stop, const IdSink& sink) {
  return FileEncoder(file, text_field, tokenizer, stop, sink).run(threads);
}

int usable_cores() {
  cpu_set_t cores{};
  return sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

}  // namespace titan
