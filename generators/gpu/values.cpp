#include <fusewright/generators/gpu/values.h>

#include <bit>
#include <span>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/gpu/operations.h>

namespace fusewright::gpu {

using namespace Halide::Internal;

std::string type_name(const Halide::Type& type) {
  if (type.is_bool()) return "bool";
  const char kind = type.is_int() ? 'i' : type.is_float() && type.bits() > 16 ? 'f' : 'u';
  return fmt::format("{}{}", kind, type.bits());
}

Lanes ValuePrinter::print(const Expr& value) {
  Lanes lanes(value.type().lanes());
  for (int i = 0; i < std::ssize(lanes); ++i) lanes[i] = lane(value, i);
  return lanes;
}

std::string ValuePrinter::lane(const Expr& value, int i) {
  if (value.type().is_scalar()) i = 0;
  for (const auto& scope : known_) {
    const auto found = scope.find(value);
    if (found != scope.end() && !found->second[i].empty()) return found->second[i];
  }
  std::string name = compute(value, i);
  remember(value, i, name);
  return name;
}

void ValuePrinter::remember(const Expr& value, int i, const std::string& name) {
  known_.back().try_emplace(value, value.type().lanes()).first->second[i] = name;
}

std::string ValuePrinter::define(const Halide::Type& type, const std::string& text) {
  std::string name = code_.fresh();
  code_.line("const {} {} = {};", type_name(type), name, text);
  return name;
}

void ValuePrinter::nested(const std::string& head, const std::function<void()>& body) {
  known_.emplace_back();
  code_.block(head, body);
  known_.pop_back();
}

std::string ValuePrinter::compute(const Expr& value, int i) {
  if (const auto* variable = value.as<Variable>()) return variables.at(variable->name)[i];
  if (const auto* element = value.as<Load>()) return load(*element, i);
  if (const auto* copies = value.as<Broadcast>()) {
    return lane(copies->value, i % copies->value.type().lanes());
  }
  if (const auto* ramp = value.as<Ramp>()) {
    const int inner = ramp->base.type().lanes();
    std::string base = lane(ramp->base, i % inner);
    if (i < inner) return base;
    return define(value.type(),
                  fmt::format("{} + {} * {}", base, lane(ramp->stride, i % inner), i / inner));
  }
  if (const auto* shuffle = value.as<Shuffle>()) {
    int source = shuffle->indices[i];
    auto vector = shuffle->vectors.begin();
    for (; source >= vector->type().lanes(); ++vector) source -= vector->type().lanes();
    return lane(*vector, source);
  }
  if (const auto* call = value.as<Call>(); call && call->is_intrinsic(Call::if_then_else)) {
    return branch(*call, i);
  }
  if (std::string text = literal_text(value); !text.empty()) return text;

  const auto [entry, is_new] = simpler_.try_emplace(value);
  if (is_new) entry->second = in_simpler_terms(value);
  if (const Expr simpler = entry->second; simpler.defined()) return lane(simpler, i);
  return define(value.type(),
                operation_text(value, [&](const Expr& operand) { return lane(operand, i); }));
}

std::string ValuePrinter::branch(const Call& call, int i) {
  const auto* same = call.args[0].as<Broadcast>();
  const bool uniform = call.args[0].type().is_scalar() || (same && same->value.type().is_scalar());
  const bool together = uniform && !lane_by_lane_;
  std::map<int, std::string> results;
  for (int each = 0; each < call.type.lanes(); ++each) {
    if (!together && each != i) continue;
    results[each] = code_.fresh();
    code_.line("{} {} = 0;", type_name(call.type), results[each]);
  }
  const std::string condition = lane(call.args[0], i);
  for (size_t side = 1; side < call.args.size(); ++side) {
    const ScopedValue<bool> alone(lane_by_lane_, !together);
    nested(side == 1 ? fmt::format("if ({})", condition) : "else", [&] {
      for (const auto& [each, name] : results) {
        code_.line("{} = {};", name, lane(call.args[side], each));
      }
    });
  }
  for (const auto& [each, name] : results) remember(&call, each, name);
  return results[i];
}

ValuePrinter::Wide ValuePrinter::wide(const std::string& name, const Expr& index,
                                      const Halide::Type& type,
                                      const ModulusRemainder& alignment) const {
  const Memory::Place place = memory.at(name).place;
  const auto* ramp = index.as<Ramp>();
  if (ramp == nullptr || !is_const_one(ramp->stride) || ramp->base.type().is_vector() ||
      place == Memory::local || lane_by_lane_) {
    return {};
  }
  const int lanes = std::min(1 << std::countr_zero<unsigned>(type.lanes()), 16 / type.bytes());
  if (lanes * type.bytes() < 4) return {};
  return {lanes, memory.at(name).is_aligned && alignment.modulus % lanes == 0 &&
                     alignment.remainder % lanes == 0};
}

void ValuePrinter::under(const Expr& predicate, int first, int count,
                         const std::function<void()>& whole,
                         const std::function<void(int)>& single) {
  if (is_const_one(predicate)) return count > 1 ? whole() : single(first);
  Lanes on;
  for (int i = first; i < first + count; ++i) on.push_back(lane(predicate, i));
  const auto each = [&] {
    for (int i = 0; i < count; ++i)
      nested(fmt::format("if ({})", on[i]), [&] { single(first + i); });
  };
  if (count == 1) return each();
  nested(fmt::format("if ({})", fmt::join(on, " && ")), whole);
  nested("else", each);
}

std::string ValuePrinter::load(const Load& load, int i) {
  const std::string& array = memory.at(load.name).name;
  const Wide run = wide(load.name, load.index, load.type, load.alignment);
  if (run.lanes == 1 && is_const_one(load.predicate)) {
    return define(load.type, fmt::format("{}[{}]", array, lane(load.index, i)));
  }
  const int first = i / run.lanes * run.lanes;
  const std::string start = lane(load.index, first);
  const std::string lanes = code_.fresh();
  code_.line("FwLanes<{}, {}> {}{{}};", type_name(load.type), run.lanes, lanes);
  under(
      load.predicate, first, run.lanes,
      [&] {
        code_.line("{} = fw_load<{}, {}>({} + {});", lanes, run.lanes, run.aligned, array, start);
      },
      [&](int each) {
        code_.line("{0}.lane[{3}] = {1}[{2} + {3}];", lanes, array, start, each - first);
      });
  const auto name = [&](int each) { return fmt::format("{}.lane[{}]", lanes, each - first); };
  for (int each = first; each < first + run.lanes; ++each) remember(&load, each, name(each));
  return name(i);
}

void ValuePrinter::store(const Store& store) {
  const Halide::Type type = store.value.type();
  const std::string& array = memory.at(store.name).name;
  const Wide run = wide(store.name, store.index, type, store.alignment);
  // All is read before anything is written.
  const Lanes values = print(store.value);
  Lanes places(type.lanes());
  for (int i = 0; i < type.lanes(); i += run.lanes) places[i] = lane(store.index, i);
  if (!is_const_one(store.predicate)) print(store.predicate);

  for (int first = 0; first < type.lanes(); first += run.lanes) {
    const auto whole = [&] {
      code_.line("fw_store<{}, {}>({} + {}, {{{{{}}}}});", run.lanes, run.aligned, array,
                 places[first], fmt::join(std::span(values).subspan(first, run.lanes), ", "));
    };
    under(store.predicate, first, run.lanes, whole, [&](int i) {
      code_.line("{}[{}{}] = {};", array, places[first],
                 i == first ? "" : fmt::format(" + {}", i - first), values[i]);
    });
  }
}

}  // namespace fusewright::gpu
