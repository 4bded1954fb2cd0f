// Copies between pinned host memory and the device, which run beside the kernels.
#pragma once

#include <array>
#include <string>
#include <vector>

#include "torchtitan_cpp/graph/row_program.h"
#include "torchtitan_cpp/runtime/state.h"

namespace titan {

class ProgramBuilder;

// The caller divides its work into pieces. A copy waits only for the earlier users of its memory, so
// prefetching is a matter of lifetimes: what piece 5 fetches is claimed from the start of piece 4, and what
// it puts back is left alone until the end of piece 6.
class Offloader {
 public:
  explicit Offloader(ProgramBuilder& builder) : builder_(builder) {}

  // Starts the next piece, unless this one has no task yet.
  void advance();

  // A temporary on the device, with the host's bytes.
  Region fetch(const Region& host, MemoryKind kind);
  void put_back(const Region& device, const Region& host);

  // Runs a row program of which some arguments are on the host. Unless it reduces across rows, it takes them
  // a band at a time, and each band is a piece.
  void stream(const std::string& name, const RowProgram& program, const std::vector<Region>& arguments);

 private:
  void run_band(const std::string& name, const RowProgram& program, const std::vector<Region>& arguments);

  ProgramBuilder& builder_;
  // Of the piece before, and of this one.
  std::array<int, 2> first_tasks_{};
  std::array<std::vector<Region>, 2> leaving_;
};

}  // namespace titan
