#include <fusewright/generators/gpu/print_template.h>

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/type.h>
#include <fusewright/generators/gpu/values.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

class VariableFinder : public IRGraphVisitor {
 public:
  void add(const Functor& functor) {
    for (const Expr& value : functor.values) include(value);
    for (const Stmt& store : functor.stores) include(store);
  }

  std::map<std::string, const Variable*> found;

 private:
  using IRGraphVisitor::visit;
  void visit(const Variable* variable) override { found.emplace(variable->name, variable); }
};

std::string identifier(std::string name) {
  std::erase(name, '.');
  return name;
}

std::string lanes_type(const Halide::Type& type) {
  return fmt::format("FwLanes<{}, {}>", type_name(type), type.lanes());
}

Lanes lanes_in(const std::string& name, int count) {
  Lanes lanes;
  for (int i = 0; i < count; ++i) lanes.push_back(fmt::format("{}.lane[{}]", name, i));
  return lanes;
}

std::string declaration_of(const Template& instance, const Field& field) {
  if (field.size.defined()) return "i32 " + field.name;
  const Template::Buffer& buffer = instance.buffers.at(field.name);
  return fmt::format("{}{}* {}", buffer.written ? "" : "const ", type_name(buffer.type),
                     identifier(field.name));
}

class FunctorPrinter {
 public:
  FunctorPrinter(Code& code, const Template& instance, const Functor& functor)
      : code_(code), functor_(functor), values_(code) {
    for (const auto& [name, buffer] : instance.buffers) {
      values_.memory[name] = {identifier(name), Memory::global};
    }
    VariableFinder variables;
    variables.add(functor);
    for (const auto& [name, variable] : variables.found) {
      const std::string text = variable->type.is_handle() ? identifier(name) : name;
      values_.variables[name] =
          variable->type.is_vector() ? lanes_in(text, variable->type.lanes()) : Lanes{text};
    }
  }

  void print() {
    std::vector<std::string> parameters;
    std::string prefix;
    if (functor_.operand) parameters.push_back(fmt::format("FwTag<{}>", *functor_.operand));
    for (const auto& [name, type, form] : functor_.parameters) {
      if (form == Functor::Parameter::as_record) {
        prefix = "template <typename Held> ";
        parameters.push_back("const Held& " + name);
      } else if (form == Functor::Parameter::as_lanes) {
        parameters.push_back(fmt::format("const {}& {}", lanes_type(type), name));
        values_.variables[name] = lanes_in(name, type.lanes());
      } else {
        parameters.push_back(fmt::format("{} {}", type_name(type), name));
      }
    }
    code_.block(fmt::format("{}FW_METHOD auto {}({}) const", prefix, functor_.name,
                            fmt::join(parameters, ", ")),
                [&] { print_body(); });
  }

 private:
  void print_body() {
    const std::vector<Expr>& values = functor_.values;
    if (functor_.result == Functor::effect) {
      code_.line("if (!{}) return;", values_.print(values[0])[0]);
      for (const Stmt& store : functor_.stores) values_.store(*store.as<Store>());
      return;
    }
    std::vector<std::string> results;
    std::string fields;
    for (const Expr& value : values) {
      const Lanes lanes = values_.print(value);
      const bool is_vector = value.type().is_vector();
      fields +=
          fmt::format("{} v{}; ", is_vector ? lanes_type(value.type()) : type_name(value.type()),
                      results.size());
      results.push_back(is_vector ? fmt::format("{{{{{}}}}}", fmt::join(lanes, ", ")) : lanes[0]);
    }
    if (functor_.result == Functor::record) {
      code_.line("struct Held {{ {}}};", fields);
      code_.line("return Held{{{}}};", fmt::join(results, ", "));
    } else if (functor_.result == Functor::lanes) {
      code_.line("return {}{{{{{}}}}};",
                 lanes_type(values[0].type().with_lanes(static_cast<int>(values.size()))),
                 fmt::join(results, ", "));
    } else {
      code_.line("return {};", results[0]);
    }
  }

  Code& code_;
  const Functor& functor_;
  ValuePrinter values_;
};

}  // namespace

std::vector<Field> fields_of(const Template& instance) {
  std::vector<Field> fields;
  fields.reserve(instance.buffers.size());
  for (const auto& [name, buffer] : instance.buffers) fields.push_back({name});
  VariableFinder variables;
  for (const Functor& functor : instance.functors) variables.add(functor);
  for (const auto& [name, variable] : variables.found) {
    if (variable->param.defined()) fields.push_back({name, variable});
  }
  return fields;
}

std::string print_problem(const Template& instance, const std::string& name) {
  Code code;
  code.block("struct " + name, [&] {
    for (const std::string& declaration : instance.declarations) code.line("{}", declaration);
    for (const TensorMap& map : instance.tensor_maps)
      code.line("const FwTensorMap* map{};", map.operand);
    for (const Field& field : fields_of(instance))
      code.line("{};", declaration_of(instance, field));
    code.line("i32 step;");
    for (const TensorMap& map : instance.tensor_maps) {
      code.line("FW_METHOD auto map(FwTag<{0}>) const {{ return map{0}; }}", map.operand);
    }
    for (const Functor& functor : instance.functors)
      FunctorPrinter(code, instance, functor).print();
  });
  return '\n' + code.text().substr(0, code.text().size() - 1) + ";\n";
}

std::string entry_name(size_t which, const std::string& routine) {
  return fmt::format("{}_{}", routine.substr(routine.find('_') + 1), which);
}

int dynamic_shared_bytes(const Template::Launch& launch, const Gpu& gpu) {
  return gpu.vendor() == runtime::Vendor::cuda ? launch.shared_bytes : 0;
}

std::string print_template(const Template& instance, size_t which, const Gpu& gpu) {
  const std::string problem = fmt::format("Problem{}", which);
  std::vector<std::string> parameters;
  std::vector<std::string> arguments;
  parameters.reserve(instance.tensor_maps.size());
  for (const TensorMap& map : instance.tensor_maps) {
    parameters.push_back(fmt::format("FW_GRID_CONSTANT const FwTensorMap map{}", map.operand));
  }
  for (const Field& field : fields_of(instance)) {
    parameters.push_back(declaration_of(instance, field));
    arguments.push_back(identifier(field.name));
  }
  parameters.emplace_back("i32 step");
  arguments.emplace_back("step");

  Code code;
  std::set<std::string> printed;
  for (const Template::Launch& launch : instance.launches) {
    if (!printed.insert(launch.routine).second) continue;
    const std::string name = entry_name(which, launch.routine);
    std::vector<std::string> maps;
    maps.reserve(instance.tensor_maps.size());
    for (const TensorMap& map : instance.tensor_maps) {
      maps.push_back(
          fmt::format("FW_PARAMETER_ADDRESS({}, {}, map{})", name, maps.size(), map.operand));
    }
    code.line("");
    code.block(fmt::format("FW_KERNEL_FOR({}, {}) {}({})", launch.threads, launch.blocks_per_sm,
                           name, fmt::join(parameters, ", ")),
               [&] {
                 if (dynamic_shared_bytes(launch, gpu) > 0) {
                   code.line("FW_DYNAMIC_SHARED(shared);");
                 } else if (launch.shared_bytes > 0) {
                   code.line("FW_SHARED(u8, shared, {});", launch.shared_bytes);
                 }
                 code.line("{}({}{{{}}}, {});", launch.routine, problem,
                           fmt::join(joined(maps, arguments), ", "),
                           launch.shared_bytes > 0 ? "shared" : "nullptr");
               });
    code.line("FW_EXPORT({})", name);
  }
  return print_problem(instance, problem) + code.text();
}

}  // namespace fusewright::gpu
