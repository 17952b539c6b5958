// These define plain Halide updates. Schedules read their structure back through `Update`, so a
// recurrence that an author writes by hand in the same form is just as fast.
#include <fusewright/dsl/recurrence.h>

#include <fmt/ostream.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>

namespace fusewright {
namespace {

void require_same_fields(const std::string& name, const Exprs& state, const Exprs& other,
                         const char* what) {
  require(!state.empty(), "stage {:?}: its state has no fields", name);
  require(other.size() == state.size(), "stage {:?}: its state has {} fields, but {} has {}", name,
          state.size(), what, other.size());
  for (size_t i = 0; i < state.size(); ++i) {
    require(other[i].type() == state[i].type(),
            "stage {:?}: field {} of its state is {}, but that of {} is {}", name, i,
            fmt::streamed(state[i].type()), what, fmt::streamed(other[i].type()));
  }
}

Halide::Tuple take_step(const std::string& name, const Recurrence& how, const Exprs& state,
                        const Index& i) {
  const Exprs next = how.step(state, i);
  require_same_fields(name, state, next, "a step's result");
  return Halide::Tuple(next);
}

std::vector<Tensor> as_tensors(const std::string& name, const Shape& shape, const TupleBody& body) {
  const Exprs fields = body(axis_vars(static_cast<int>(shape.size())));
  std::vector<Tensor> tensors;
  for (const Expr& field : fields) {
    tensors.push_back(compute(fmt::format("{}.{}", name, tensors.size()), shape,
                              [&](const Index&) { return field; }));
  }
  return tensors;
}

std::vector<Tensor> as_tensors(const std::string& name, const Shape& shape,
                               const Halide::Func& func) {
  return as_tensors(name, shape, [&](const Index& i) { return fields_of(func, i); });
}

/// The same reducer, as expressions of placeholders.
Reducer detached(const Reducer& reducer) {
  Index variables;
  for (const char* side : {"a", "b"}) {
    for (const Expr& field : reducer.identity) {
      variables.push_back(
          ir::placeholder(field.type(), fmt::format("{}{}", side, variables.size())));
    }
  }
  const auto middle = variables.begin() + std::ssize(reducer.identity);
  const Exprs combined = reducer.combine({variables.begin(), middle}, {middle, variables.end()});
  const auto combine = [=](const Exprs& a, const Exprs& b) {
    Exprs fields;
    for (const Expr& field : combined)
      fields.push_back(ir::substitute(field, variables, joined(a, b)));
    return fields;
  };
  return {reducer.identity, combine, reducer.law};
}

std::vector<Tensor> combine_terms(const std::string& name, const Reducer& reducer,
                                  const Shape& shape, int axis, const TupleBody& term,
                                  bool is_scan) {
  const std::vector<Tensor> terms = as_tensors(name + "_term", shape, term);
  const Recurrence how{normalize_axis(axis, static_cast<int>(shape.size())),
                       [&](const Index&) { return reducer.identity; },
                       [&](const Exprs& state, const Index& i) {
                         require_same_fields(name, state, fields_of(terms, i), "a term");
                         return reducer.combine(state, fields_of(terms, i));
                       }};
  std::vector<Tensor> results = (is_scan ? recurrence : fold)(name, shape, how);
  if (reducer.law != Reducer::none) {
    Trace& trace = Trace::current();
    const size_t state = trace.find_stage(ir::callees(results[0].func())[0].name())->position;
    trace.stages[state].associative = {detached(reducer), terms, results, how.axis, is_scan};
  }
  return results;
}

}  // namespace

Exprs fields_of(const Halide::Func& func, const Index& at) {
  const Halide::FuncRef read = func(halide_order(at));
  return func.outputs() == 1 ? Exprs{read} : Halide::Tuple(read).as_vector();
}

Exprs fields_of(const std::vector<Tensor>& tensors, const Index& at) {
  Exprs fields;
  for (const Tensor& tensor : tensors) fields.push_back(tensor(at));
  return fields;
}

std::vector<Tensor> recurrence(const std::string& name, const Shape& shape, const Recurrence& how) {
  const int axis = normalize_axis(how.axis, static_cast<int>(shape.size()));
  const Index i = axis_vars(static_cast<int>(shape.size()));
  // The pure value is right for the first step, and the update makes the others.
  const Halide::Tuple first = take_step(name, how, how.initial(with(i, axis, 0)), i);
  const Halide::Func states = stage(name);
  states(halide_order(i)) = first;
  const Expr done = domain({max(shape[axis] - 1, 0)}).x;
  const Expr t = how.reverse ? Expr(shape[axis] - 2) - done : done + 1;
  const Exprs last = fields_of(states, with(i, axis, how.reverse ? t + 1 : t - 1));
  states(halide_order(with(i, axis, t))) = take_step(name, how, last, with(i, axis, t));
  return as_tensors(name, shape, states);
}

std::vector<Tensor> fold(const std::string& name, const Shape& shape, const Recurrence& how) {
  const int axis = normalize_axis(how.axis, static_cast<int>(shape.size()));
  const Index rest = axis_vars(static_cast<int>(shape.size()) - 1);
  const auto at = [&](const Expr& t) {
    Index i = rest;
    i.insert(i.begin() + axis, t);
    return i;
  };
  const Exprs initial = how.initial(at(0));
  require_same_fields(name, initial, initial, "");
  const Halide::Func state = stage(name);
  state(halide_order(rest)) = Halide::Tuple(initial);
  const Expr done = domain({shape[axis]}).x;
  Halide::Tuple next = take_step(name, how, fields_of(state, rest),
                                 at(how.reverse ? Expr(shape[axis] - 1) - done : done));
  next[0] = ir::depending_on(done, next[0]);
  state(halide_order(rest)) = next;
  return as_tensors(name, without(shape, {axis}), state);
}

std::vector<Tensor> reduce(const std::string& name, const Reducer& reducer, const Shape& shape,
                           int axis, const TupleBody& term) {
  return combine_terms(name, reducer, shape, axis, term, false);
}

std::vector<Tensor> scan(const std::string& name, const Reducer& reducer, const Shape& shape,
                         int axis, const TupleBody& term) {
  return combine_terms(name, reducer, shape, axis, term, true);
}

}  // namespace fusewright
