#include <fusewright/generators/c_api.h>

#include <algorithm>
#include <cctype>
#include <regex>
#include <set>

#include <fusewright/runtime/program.h>

namespace fusewright {
namespace {

constexpr const char* header_template =
    R"(/* The model "{name}", compiled by Fusewright. Link lib{name}.a with -lpthread -lm{more_libraries}.
 *
{gpu_note} * Buffers are the caller's: dense, row-major, aligned to their element, and no output may overlap
 * another buffer. Functions return {NAME}_OK or the cause of their failure, and never abort. */
#ifndef {NAME}_FUSEWRIGHT_H
#define {NAME}_FUSEWRIGHT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

enum {{
  {NAME}_OK = 0,
  {NAME}_BAD_ARGUMENT = 1, /* a null pointer */
  {NAME}_BAD_DIMS = 2,     /* sizes that the model does not accept */
  {NAME}_BAD_DATA = 3,     /* an id out of range, or a mask that breaks its pattern */
  {NAME}_BAD_WEIGHTS = 4,
  {NAME}_OUT_OF_MEMORY = 5,
  {NAME}_UNSUPPORTED_CPU = 6,
  {NAME}_NO_GPU = 7,    /* no driver, or no device */
  {NAME}_WRONG_GPU = 8, /* not the architecture that the model was compiled for */
  {NAME}_GPU_ERROR = 9
}};

/* The weights. Any number of threads may share one. */
typedef struct {name}_model {name}_model;
/* Scratch memory, for one thread at a time. It must not outlive its model. */
typedef struct {name}_context {name}_context;

{dims_struct}typedef struct {{
  size_t bytes;
  int64_t rank;
  int64_t shape[{max_rank}];
}} {name}_size;

{view_struct}typedef struct {{
{size_fields}}} {name}_sizes;

/* {weights_note} */
int {name}_open(const char* weights_path, {name}_model** model);
void {name}_close({name}_model* model);

int {name}_create_context(const {name}_model* model, {stream_parameter}{name}_context** context);
void {name}_destroy_context({name}_context* context);

/* The shape and the size of every buffer that the caller gives. */
int {name}_get_sizes({dims_parameter}{name}_sizes* sizes);

/* A call allocates nothing if the context has seen sizes as large. After a failure the outputs are
 * unspecified, and the context is still usable. A buffer of no bytes may be null. */
int {name}_run({parameters});

/* What went wrong in the last call that failed on this thread. */
const char* {name}_error(void);

/* The threads that a call may use, for all Fusewright models in the process. With 0, the default,
 * that is FUSEWRIGHT_NUM_THREADS or else the CPUs that the process has. */
void {name}_set_threads(int count);

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr const char* gpu_note =
    R"( * It runs on {}. Opening it loads the driver and puts the weights on the device, in the
 * context that is current. Every buffer is a device pointer. A run queues its kernels on the stream
 * that its context was given, a CUstream or a hipStream_t or NULL, and may return before they end.
 * It waits for them only to read a check of ids, a condition, or an extent that depends on data.
 * The stream must outlive the context.
 *
)";

constexpr const char* view_template =
    R"(/* An output whose shape depends on the data. {0}_run fills this in. The elements belong to the
 * context, and stay until its next call. */
typedef struct {{
  const void* data;
  {0}_size size;
}} {0}_view;

)";

constexpr const char* source_template = R"(#include "{name}.h"
#include "model-abi.h"

{kernel_declarations}
static int (*const kernels[])(void**) = {{{kernel_table}0}};
static const uint64_t image[] = {{{image}}};

int {name}_open(const char* weights_path, {name}_model** model) {{
  return fusewright_v1_{gpu}open(image, kernels, weights_path, (void**)model);
}}
void {name}_close({name}_model* model) {{ fusewright_v1_{gpu}close(model); }}
int {name}_create_context(const {name}_model* model, {stream_parameter}{name}_context** context) {{
  return fusewright_v1_{gpu}create_context(model, {stream}(void**)context);
}}
void {name}_destroy_context({name}_context* context) {{ fusewright_v1_{gpu}destroy_context(context); }}
int {name}_get_sizes({dims_parameter}{name}_sizes* sizes) {{
  return fusewright_v1_sizes(image, (const int64_t*){dims}, sizes);
}}
int {name}_run({parameters}) {{
  const void* const inputs[] = {{{inputs}0}};
  void* const outputs[] = {{{outputs}0}};
  return fusewright_v1_run(context, (const int64_t*){dims}, inputs, outputs);
}}
const char* {name}_error(void) {{ return fusewright_v1_error(); }}
void {name}_set_threads(int count) {{ fusewright_v1_set_threads(count); }}
)";

/// The keywords of C and C++, lower-case macros of common headers, and our own variables.
bool is_reserved(const std::string& word) {
  static const std::regex reserved(
      "alignas|alignof|and|and_eq|asm|auto|bitand|bitor|bool|break|case|catch|char|class|co_await|"
      "co_return|co_yield|compl|concept|const|const_cast|consteval|constexpr|constinit|continue|"
      "decltype|default|delete|do|double|dynamic_cast|else|enum|explicit|export|extern|false|float|"
      "for|friend|goto|if|inline|int|long|mutable|namespace|new|noexcept|not|not_eq|nullptr|"
      "operator|or|or_eq|private|protected|public|register|reinterpret_cast|requires|restrict|"
      "return|short|signed|sizeof|static|static_assert|static_cast|struct|switch|template|this|"
      "thread_local|throw|true|try|typedef|typeid|typename|typeof|typeof_unqual|union|unsigned|"
      "using|virtual|void|volatile|while|xor|xor_eq|.*_t|"
      "complex|errno|imaginary|linux|noreturn|stderr|stdin|stdout|unix|"
      "context|dims|inputs|outputs|fusewright_.*");
  return std::regex_match(word, reserved);
}

/// Hands out distinct identifiers. They are in lower case, which keeps them clear of macros.
class Identifiers {
 public:
  explicit Identifiers(std::string prefix) : prefix_(std::move(prefix)) {}

  std::string operator()(const std::string& name) {
    constexpr size_t longest = 60;
    std::string base;
    for (const unsigned char c : name.substr(0, longest)) {
      if (c < 128 && std::isalnum(c) != 0) {
        base += static_cast<char>(std::tolower(c));
      } else if (!base.empty() && base.back() != '_') {
        base += '_';
      }
    }
    if (base.ends_with('_')) base.pop_back();
    if (base.empty() || std::isdigit(base[0]) != 0 || base.starts_with(prefix_)) {
      base.insert(0, "v");
    }
    if (is_reserved(base)) base += '_';
    std::string unique = base;
    for (int n = 2; !taken_.insert(unique).second; ++n) unique = fmt::format("{}{}", base, n);
    return unique;
  }

 private:
  std::string prefix_;
  std::set<std::string> taken_;
};

std::string comment(const std::string& text) {
  static const std::regex delimiter(R"((\*(?=/)|/(?=\*)|\?(?=\?)))");
  return fmt::format("/* {} */", std::regex_replace(text, delimiter, "$1 "));
}

std::string c_type(DType dtype) {
  if (dtype == DType::f32) return "float";
  if (dtype == DType::f64) return "double";
  return fmt::format("{}int{}_t", kind_of(dtype) == DTypeKind::signed_integer ? "" : "u",
                     8 * size_of(dtype));
}

}  // namespace

CApi generate_c_api(const CompiledModel& model, const std::string& name) {
  require(std::regex_match(name, std::regex("[A-Za-z][A-Za-z0-9_]{0,99}")),
          "the name {:?} must be a C identifier: a letter, then letters, digits and _", name);
  const Signature& signature = model.signature;
  std::string upper = name;
  std::ranges::transform(name, upper.begin(), [](unsigned char c) { return std::toupper(c); });

  std::string dims_struct;
  Identifiers dim_names(name + "_");
  for (const std::string& symbol : signature.symbols) {
    dims_struct +=
        fmt::format("  int64_t {}; {}\n", dim_names(symbol), comment(fmt::format("{:?}", symbol)));
  }
  const bool has_dims = !dims_struct.empty();
  if (has_dims) {
    dims_struct = fmt::format("typedef struct {{\n{}}} {}_dims;\n\n", dims_struct, name);
  }

  std::string parameters = name + "_context* context";
  if (has_dims) parameters += fmt::format(", const {}_dims* dims", name);
  std::string size_fields;
  std::string view_struct;
  Identifiers port_names(name + "_");
  const auto declare = [&](const std::vector<Signature::Port>& ports, const char* qualifier) {
    std::string list;
    for (const auto& [label, type] : ports) {
      const std::string identifier = port_names(label);
      const bool viewed = signature.depends_on_data(type);
      parameters +=
          fmt::format(",\n    {}{}* {} {}", qualifier, viewed ? name + "_view" : c_type(type.dtype),
                      identifier, comment(fmt::format("{:?}: {}", label, type)));
      if (viewed) view_struct = fmt::format(fmt::runtime(view_template), name);
      if (!viewed) size_fields += fmt::format("  {}_size {};\n", name, identifier);
      list += identifier + ", ";
    }
    return list;
  };
  const std::string inputs = declare(signature.inputs, "const ");
  const std::string outputs = declare(signature.outputs, "");

  std::string declarations;
  std::string table;
  for (const KernelObject& kernel : model.kernels) {
    declarations += fmt::format("int {}_argv(void**);\n", kernel.name);
    table += kernel.name + "_argv, ";
  }
  const auto fill = [&](const char* text) {
    using fmt::arg;
    return fmt::format(
        fmt::runtime(text), arg("name", name), arg("NAME", upper),
        arg("gpu", model.gpu ? "gpu_" : ""), arg("more_libraries", model.gpu ? " -ldl" : ""),
        arg("gpu_note",
            model.gpu ? fmt::format(fmt::runtime(gpu_note), to_string(*model.gpu)) : ""),
        arg("stream_parameter", model.gpu ? "void* stream, " : ""),
        arg("stream", model.gpu ? "stream, " : ""), arg("max_rank", runtime::max_rank),
        arg("dims_struct", dims_struct), arg("dims", has_dims ? "dims" : "0"),
        arg("dims_parameter", has_dims ? fmt::format("const {}_dims* dims, ", name) : ""),
        arg("view_struct", view_struct),
        arg("size_fields", size_fields.empty() ? "  char unused;\n" : size_fields),
        arg("parameters", parameters), arg("inputs", inputs), arg("outputs", outputs),
        arg("kernel_declarations", declarations), arg("kernel_table", table),
        arg("image", fmt::format("{:#x}", fmt::join(model.image, ",\n"))),
        arg("weights_note",
            model.weights.size() > 0
                ? fmt::format("Maps {}.weights, which must not change while it is open.", name)
                : "This model has no weights file: pass NULL."));
  };
  return {fill(header_template), fill(source_template)};
}

}  // namespace fusewright
