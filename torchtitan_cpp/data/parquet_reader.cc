// The rows of a Parquet or Arrow file, read by the program titan-parquet.
#include <fcntl.h>
#include <unistd.h>

#include "torchtitan_cpp/base/error.h"
#include "torchtitan_cpp/base/helper_process.h"
#include "torchtitan_cpp/base/numbers.h"
#include "torchtitan_cpp/base/paths.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/open_file.h"
#include "torchtitan_cpp/data/parquet/protocol.h"
#include "torchtitan_cpp/data/record_reader.h"

namespace titan {
namespace {

std::string parquet_helper() { return program_prefix() + "/bin/titan-parquet"; }

class ParquetReader final : public RecordReader {
 public:
  ParquetReader(const std::string& path, const std::string& column)
      : helper_({parquet_helper(), path, column}) {}

  std::optional<Record> next() override {
    if (finished_) return std::nullopt;
    if (row_ == 0) {
      if (next_frame() != parquet_protocol::kRows) refuse_mismatch();
      read(&rows_, sizeof(rows_));
    }
    ++row_;
    const int64_t length = next_frame();
    finished_ = length == parquet_protocol::kEnd;
    if (finished_ && row_ - 1 != rows_) refuse("the file is damaged: it should have {} rows", rows_);
    if (finished_) return std::nullopt;
    if (length == parquet_protocol::kNull) return Record{.line = row_, .is_null = true};
    if (length < 0) refuse_mismatch();
    if (length > int64_t{kMostRecordBytes}) {
      refuse("this text is longer than the limit of {}", format_bytes(kMostRecordBytes));
    }
    Record record{std::string(length, '\0'), row_};
    read(record.bytes.data(), length);
    if (!is_valid_utf8(record.bytes)) refuse("this text is not UTF-8");
    return record;
  }

  int64_t line() const override { return row_; }
  double fraction_read() const override {
    return row_ >= rows_ ? 1 : static_cast<double>(row_) / static_cast<double>(rows_);
  }

 private:
  [[noreturn]] static void refuse_mismatch() {
    refuse("{} belongs to another release; build it again with scripts/enable_parquet.sh", parquet_helper());
  }

  void read(void* out, size_t bytes) {
    if (helper_.read(out, bytes) == bytes) return;
    refuse("{} ended early: the file is damaged, or the helper cannot run here", parquet_helper());
  }

  int64_t next_frame() {
    int64_t frame = 0;
    read(&frame, sizeof(frame));
    if (frame != parquet_protocol::kRefusal) return frame;
    constexpr size_t kMostReasonBytes = 2000;
    std::string reason(kMostReasonBytes, '\0');
    reason.resize(helper_.read(reason.data(), reason.size()));
    throw Refusal(reason);
  }

  HelperProcess helper_;
  int64_t rows_ = 0;
  int64_t row_ = 0;
  bool finished_ = false;
};

}  // namespace

std::unique_ptr<RecordReader> open_parquet_or_arrow(const std::string& path, const std::string& column) {
  refuse_placeholder(path, OpenFile(path, O_RDONLY).read_at(0, 64));
  if (access(parquet_helper().c_str(), X_OK) != 0) {
    refuse(
        "{} is Parquet or Arrow, which need {}. Run scripts/enable_parquet.sh in the source tree: it gets "
        "Apache Arrow from PyPI or conda-forge, or uses one that is installed. Or convert the file to JSON "
        "Lines",
        path, parquet_helper());
  }
  return std::make_unique<ParquetReader>(path, column);
}

}  // namespace titan
