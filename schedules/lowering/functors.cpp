#include <fusewright/schedules/lowering/functors.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/loads.h>
#include <fusewright/dsl/math.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using fusewright::Dim;

/// Its arguments are a vector, or else scalars, and last the lane to take.
constexpr const char* lane_call = "fw_lane";

Expr lane_of(std::vector<Expr> values) {
  const Halide::Type type = values[0].type().element_of();
  values.push_back(IndexAlgebra::lane());
  return Call::make(type, lane_call, values, Call::PureExtern);
}

/// What does not depend on the lane stays the same node, so it is printed once for all lanes.
class OneLane : public IRGraphMutator {
 public:
  explicit OneLane(int lane) : lane_(lane) {}

 private:
  using IRGraphMutator::visit;

  Expr visit(const Variable* variable) override {
    return variable->name == "lane" ? Expr(lane_) : variable;
  }

  Expr visit(const Call* call) override {
    if (call->name != lane_call) return IRGraphMutator::visit(call);
    const Expr& first = call->args[0];
    return first.type().is_vector() ? Shuffle::make_extract_element(first, lane_)
                                    : call->args[lane_];
  }

  int lane_;
};

class Hoister : public IRGraphMutator {
 public:
  explicit Hoister(std::string varying) : varying_(std::move(varying)) {}

  using IRGraphMutator::mutate;

  Expr mutate(const Expr& value) override {
    const auto known = std::ranges::find_if(held, [&](const Expr& e) { return e.same_as(value); });
    const size_t position = known - held.begin();
    // Floats are held as they were loaded, which takes the fewest registers.
    const bool is_leaf =
        value.as<Load>() != nullptr ||
        (value.type().is_scalar() && !value.type().is_float() && !value.as<Shuffle>());
    if (known == held.end()) {
      if (!is_leaf || expr_uses_var(value, varying_) || !reads_memory(value)) {
        return IRGraphMutator::mutate(value);
      }
      held.push_back(value);
    }
    return Variable::make(value.type(), held_field(position));
  }

  std::vector<Expr> held;

 private:
  using IRGraphMutator::visit;

  // A load under a condition must stay there.
  Expr visit(const Call* call) override {
    return call->is_intrinsic(Call::if_then_else) ? call : IRGraphMutator::visit(call);
  }

  std::string varying_;
};

}  // namespace

class FunctorLowering::Reads : public IRGraphMutator {
 public:
  Reads(FunctorLowering& owner, bool makes_vectors)
      : owner_(owner), makes_vectors_(makes_vectors) {}

  /// Lowers the operands of an index that the algebra cannot see into.
  IndexAlgebra::LowerOpaque opaque() {
    return [this](const Expr& index) { return IRGraphMutator::mutate(index); };
  }

 private:
  using IRGraphMutator::visit;

  Expr normalized(const Expr& index) {
    IndexAlgebra& algebra = owner_.algebra_;
    return algebra.expression(algebra.normalize(index, opaque()), DType::i32, owner_.varying_);
  }

  // A condition on coordinates shares its divisions with the addresses.
  template <typename Node>
  Expr visit_division(const Node* node) {
    const bool is_index = node->type == Halide::Int(32) && ir::reads_in(node).empty() &&
                          !expr_uses_var(node, "values");
    return is_index ? normalized(node) : IRGraphMutator::visit(node);
  }
  Expr visit(const Div* quotient) override { return visit_division(quotient); }
  Expr visit(const Mod* rest) override { return visit_division(rest); }

  Expr visit(const Variable* variable) override {
    return owner_.algebra_.atom_of(variable) ? normalized(variable) : variable;
  }

  Expr visit(const Call* call) override {
    if (call->is_intrinsic({Call::promise_clamped, Call::unsafe_promise_clamped})) {
      return mutate(call->args[0]);
    }
    if (call->is_intrinsic(Call::return_second)) return mutate(call->args[1]);
    if (call->name == lane_call) return call;
    if (call->is_intrinsic(Call::if_then_else) && makes_vectors_) {
      return Reads(owner_, false).mutate(Expr(call));
    }
    if (call->call_type != Call::Image) return IRGraphMutator::visit(call);

    owner_.instance_.buffers.try_emplace(call->name, call->type);
    const Shape& shape = owner_.trace_.arguments.at(call->name).shape();
    Affine offset = owner_.offset_of(shape, halide_order(call->args), opaque());
    if (!makes_vectors_ || !owner_.algebra_.is_vector(offset)) {
      return Load::make(call->type, call->name, owner_.expression(offset), {}, {}, const_true(),
                        {});
    }
    const int lanes = owner_.lanes_;
    offset.terms.erase(IndexAlgebra::lane_atom);
    return lane_of({Load::make(call->type.with_lanes(lanes), call->name,
                               Ramp::make(owner_.expression(offset), Expr(int64_t{1}), lanes), {},
                               {}, const_true(lanes), {lanes, 0})});
  }

  FunctorLowering& owner_;
  bool makes_vectors_;
};

Expr parameter(const std::string& name) { return ir::placeholder(DType::i32, name); }

Expr pointer_to(const std::string& buffer) { return Variable::make(Halide::Handle(), buffer); }

Functor::Parameter held_parameter() {
  return {.name = "held", .form = Functor::Parameter::as_record};
}

Functor::Parameter lanes_parameter(const std::string& name, DType dtype, int count) {
  return {name, halide_type(dtype).with_lanes(count), Functor::Parameter::as_lanes};
}

std::vector<Expr> lanes_of(const std::string& name, DType dtype, int count) {
  const Expr all = Variable::make(halide_type(dtype).with_lanes(count), name);
  if (count == 1) return {all};
  std::vector<Expr> lanes;
  lanes.reserve(count);
  for (int i = 0; i < count; ++i) lanes.push_back(Shuffle::make_extract_element(all, i));
  return lanes;
}

FunctorLowering::FunctorLowering(Trace& trace, Divisibility& divisibility, Template& instance,
                                 const Shape& extents, int lanes, std::string varying)
    : trace_(trace),
      divisibility_(divisibility),
      instance_(instance),
      algebra_(trace, divisibility, extents, lanes),
      lanes_(lanes),
      varying_(std::move(varying)),
      reads_(std::make_shared<Reads>(*this, true)) {}

Expr FunctorLowering::coordinate(const std::string& name, const Dim& extent, bool clamps,
                                 bool is_vector) {
  const auto within = [&](const Expr& index, int lanes) {
    return clamps ? Halide::min(index, extent - lanes) : index;
  };
  if (!is_vector || lanes_ == 1) return algebra_.coordinate(within(parameter(name), 1));
  if (divisibility_.holds({{trace_.resolved(extent), lanes_}})) {
    return algebra_.coordinate(within(parameter(name), lanes_), lanes_) + IndexAlgebra::lane();
  }
  return algebra_.coordinate(Halide::min(parameter(name) + IndexAlgebra::lane(), extent - 1));
}

Expr FunctorLowering::by_lane(const std::vector<Expr>& values) { return lane_of(values); }

std::vector<Expr> FunctorLowering::lower(const Expr& value) {
  const Expr lowered = reads_->mutate(value);
  std::vector<Expr> lanes;
  lanes.reserve(lanes_);
  for (int lane = 0; lane < lanes_; ++lane) lanes.push_back(OneLane(lane).mutate(lowered));
  return lanes;
}

Affine FunctorLowering::offset_of(const Shape& shape, const Index& at,
                                  const IndexAlgebra::LowerOpaque& lower) {
  Affine offset;
  for (size_t axis = 0; axis < at.size(); ++axis) {
    offset = offset * trace_.resolved(shape[axis]) + algebra_.normalize(at[axis], lower);
  }
  return offset;
}

std::optional<FunctorLowering::Source> FunctorLowering::source_of(const Expr& value) {
  Expr read = value;
  Expr inside = const_true();
  while (const auto* choice = read.as<Select>()) {
    const std::optional<double> fill = as_const_float(choice->false_value);
    if (!fill || *fill != 0 || std::signbit(*fill)) return std::nullopt;
    inside = inside && choice->condition;
    read = choice->true_value;
  }
  const auto* call = read.as<Call>();
  if (call == nullptr || call->call_type != Call::Image) return std::nullopt;
  const Expr valid = reads_->mutate(inside);
  if (expr_uses_var(valid, "lane")) return std::nullopt;

  // Nothing is read unless it is valid, so the clamps that keep a padded read in bounds can go.
  algebra_.assume(inside, reads_->opaque());
  Affine offset = offset_of(trace_.arguments.at(call->name).shape(), halide_order(call->args),
                            reads_->opaque());
  if (!algebra_.is_vector(offset)) return std::nullopt;
  offset.terms.erase(IndexAlgebra::lane_atom);
  instance_.buffers.try_emplace(call->name, call->type);
  return Source{call->name, offset, valid};
}

std::optional<Dim> FunctorLowering::row_stride(Source& source, const std::string& column,
                                               const std::string& row) {
  const auto take = [&](const std::string& name) {
    const int atom = algebra_.atom_of(algebra_.coordinate(parameter(name))).value();
    const Dim coefficient = source.offset.terms[atom];
    source.offset.terms.erase(atom);
    return coefficient;
  };
  const bool is_contiguous = take(column) == 1;
  const Dim stride = take(row);
  const bool is_matrix = is_const_one(source.valid) && is_contiguous && stride != 0 &&
                         stride.is_nonnegative() && !algebra_.mentions(source.offset, column) &&
                         !algebra_.mentions(source.offset, row);
  return is_matrix ? std::optional(stride) : std::nullopt;
}

std::vector<Stmt> FunctorLowering::store(const std::string& buffer, const Shape& shape,
                                         const Index& at, const Expr& value) {
  instance_.buffers[buffer] = {value.type(), true};
  const std::vector<Expr> values = lower(value);
  Affine offset = offset_of(shape, at, reads_->opaque());
  if (algebra_.is_vector(offset)) {
    offset.terms.erase(IndexAlgebra::lane_atom);
    return {Store::make(buffer, Shuffle::make_concat(values),
                        Ramp::make(expression(offset), Expr(int64_t{1}), lanes_), {},
                        const_true(lanes_), {lanes_, 0})};
  }
  const Expr place = expression(offset);
  std::vector<Stmt> stores;
  stores.reserve(lanes_);
  for (int lane = 0; lane < lanes_; ++lane) {
    stores.push_back(
        Store::make(buffer, values[lane], OneLane(lane).mutate(place), {}, const_true(), {}));
  }
  return stores;
}

std::vector<Expr> hoist_loads(const std::vector<Functor*>& functors, const std::string& varying) {
  Hoister hoister(varying);
  for (Functor* functor : functors) {
    for (Expr& value : functor->values) value = hoister.mutate(value);
    for (Stmt& store : functor->stores) store = hoister.mutate(store);
  }
  return hoister.held;
}

}  // namespace fusewright::gpu
