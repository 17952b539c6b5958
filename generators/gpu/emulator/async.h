// Asynchronous copies and mbarriers. A copy fills its target with NaN when it starts, and lands as
// late as the PTX ISA allows: when some thread waits for it. So a missing wait reads junk, and a
// copy that starts too early destroys what another thread has yet to read.
#pragma once

#include <cstdint>

namespace fusewright::emulator {

/// Faults if a copy of the block that has just ended is still in flight.
void end_async_copies();

/// Faults if `cp.async` has written to shared memory at `address` since the last proxy fence.
void require_fenced(const void* address);

}  // namespace fusewright::emulator
