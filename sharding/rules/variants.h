#pragma once

#include <fusewright/sharding/rules/operator.h>

namespace fusewright::sharding {

/// Binds a registered op to its reference. That is compiled when it is first run, once for each set
/// of ranks and attributes: the extents of the operands, and those in attributes, stay symbolic
/// wherever the op allows it.
std::function<Binding(const Example&)> binder_for(const OpDef& op);

/// Whether an attribute holds extents, which may be symbolic.
bool holds_extents(const Attribute& kwarg);

/// The extents of the operands, then those in the attributes.
std::vector<Dim*> extents_in(Example& use, const std::vector<Attribute>& kwargs);

}  // namespace fusewright::sharding
