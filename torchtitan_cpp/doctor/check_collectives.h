// Checks collectives against results that every rank can work out for itself.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchtitan_cpp/device/device.h"

namespace titan {

// All ranks of the job, connected on their devices.
struct Connection {
  Connection(Device& on, ProcessGroup& group)
      : device(on),
        world(group),
        communicator(on.connect(group)),
        stream(on.create_stream(StreamRole::kCommunication)) {}

  Device& device;
  ProcessGroup& world;
  std::unique_ptr<Communicator> communicator;
  std::unique_ptr<Stream> stream;
};

struct CollectiveCase {
  std::string name;
  CollectiveSpec spec;
};

// Each kind of collective that training uses, as rank `rank` runs it.
std::vector<CollectiveCase> collective_cases(int rank, int ranks);

// The shapes of a collective's arguments.
Signature signature_of(const CollectiveSpec& spec, int ranks);

// Describes how this rank's result is wrong, if it is. Collective.
std::optional<std::string> check_collective(Connection& connection, const CollectiveSpec& spec);

}  // namespace titan
