#pragma once

#include "torchtitan_cpp/base/error.h"

namespace titan {

// A wait for other ranks timed out or broke. The cause is probably on one of them.
class PeerError : public Error {
 public:
  using Error::Error;
};

}  // namespace titan
