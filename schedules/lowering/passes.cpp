#include <fusewright/schedules/lowering/passes.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

class Closer : public IRGraphMutator {
 public:
  explicit Closer(const std::map<std::string, Expr>& values) : values_(values) {}

 private:
  using IRGraphMutator::visit;

  Expr visit(const Variable* variable) override {
    const auto found = values_.find(variable->name);
    return found == values_.end() ? variable : found->second;
  }

  const std::map<std::string, Expr>& values_;
};

class AccessFinder : public IRGraphVisitor {
 public:
  Accesses found;

 private:
  using IRGraphVisitor::visit;

  void visit(const Load* load) override {
    found.read.insert(load->name);
    IRGraphVisitor::visit(load);
  }

  void visit(const Store* store) override {
    found.written.insert(store->name);
    IRGraphVisitor::visit(store);
  }
};

class LoopFinder : public IRVisitor {
 public:
  explicit LoopFinder(ForType kind) : kind_(kind) {}
  bool found = false;

 private:
  using IRVisitor::visit;

  void visit(const For* loop) override {
    found |= loop->for_type == kind_;
    if (!found) loop->body.accept(this);
  }
  void visit(const Store* /*store*/) override {}

  ForType kind_;
};

class Flattener {
 public:
  Flattener(ForType kind, Lets lets, std::function<Expr(const Expr&)> limit)
      : kind_(kind), lets_(std::move(lets)), limit_(std::move(limit)) {}

  Flat peel(const Stmt& statement, const Expr& index, bool outermost) {
    if (const auto* let = statement.as<LetStmt>()) {
      lets_.bind(let->name, let->value);
      const Flat inner = peel(let->body, index, outermost);
      return {inner.count, LetStmt::make(let->name, let->value, inner.body)};
    }
    if (const auto* test = statement.as<IfThenElse>(); test && !test->else_case.defined()) {
      const Flat inner = peel(test->then_case, index, outermost);
      return {inner.count, IfThenElse::make(test->condition, inner.body)};
    }
    const auto* loop = statement.as<For>();
    if (loop == nullptr || loop->for_type != kind_) return {1, statement};
    const Expr extent = lets_.close(loop->extent);
    const Expr limit = limit_(extent);
    if (!limit.defined()) return {1, statement};

    const Flat inner = peel(loop->body, index, false);
    const Expr position = outermost ? index / inner.count : index / inner.count % limit;
    Stmt body = LetStmt::make(loop->name, loop->min + position, inner.body);
    if (!graph_equal(limit, extent)) body = IfThenElse::make(position < loop->extent, body);
    return {max(limit, 0) * inner.count, body};
  }

 private:
  ForType kind_;
  Lets lets_;
  std::function<Expr(const Expr&)> limit_;
};

}  // namespace

Expr Lets::close(const Expr& value) const { return Closer(values_).mutate(value); }

void Accesses::add(const Accesses& other) {
  read.insert(other.read.begin(), other.read.end());
  written.insert(other.written.begin(), other.written.end());
}

Accesses accesses_of(const Stmt& statement) {
  AccessFinder finder;
  statement.accept(&finder);
  return finder.found;
}

Accesses accesses_of(const Expr& value) { return accesses_of(Evaluate::make(value)); }

bool has_loop(const Stmt& statement, ForType kind) {
  LoopFinder finder(kind);
  statement.accept(&finder);
  return finder.found;
}

Expr int_variable(const std::string& name) { return Variable::make(Halide::Int(32), name); }

Flat flatten(const Stmt& loop, const Expr& index, Lets lets,
             const std::function<Expr(const Expr&)>& limit) {
  const Flat flat =
      Flattener(loop.as<For>()->for_type, std::move(lets), limit).peel(loop, index, true);
  return {simplify(common_subexpression_elimination(flat.count)), flat.body};
}

Expr narrow_index(const Expr& index) {
  if (const auto* ramp = index.as<Ramp>()) {
    return Ramp::make(narrow_index(ramp->base), narrow_index(ramp->stride), ramp->lanes);
  }
  if (const auto* same = index.as<Broadcast>()) {
    return Broadcast::make(narrow_index(same->value), same->lanes);
  }
  if (const auto* sum = index.as<Add>()) return narrow_index(sum->a) + narrow_index(sum->b);
  if (const auto* rest = index.as<Sub>()) return narrow_index(rest->a) - narrow_index(rest->b);
  if (const auto* scaled = index.as<Mul>())
    return narrow_index(scaled->a) * narrow_index(scaled->b);
  const auto* converted = index.as<Cast>();
  if (converted != nullptr && converted->value.type().is_int())
    return narrow_index(converted->value);
  return Halide::cast(Halide::Int(32, index.type().lanes()), index);
}

}  // namespace fusewright::gpu
