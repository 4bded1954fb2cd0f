// titan-parquet FILE COLUMN: streams a Parquet or Arrow file's column of text to `titan`, or for an empty
// COLUMN each whole row as JSON. It is a program of
// its own because Arrow is large, optional, and brings a protobuf that clashes with SentencePiece's.
#include <arrow/array.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <arrow/scalar.h>
#include <parquet/arrow/reader.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "torchtitan_cpp/data/parquet/json_rows.h"
#include "torchtitan_cpp/data/parquet/protocol.h"

namespace {

namespace protocol = titan::parquet_protocol;

// A fault of the file's content, as opposed to its encoding.
class Unsuitable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void send(const void* bytes, size_t size) {
  if (size > 0 && std::fwrite(bytes, 1, size, stdout) != size) std::_Exit(1);  // nobody listens any more
}

void send(int64_t number) { send(&number, sizeof(number)); }

void send_text(std::string_view text) {
  send(std::ssize(text));
  send(text.data(), text.size());
}

Unsuitable not_text(const std::string& name) {
  return Unsuitable("the column \"" + name + "\" must hold one string per row");
}

Unsuitable no_column(const std::string& name, const std::vector<std::string>& others) {
  std::string names;
  for (const std::string& other : others) names += (names.empty() ? "\"" : ", \"") + other + '"';
  return Unsuitable("there is no \"" + name + "\" column, only: " + names +
                    "; name the one that holds the document in training.text_field");
}

int find_column(const parquet::SchemaDescriptor& schema, const std::string& name) {
  std::vector<std::string> names;
  for (int i = 0; i < schema.num_columns(); ++i) {
    const parquet::ColumnDescriptor& column = *schema.Column(i);
    const std::string path = column.path()->ToDotString();
    const bool is_text = column.physical_type() == parquet::Type::BYTE_ARRAY &&
                         column.max_repetition_level() == 0 && !column.logical_type()->is_decimal();
    if (path == name && is_text) return i;
    if (path == name || path.starts_with(name + '.')) throw not_text(name);
    names.push_back(path);
  }
  throw no_column(name, names);
}

void send_values(parquet::ByteArrayReader& reader) {
  constexpr int64_t kBatch = 64;
  std::array<int16_t, kBatch> levels{};
  std::array<parquet::ByteArray, kBatch> values;
  const int16_t present = reader.descr()->max_definition_level();
  while (reader.HasNext()) {
    int64_t values_read = 0;
    const int64_t rows = reader.ReadBatch(kBatch, levels.data(), nullptr, values.data(), &values_read);
    if (rows <= 0) throw std::runtime_error("a page holds no rows");
    for (int64_t row = 0, value = 0; row < rows; ++row) {
      if (levels.at(row) != present) {
        send(protocol::kNull);
        continue;
      }
      if (value >= values_read) throw std::runtime_error("a page lacks values");
      const parquet::ByteArray& text = values.at(value++);
      send_text({reinterpret_cast<const char*>(text.ptr), text.len});
    }
  }
}

void require(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <typename T>
T value_of(arrow::Result<T> result) {
  require(result.status());
  return std::move(result).ValueUnsafe();
}

void send_rows(const arrow::RecordBatch& batch) {
  require(batch.ValidateFull());
  for (int64_t row = 0; row < batch.num_rows(); ++row) send_text(titan::json_of_row(batch, row));
}

void send_parquet_rows(std::unique_ptr<parquet::ParquetFileReader> file) {
  constexpr int64_t kRowsAtOnce = 64;
  parquet::ArrowReaderProperties properties;
  properties.set_pre_buffer(false);
  properties.set_batch_size(kRowsAtOnce);
  properties.set_arrow_extensions_enabled(true);
  send(protocol::kRows);
  send(file->metadata()->num_rows());
  const auto reader =
      value_of(parquet::arrow::FileReader::Make(arrow::default_memory_pool(), std::move(file), properties));
  const auto batches = value_of(reader->GetRecordBatchReader());
  while (const auto batch = value_of(batches->Next())) send_rows(*batch);
}

void send_parquet(const std::string& path, const std::string& name) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // a page at a time, however large the row groups are
  properties.set_buffer_size(int64_t{1} << 20);
  properties.set_page_checksum_verification(true);
  auto file = parquet::ParquetFileReader::OpenFile(path, false, properties);
  if (name.empty()) return send_parquet_rows(std::move(file));
  const auto metadata = file->metadata();
  const int column = find_column(*metadata->schema(), name);
  send(protocol::kRows);
  send(metadata->num_rows());
  for (int group = 0; group < metadata->num_row_groups(); ++group) {
    const auto reader = file->RowGroup(group)->Column(column);
    send_values(static_cast<parquet::ByteArrayReader&>(*reader));
  }
}

// `datasets` writes Arrow's stream format, and pandas its file format.
void for_each_batch(const std::shared_ptr<arrow::io::MemoryMappedFile>& file,
                    const std::function<void(const arrow::RecordBatch&)>& use) {
  if (value_of(file->ReadAt(0, 6))->ToString() == "ARROW1") {
    const auto reader = value_of(arrow::ipc::RecordBatchFileReader::Open(file));
    for (int i = 0; i < reader->num_record_batches(); ++i) use(*value_of(reader->ReadRecordBatch(i)));
    return;
  }
  require(file->Seek(0));
  const auto reader = value_of(arrow::ipc::RecordBatchStreamReader::Open(file));
  for (int64_t end = value_of(file->Tell()); true; end = value_of(file->Tell())) {
    const auto batch = value_of(reader->Next());
    if (value_of(file->Tell()) == end) throw std::runtime_error("it has no end marker");
    if (!batch) return;
    use(*batch);
  }
}

std::shared_ptr<arrow::Array> column_of(const arrow::RecordBatch& batch, const std::string& name) {
  if (auto column = batch.GetColumnByName(name)) return column;
  const auto nested = arrow::FieldRef::FromDotPath('.' + name);
  if (nested.ok()) {
    if (const auto column = nested->GetOneFlattened(batch); column.ok()) return *column;
  }
  throw no_column(name, batch.schema()->field_names());
}

void send_cell(const arrow::Scalar& cell, const std::string& name) {
  if (!cell.is_valid) {
    send(protocol::kNull);
  } else if (const auto* entry = dynamic_cast<const arrow::DictionaryScalar*>(&cell)) {
    send_cell(*value_of(entry->GetEncodedValue()), name);
  } else if (const auto* text = dynamic_cast<const arrow::BaseBinaryScalar*>(&cell)) {
    send_text(text->view());
  } else {
    throw not_text(name);
  }
}

void send_arrow(const std::shared_ptr<arrow::io::MemoryMappedFile>& file, const std::string& name) {
  int64_t rows = 0;
  for_each_batch(file, [&](const arrow::RecordBatch& batch) { rows += batch.num_rows(); });
  send(protocol::kRows);
  send(rows);
  for_each_batch(file, [&](const arrow::RecordBatch& batch) {
    if (name.empty()) return send_rows(batch);
    require(batch.Validate());
    const std::shared_ptr<arrow::Array> column = column_of(batch, name);
    require(column->ValidateFull());
    for (int64_t row = 0; row < column->length(); ++row) send_cell(*value_of(column->GetScalar(row)), name);
  });
}

void send_column(const std::string& path, const std::string& name) {
  const auto file = value_of(arrow::io::MemoryMappedFile::Open(path, arrow::io::FileMode::READ));
  const std::string head = value_of(file->ReadAt(0, 4))->ToString();
  if (head == "ARRO" || head == "\xFF\xFF\xFF\xFF") {
    send_arrow(file, name);
  } else {
    send_parquet(path, name);
  }
  send(protocol::kEnd);
}

void send_refusal(const std::string& reason) {
  send(protocol::kRefusal);
  send(reason.data(), reason.size());
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    static_cast<void>(std::fputs("titan-parquet FILE COLUMN is a helper of `titan`.\n", stderr));
    return 2;
  }
  try {
    send_column(argv[1], argv[2]);
  } catch (const Unsuitable& cause) {
    send_refusal(cause.what());
  } catch (const std::exception& cause) {
    send_refusal(std::string("the file is damaged or cut short: ") + cause.what());
  }
  return 0;
}
