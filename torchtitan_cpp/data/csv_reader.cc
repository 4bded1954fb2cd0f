// RFC 4180, with the separator that the header shows.
#include <fmt/ranges.h>

#include <utility>
#include <vector>

#include "torchtitan_cpp/base/json.h"
#include "torchtitan_cpp/data/data_file.h"
#include "torchtitan_cpp/data/json_record.h"
#include "torchtitan_cpp/data/text_reader.h"

namespace titan {
namespace {

class CsvReader final : public TextReader {
 public:
  CsvReader(const std::string& path, std::string column, bool whole_rows)
      : TextReader(path), name_(std::move(column)), whole_rows_(whole_rows) {}

 private:
  void start() override {
    if (const std::string_view hint = peek(5); hint.size() == 5 && hint.starts_with("sep=")) {  // Excel's
      ends_ += hint.back();
      consume(hint);
    } else {
      ends_ += find_separator();
    }
    const std::vector<std::string> header = read_row();
    columns_ = header.size();
    has_padding_ = columns_ > 1 && std::all_of(header.begin() + 1, header.end(),
                                               [](const std::string& name) { return name.starts_with(' '); });
    column_ = std::ranges::find(header, name_) - header.begin();
    for (size_t i = 0; i < columns_ && column_ == columns_; ++i) {
      if (tidied(header[i]) == tidied(name_)) column_ = i;
    }
    for (size_t i = 0; i < columns_ && whole_rows_; ++i)
      keys_.push_back(i == column_ ? name_ : tidied(header[i]));
    if (column_ < columns_ || header.empty() || whole_rows_) return;
    throw MissingField(
        fmt::format("the header has no \"{}\" column, only: {:.400}; name the one that holds the document in "
                    "training.text_field",
                    name_, fmt::format("\"{}\"", fmt::join(header, "\", \""))));
  }

  static std::string tidied(std::string_view name) {
    std::string tidy = lower_case(name);
    std::erase(tidy, ' ');
    return tidy;
  }

  // The commonest in the header. One column has none, since writers then leave other separators unquoted.
  std::string find_separator() {
    std::string header;
    bool is_quoted = false;
    for (const char c : peek(4 * kScanBytes)) {
      const bool ends_line = c == '\n' || c == '\r';
      if (ends_line && !is_quoted && !header.empty()) break;
      is_quoted = is_quoted != (c == '"');
      if (!is_quoted && !ends_line) header += c;
    }
    const auto count = [&](char separator) { return std::ranges::count(header, separator); };
    const char best = std::ranges::max({'\t', ';', ',', '|'}, {}, count);
    return count(best) > 0 ? std::string(1, best) : "";
  }

  bool skip(char c) {
    const std::string_view next = peek(1);
    if (next.empty() || next.front() != c) return false;
    consume(next);
    return true;
  }

  void append_up_to(std::string_view ends, std::string& cell) {
    size_t end = kNowhere;
    const std::string_view text =
        peek_until([&](std::string_view more, size_t from) { return end = more.find_first_of(ends, from); });
    cell += text.substr(0, end);
    consume(text.substr(0, end));
    if (cell.size() > kMostRecordBytes) refuse_long_record();
  }

  // CRLF becomes LF, so that it does not matter which system saved the file.
  std::string read_quoted_cell() {
    const int64_t first_line = line();
    std::string cell;
    while (true) {
      append_up_to("\"\r", cell);
      if (skip('\r')) {
        if (peek(1) != "\n") cell += '\r';
      } else if (!skip('"')) {
        refuse("the quote that opens on line {} is never closed; is the file cut short?", first_line);
      } else if (skip('"')) {
        cell += '"';
      } else {
        break;
      }
    }
    if (const std::string_view next = peek(1); !next.empty() && ends_.find(next) == kNowhere)
      refuse(
          "text follows a closing quote; a cell with quotes must be quoted whole, with its own quotes "
          "doubled");
    return cell;
  }

  // Empty at the end of the file.
  std::vector<std::string> read_row() {
    constexpr size_t kMostColumns = 100'000;
    while (skip('\r') || skip('\n')) {
    }
    std::vector<std::string> cells;
    for (bool has_more = !peek(1).empty(); has_more; has_more = ends_.size() > 2 && skip(ends_.back())) {
      if (cells.size() == kMostColumns) refuse("this row has more than {} cells", kMostColumns);
      if (has_padding_ && !cells.empty()) skip(' ');
      if (skip('"')) {
        cells.push_back(read_quoted_cell());
      } else {
        append_up_to(ends_, cells.emplace_back());
      }
    }
    return cells;
  }

  static void refuse_unless_utf8(std::string_view cell) {
    if (!is_valid_utf8(cell)) refuse("this row is not UTF-8; save the file as \"CSV UTF-8\"");
  }

  std::string object_of(const std::vector<std::string>& cells) const {
    Json row = Json::object();
    for (size_t i = 0; i < columns_; ++i) {
      refuse_unless_utf8(cells[i]);
      row.emplace(keys_[i], cells[i].empty() ? Json() : Json(cells[i]));
    }
    return format_json(row, -1);
  }

  std::optional<Record> next_record() override {
    std::vector<std::string> cells = read_row();
    while (columns_ > 1 && cells.size() == 1 && tidied(cells.front()).empty()) cells = read_row();
    if (cells.empty()) return std::nullopt;
    if (cells.size() != columns_) {
      refuse("this row has {} cells and the header {}; a cell with a separator or a line end must be quoted",
             cells.size(), columns_);
    }
    if (whole_rows_) return Record{.bytes = object_of(cells), .line = line()};
    refuse_unless_utf8(cells[column_]);
    const bool is_null = cells[column_].empty();
    return Record{.bytes = std::move(cells[column_]), .line = line(), .is_null = is_null};
  }

  std::string name_;
  bool whole_rows_;
  std::vector<std::string> keys_;
  std::string ends_ = "\r\n";  // of a cell; then the separator, if there is one
  bool has_padding_ = false;   // a space follows each separator, as the header shows
  size_t columns_ = 0;
  size_t column_ = 0;
};

}  // namespace

std::unique_ptr<RecordReader> open_csv(const std::string& path, const std::string& column, bool whole_rows) {
  return std::make_unique<CsvReader>(path, column, whole_rows);
}

}  // namespace titan
