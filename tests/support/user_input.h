// For testing what the product does with a user's files.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>

#include "tests/support/temporary_folder.h"
#include "torchtitan_cpp/base/error.h"

namespace titan::testing {

// Creates the folders in `name` too. Returns the path.
inline std::string write_file(const TemporaryFolder& folder, const std::string& name,
                              std::string_view content) {
  std::string path = folder / name;
  std::filesystem::create_directories(std::filesystem::path(path).parent_path());
  std::ofstream(path, std::ios::binary) << content;
  return path;
}

// `action` must throw a Refusal whose message holds each of `words`.
inline void expect_refusal(const std::function<void()>& action, std::initializer_list<std::string> words) {
  try {
    action();
    ADD_FAILURE() << "nothing was refused; expected a message with: " << *words.begin();
  } catch (const Refusal& refusal) {
    for (const std::string& word : words) EXPECT_THAT(refusal.what(), ::testing::HasSubstr(word));
  }
}

}  // namespace titan::testing
