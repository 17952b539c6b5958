// How groups are known to tuning records.
#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>
#include <fusewright/fusion/group.h>
#include <fusewright/generators/kernel/records.h>

namespace fusewright {

/// `dims` must give every symbol of the group.
WorkloadKey workload_key_of(const Group& group, const Processor& processor,
                            const Dim::Bindings& dims);

/// Its ops and the types of its inputs, as in "batch_matmul, add of f32[8, 13], f32[13, 512]".
std::string describe_workload(const Group& group, const Dim::Bindings& dims);

/// A winning record, and the sizes that it is used for.
struct Tuned {
  Record record;
  Dim nonnegative;
  Dim::Bindings sizes;  ///< The record's, of the symbols that are whole extents.
};

/// The winners that apply to a group, in an order that does not depend on that of `records`. Knobs
/// serve from 2/3 to 3/2 of each size that they were tuned for, but no further than halfway to
/// another such size. An autoscheduler's schedule serves that very size.
///
/// `knobs` are those of the group's schedule, and `warn` is told of winners that do not suit them.
std::vector<Tuned> tuned_for(const Group& group, const Processor& processor, const Knobs& knobs,
                             const std::vector<Record>& records, const Warn& warn);

/// The knobs for a kernel that has one variant for all sizes: the winner that saved the most time,
/// of those that are not known to fail or to be slower at any size.
Config tuned_for_all_sizes(const Group& group, const Processor& processor, const Knobs& knobs,
                           const std::vector<Record>& records, const Warn& warn);

/// Tells `warn` of each winner that is of none of the `groups`, but has the ops and the types of
/// one. That kernel was most likely made another way when it was tuned.
void report_changed_kernels(const std::vector<const Group*>& groups, const Processor& processor,
                            const std::vector<Record>& records, const Warn& warn);

}  // namespace fusewright
