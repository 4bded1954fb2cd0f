#pragma once

#include <vector>

#include "torchtitan_cpp/base/message.h"
#include "torchtitan_cpp/device/communicator.h"

namespace titan {

// Each rank's value, in rank order. Collective.
template <typename Value>
std::vector<Value> gather_values(ProcessGroup& group, Value own) {
  std::vector<Value> values;
  values.reserve(group.size());
  for (const std::string& bytes : group.all_gather(pack_message(std::move(own))))
    values.push_back(unpack_message<Value>(bytes));
  return values;
}

}  // namespace titan
