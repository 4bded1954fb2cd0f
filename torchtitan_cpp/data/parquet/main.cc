// titan-parquet FILE COLUMN: streams a column of text to `titan`. It is a program of its own because Arrow is
// large, optional, and brings a protobuf that clashes with SentencePiece's.
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>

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

int find_column(const parquet::SchemaDescriptor& schema, const std::string& name) {
  std::string names;
  for (int i = 0; i < schema.num_columns(); ++i) {
    const parquet::ColumnDescriptor& column = *schema.Column(i);
    const std::string path = column.path()->ToDotString();
    const bool is_text = column.physical_type() == parquet::Type::BYTE_ARRAY &&
                         column.max_repetition_level() == 0 && !column.logical_type()->is_decimal();
    if (path == name && is_text) return i;
    if (path == name || path.starts_with(name + '.')) {
      throw Unsuitable("the column \"" + name + "\" must hold one string per row");
    }
    names += (names.empty() ? "\"" : ", \"") + path + '"';
  }
  throw Unsuitable("there is no \"" + name + "\" column, only: " + names +
                   "; name the one that holds the document in training.text_field");
}

void send_values(parquet::ByteArrayReader& reader, const std::string& name) {
  constexpr int64_t kBatch = 64;
  std::array<int16_t, kBatch> levels{};
  std::array<parquet::ByteArray, kBatch> values;
  const int16_t present = reader.descr()->max_definition_level();
  while (reader.HasNext()) {
    int64_t values_read = 0;
    const int64_t rows = reader.ReadBatch(kBatch, levels.data(), nullptr, values.data(), &values_read);
    if (rows <= 0) throw std::runtime_error("a page holds no rows");
    for (int64_t row = 0; row < rows; ++row) {
      if (levels.at(row) != present) throw Unsuitable('"' + name + "\" must be a string, but is null");
      if (row >= values_read) throw std::runtime_error("a page lacks values");
      send(values.at(row).len);
      send(values.at(row).ptr, values.at(row).len);
    }
  }
}

void send_column(const std::string& path, const std::string& name) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // a page at a time, however large the row groups are
  properties.set_buffer_size(int64_t{1} << 20);
  properties.set_page_checksum_verification(true);
  const auto file = parquet::ParquetFileReader::OpenFile(path, false, properties);
  const auto metadata = file->metadata();
  const int column = find_column(*metadata->schema(), name);
  send(protocol::kRows);
  send(metadata->num_rows());
  for (int group = 0; group < metadata->num_row_groups(); ++group) {
    const auto reader = file->RowGroup(group)->Column(column);
    send_values(static_cast<parquet::ByteArrayReader&>(*reader), name);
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
    send_refusal(std::string("the Parquet file is damaged or cut short: ") + cause.what());
  }
  return 0;
}
