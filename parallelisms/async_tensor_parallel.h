// Async TP: cuts all-gather + matmul and matmul + reduce-scatter into pieces of rows, so that one piece
// travels while another multiplies.
//
// A ring would give each rank a different program. Instead the tokens are dealt to the ranks piece by piece:
// rank r holds the r-th run of every piece. Then each piece is a whole, smaller collective on contiguous
// rows. All units between which tokens pass must use the same number of pieces.
//
// With 8 tokens, 2 ranks and 2 pieces, rank 0 holds tokens 0, 1, 4 and 5, and rank 1 holds 2, 3, 6 and 7. The
// first all-gather gives both tokens 0 to 3, which they multiply while the second brings 4 to 7.
#pragma once

#include <cstdint>

#include "torchtitan_cpp/graph/graph.h"

namespace titan {

// How many pieces to cut a rank's `local_tokens` into: `degree`, or a count near it that divides them, or
// else 1.
int count_async_pieces(int64_t local_tokens, int degree);

// Rewrites a differentiated graph. Returns how many collectives now overlap a matmul.
int apply_async_tensor_parallel(Graph& graph, int pieces);

}  // namespace titan
