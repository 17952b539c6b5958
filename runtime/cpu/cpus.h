// The CPUs that the process may use.
#pragma once

namespace fusewright::runtime {

/// How many are in the affinity mask of the main thread, or of any thread that has asked. So one
/// caller that is pinned does not narrow the others.
int count_process_cpus();

/// Lets this thread run on all of those.
void adopt_process_cpus();

/// The CPUs' worth of time that the process's cgroup and those above it allow, rounded up, or 0 if
/// none has a quota. The paths of /proc and /sys are taken to start with `root`.
int cpus_in_quota(const char* root = "");

}  // namespace fusewright::runtime
