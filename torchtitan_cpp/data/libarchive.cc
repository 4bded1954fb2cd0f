#include "torchtitan_cpp/data/libarchive.h"

#include <archive.h>
#include <archive_entry.h>

#include <clocale>

#include "torchtitan_cpp/base/shared_library.h"

namespace titan {
namespace {

const SharedLibrary& libarchive() {
  static const SharedLibrary library("libarchive.so.13", "reading this file");
  return library;
}

#define LIBARCHIVE(function) TITAN_FIND_FUNCTION(libarchive(), function)

std::shared_ptr<archive> new_archive() {
  return {LIBARCHIVE(archive_read_new)(), LIBARCHIVE(archive_read_free)};
}

// The library converts members' names to the thread's locale, and drops those that it cannot.
class Utf8Locale {
 public:
  Utf8Locale() : before_(uselocale(utf8())) {}
  ~Utf8Locale() { uselocale(before_); }
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;

 private:
  static locale_t utf8() {
    static locale_t locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return locale;
  }

  locale_t before_;
};

}  // namespace

ArchiveReader::ArchiveReader(Kind kind, Source source) : source_(std::move(source)), archive_(new_archive()) {
  if (kind == Kind::kTar) {
    LIBARCHIVE(archive_read_support_format_tar)(archive_.get());
  } else {
    LIBARCHIVE(archive_read_support_filter_xz)(archive_.get());
    LIBARCHIVE(archive_read_support_filter_bzip2)(archive_.get());
    LIBARCHIVE(archive_read_support_filter_lz4)(archive_.get());
    LIBARCHIVE(archive_read_support_format_raw)(archive_.get());
    LIBARCHIVE(archive_read_support_format_empty)(archive_.get());
  }
  const auto supply = [](archive*, void* data, const void** bytes) -> la_ssize_t {
    auto* reader = static_cast<ArchiveReader*>(data);
    try {
      const std::string_view next = reader->source_();
      *bytes = next.data();  // NOLINT(bugprone-suspicious-stringview-data-usage)
      return std::ssize(next);
    } catch (...) {
      reader->source_fault_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  };
  checked(LIBARCHIVE(archive_read_open)(archive_.get(), this, nullptr, supply, nullptr));
}

ArchiveReader::ArchiveReader(const std::string& path) : archive_(new_archive()) {
  constexpr size_t kReadBytes = size_t{1} << 16;
  LIBARCHIVE(archive_read_support_format_zip_seekable)(archive_.get());
  LIBARCHIVE(archive_read_support_format_7zip)(archive_.get());
  checked(LIBARCHIVE(archive_read_open_filename)(archive_.get(), path.c_str(), kReadBytes));
}

int64_t ArchiveReader::checked(int64_t status) const {
  if (source_fault_) std::rethrow_exception(source_fault_);
  if (status >= 0) return status;
  const char* reason = LIBARCHIVE(archive_error_string)(archive_.get());
  refuse("the archive is corrupt, cut short or encrypted ({}); copy the file again",
         reason != nullptr ? reason : "");
}

std::optional<std::string> ArchiveReader::next_member() {
  const Utf8Locale locale;
  while (true) {
    archive_entry* entry = nullptr;
    const int status = LIBARCHIVE(archive_read_next_header)(archive_.get(), &entry);
    if (status != ARCHIVE_WARN && checked(status) == ARCHIVE_EOF) return std::nullopt;
    if (LIBARCHIVE(archive_entry_filetype)(entry) != AE_IFREG) continue;
    if (LIBARCHIVE(archive_entry_hardlink)(entry) != nullptr) continue;
    const char* name = LIBARCHIVE(archive_entry_pathname)(entry);
    if (name == nullptr) refuse("a name in the archive cannot be read; unpack it");
    return name;
  }
}

size_t ArchiveReader::read(std::span<char> out) {
  return checked(LIBARCHIVE(archive_read_data)(archive_.get(), out.data(), out.size()));
}

#undef LIBARCHIVE

}  // namespace titan
