// Along which symbols a step can run in slices, with the same bits as on the whole.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Whether a tensor grows with the batch.
bool has_items(const TensorType& type, const std::string& batch);

/// Gives the buffer of a value.
using BufferOf = std::function<int(Value)>;

/// Those of a group's kernel, in each of these variants.
Plan::Batches batches_of(const Group& group, const std::vector<GeneratedKernel>& variants,
                         const BufferOf& buffer_of);

/// Those of a loop whose body has been planned, as that of a recurrent layer.
Plan::Batches batches_of(const Plan::Step& loop, const BufferOf& buffer_of);

}  // namespace fusewright
