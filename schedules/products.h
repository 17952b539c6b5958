// The contraction family, as the other families use it.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/families.h>

namespace fusewright {

/// The rhs of a product of that form, as [matrices, depth…, columns].
Tensor rhs_of(const Stage& stage, const Contraction& form);

/// Two units with a latency of four cycles need so many independent sums.
inline constexpr int sums_in_flight = 8;

/// The tile of sums that a CPU keeps in registers: `height` rows by `width` panels.
struct RegisterTile {
  int height, width;
};

/// Declares the knobs for it. Their defaults are those of the tile that a model of the registers
/// and the load ports finds fastest for a product of this size.
RegisterTile choose_register_tile(Kernel& k, const Dim& rows, const Dim& panels,
                                  int vectors_in_panel);

/// Computes a tile of each product in turn, and then the epilogue of all.
void schedule_products(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form);

}  // namespace fusewright
