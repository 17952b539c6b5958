#pragma once

#include <vector>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// The stages of attention: two products, and in order what must be kept between them.
struct AttentionStages {
  const Stage& scores;
  std::vector<const Stage*> middle;
  const Stage& attended;
};

/// Whether this variant of the kernel has so few queries that they would leave most lanes idle.
bool is_decoding(Kernel& k, const AttentionStages& stages);

void schedule_decode_attention(Kernel& k, const AttentionStages& stages);

}  // namespace fusewright
