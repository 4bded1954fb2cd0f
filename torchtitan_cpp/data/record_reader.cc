#include "torchtitan_cpp/data/record_reader.h"

#include "torchtitan_cpp/base/error.h"

namespace titan {

void refuse_placeholder(const std::string& path, std::string_view head) {
  if (head.starts_with("version https://git-lfs")) {
    refuse("{}:1: this file is a Git LFS pointer, not the data; run `git lfs pull` in its folder", path);
  }
  if (head.starts_with("<!DOCTYPE") || head.starts_with("<!doctype") || head.starts_with("<html")) {
    refuse("{}:1: this file is a web page, not the data; download it again from its raw address", path);
  }
}

}  // namespace titan
