#include <fusewright/dsl/stages/laws.h>

#include <array>
#include <cmath>

#include <fusewright/dsl/halide/harden.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/jit.h>
#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

constexpr int samples = 512;

/// The tuples of one sample. `serial` is ((identity a) b) c, and those after it should equal it.
enum Row : uint8_t { a, b, c, serial, regrouped, with_identities, reordered, row_count };

/// A few values of either sign, so that there are ties. In a quarter of the samples, some are -inf.
Expr made_up(const Halide::Type& type, const Expr& sample, int stream) {
  Expr hash = cast(DType::u32, sample * 4099 + stream);
  for (int round = 0; round < 2; ++round) hash = (hash ^ hash >> 15) * Expr(0x9e3779b1U);
  const Expr level = cast(DType::i32, hash >> 28);
  if (!type.is_float()) return Halide::cast(type, type.is_bool() ? level % 2 : level / 2);
  const Expr value = cast(DType::f32, level - 6) * 0.5F;
  return Halide::cast(type, Halide::select(sample % 4 == 3 && level < 6,
                                           identity_of(Combiner::max, DType::f32), value));
}

Exprs sample_term(const Associative& form, const Expr& sample, int position) {
  std::vector<ir::Read> seen;
  const auto resolve = [&](const ir::Read& read) {
    const Trace& trace = Trace::current();
    const Stage* stage = trace.find_stage(read.source);
    if (stage == nullptr || (stage->owner != nullptr && !stage->func.has_update_definition()))
      return Expr();
    auto known = std::ranges::find_if(seen, [&](const ir::Read& other) {
      return other.source == read.source && other.field == read.field &&
             ir::same_index(other.index, read.index);
    });
    if (known == seen.end()) known = seen.insert(known, read);
    return made_up(stage->func.types()[read.field], sample,
                   3 * static_cast<int>(known - seen.begin()) + position);
  };
  Exprs fields = fields_of(form.terms, with(Index(form.terms[0].rank(), 0), form.axis, position));
  for (Expr& field : fields) field = ir::expand(field, resolve);
  return fields;
}

/// As [sample, row, field].
Array evaluate_samples(const Associative& form) {
  Trace& trace = Trace::current();
  const size_t first = trace.stages.size();
  const Exprs& identity = form.reducer.identity;
  // Each step is a stage, so that the expressions stay small.
  const auto as_stages = [&](const Exprs& fields) {
    Exprs reads;
    for (const Expr& field : fields) {
      const Tensor tensor = compute("sample", {samples}, [&](const Index&) { return field; });
      tensor.func().compute_root();
      reads.push_back(tensor(axis_vars(1)));
    }
    return reads;
  };
  const auto then = [&](const Exprs& x, const Exprs& y) {
    return as_stages(form.reducer.combine(x, y));
  };
  std::array<Exprs, row_count> rows;
  for (const Row row : {a, b, c}) rows[row] = as_stages(sample_term(form, axis_var(0), row));
  const Exprs start = then(identity, rows[a]);
  const Exprs nothing = then(identity, identity);
  rows[serial] = then(then(start, rows[b]), rows[c]);
  rows[regrouped] = then(start, then(then(identity, rows[b]), rows[c]));
  rows[with_identities] = then(then(nothing, rows[serial]), nothing);
  rows[reordered] = then(then(then(identity, rows[c]), rows[a]), rows[b]);

  const Tensor all =
      compute("samples", {samples, int{row_count}, identity.size()}, [&](const Index& i) {
        Expr value = literal(DType::f64, 0);
        for (int row = 0; row < row_count; ++row) {
          for (int field = 0; field < std::ssize(identity); ++field) {
            value = Halide::select(i[1] == row && i[2] == field, cast(DType::f64, rows[row][field]),
                                   value);
          }
        }
        return value;
      });
  harden(trace, first, {all});
  legalize(all.func(), Isa::baseline);
  Array values(all.type());
  Halide::Buffer<> buffer(buffer_over(values));
  const std::scoped_lock lock(jit_mutex());
  all.func().realize(buffer, reference_target());
  return values;
}

void check(const std::string& name, const Associative& form) {
  const std::vector<double> values = evaluate_samples(form).numbers();
  const Exprs& identity = form.reducer.identity;
  for (int sample = 0; sample < samples; ++sample) {
    const auto tuple = [&](int row) {
      return std::span(values).subspan((sample * row_count + row) * identity.size(),
                                       identity.size());
    };
    const auto text = [&](int row) { return fmt::format("({:.6g})", fmt::join(tuple(row), ", ")); };
    if (!std::ranges::all_of(tuple(serial), [](double x) { return std::isfinite(x); })) continue;
    const auto require_same = [&](Row row, const char* claim, const char* how) {
      for (size_t field = 0; field < identity.size(); ++field) {
        const Halide::Type type = identity[field].type();
        const double tolerance = !type.is_float() ? 0 : type.bits() > 16 ? 1e-3 : 1e-1;
        const double expected = tuple(serial)[field];
        require(std::abs(tuple(row)[field] - expected) <= tolerance * (std::abs(expected) + 1),
                "the reducer of stage {:?} {}: the terms {}, {} and {} give {} in order, but {} {}",
                name, claim, text(a), text(b), text(c), text(serial), text(row), how);
      }
    };
    require_same(regrouped, "is not associative", "if the last two are combined first");
    require_same(with_identities, "does not have that identity", "between two pairs of identities");
    if (form.reducer.law == Reducer::commutative)
      require_same(reordered, "is not commutative", "if the last comes first");
  }
}

}  // namespace

void check_reducers(const Node& node) try {
  Trace trace;
  std::set<std::string> symbols = node.symbols();
  for (const Value& operand : node.operands) symbols.merge(operand.node().symbols());
  for (const std::string& symbol : symbols) trace.bind(symbol, typical_extent);
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const Value& operand : node.operands) operands.push_back(trace.argument(operand.type()));
  for (const Stage* stage : trace.stages_under(0, trace.run(node, operands))) {
    if (stage->associative) check(stage->name, *stage->associative);
  }
} catch (const Error& error) {
  fail("{}: {}", node.describe(), error.what());
}

}  // namespace fusewright
