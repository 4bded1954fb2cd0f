#include "torchtitan_cpp/base/message.h"

#include <gtest/gtest.h>

#include <vector>

namespace titan {
namespace {

struct Parcel {
  bool flag = false;
  std::vector<std::pair<std::string, double>> entries;

  static auto fields(auto& self) { return std::tie(self.flag, self.entries); }
  bool operator==(const Parcel&) const = default;
};

TEST(Message, ComesBackWholeOrFails) {
  const Parcel parcel{true, {{std::string("a b\n\0c", 6), 0.1}, {"", -1e300}}};
  const std::string bytes = pack_message(parcel);
  EXPECT_EQ(unpack_message<Parcel>(bytes), parcel);
  EXPECT_THROW(unpack_message<Parcel>(bytes + 'x'), Error);
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_THROW(unpack_message<Parcel>(bytes.substr(0, size)), Error);
}

}  // namespace
}  // namespace titan
