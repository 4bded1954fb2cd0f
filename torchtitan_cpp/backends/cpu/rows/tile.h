// The unit of work of a row kernel. Generated source starts with this text, so it includes nothing.
#pragma once

namespace titan::cpu {

using Index = __INT64_TYPE__;

// Rows are cut into segments, and grouped into bands. Reductions are added up by segment and by band.
constexpr Index kSegmentCols = 1024;
constexpr Index kMaxBandRows = 64;
// The widest vector, in floats. A buffer has this much room to spare wherever a whole vector may overrun.
constexpr Index kMaxLanes = 16;

constexpr Index kSlotFloats = kMaxBandRows + kMaxLanes;
constexpr Index kStagingPitch =
    kSegmentCols + 64;  // in elements; not a power of two, to spread over the cache

// Some rows of one band, within one segment: at most kSegmentCols elements, with rows padded to kMaxLanes.
// Where rows have several segments, it is a single row.
struct Tile {
  // The kernel's arguments, but for two kinds of output. One that is transposed points to a staging area for
  // this band and segment. One that is reduced over the rows points to this band's padded row of partials.
  void* const* args;
  Index row;
  Index rows;
  Index col;
  Index cols;
  Index band_row;  // of the first row
  // A slot of kSlotFloats for each instruction and then for each output, indexed by the row in the band. A
  // pass reads uniform values there, and leaves this segment's share of each row reduction and total.
  float* slots;
};

}  // namespace titan::cpu
