// Where an algorithm is cut, so that each piece of it is one loop nest.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// The tensors of one shape that a piece computes, and stores unless fusion spares it that.
using Piece = std::vector<Tensor>;

/// The pieces of all that `results` need from stage `first` on, producers first. The Funcs that are
/// named in `stored` start pieces whatever reads them.
std::vector<Piece> cut_into_pieces(const Trace& trace, size_t first,
                                   const std::vector<Tensor>& results,
                                   const std::set<std::string>& stored);

/// Whether the op would miss a fast schedule if it stayed one node.
bool needs_several_nests(const Trace& trace, const std::vector<Tensor>& results);

}  // namespace fusewright
