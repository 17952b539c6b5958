// The special cases of `schedule_attention`.
#pragma once

#include <vector>

#include <fusewright/schedules/softmax_attention.h>

namespace fusewright {

/// The stages of attention: two products, and in order what must be kept between them.
struct AttentionStages {
  const Stage& scores;
  std::vector<const Stage*> middle;
  const Stage& attended;
  std::optional<SoftmaxAttention> form;
};

/// Whether this variant of the kernel has so few queries that they would leave most lanes idle.
bool is_decoding(Kernel& k, const AttentionStages& stages);

void schedule_decode_attention(Kernel& k, const AttentionStages& stages);

/// With an online softmax, if it has that form and this variant has many keys.
bool try_flash_attention(Kernel& k, const AttentionStages& stages);

}  // namespace fusewright
