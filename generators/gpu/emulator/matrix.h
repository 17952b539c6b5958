// The matrix instructions. The last thread of a warp to reach one computes it for all. A wgmma
// reads shared memory and writes its accumulators as late as it may: when its group is waited for.
#pragma once

namespace fusewright::emulator {

/// Faults if a wgmma of the block that has just ended was never waited for.
void end_wgmma();

}  // namespace fusewright::emulator
