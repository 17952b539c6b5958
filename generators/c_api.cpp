#include <fusewright/generators/c_api.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <functional>
#include <regex>
#include <set>

#include <fusewright/generators/support/files.h>
#include <fusewright/runtime/program.h>

namespace fusewright {
namespace {

constexpr const char* header_template =
    R"(/* The model "{name}", compiled by Fusewright. Link lib{name}.a with -lpthread -lm{more_libraries}.
 *
{gpu_note}{ranks_note} * Buffers are the caller's: dense, row-major, aligned to their element, and no output may overlap
 * another buffer. Functions return {NAME}_OK or the cause of their failure, and never abort. */
#ifndef {NAME}_FUSEWRIGHT_H
#define {NAME}_FUSEWRIGHT_H

#include <stddef.h>
#include <stdint.h>
{communicator}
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
  {NAME}_GPU_ERROR = 9,
  {NAME}_BAD_RANKS = 10, /* too few or too many, or with different models or sizes */
  {NAME}_LOST_RANK = 11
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
{open_declaration}
void {name}_close({name}_model* model);

int {name}_create_context(const {name}_model* model, {stream_parameter}{name}_context** context);
void {name}_destroy_context({name}_context* context);

/* The shape and the size of every buffer that the caller gives. */
int {name}_get_sizes({model_parameter}{dims_parameter}{name}_sizes* sizes);

/* A call allocates nothing if the context has seen sizes as large. After a failure the outputs are
 * unspecified, and the context is still usable. A buffer of no bytes may be null. */
int {name}_run({parameters});

/* The same by arrays, in the order of these tables. Each table ends in a null pointer. */
enum {{ {NAME}_DIM_COUNT = {dim_count}, {NAME}_INPUT_COUNT = {input_count}, {NAME}_OUTPUT_COUNT = {output_count} }};
extern const char* const {name}_dim_names[];
extern const char* const {name}_input_names[];
extern const char* const {name}_output_names[];
int {name}_run_arrays({name}_context* context, const int64_t* dims, const void* const* inputs,
    void* const* outputs);

{state_declarations}/* What went wrong in the last call that failed on this thread. */
const char* {name}_error(void);

/* The threads that a call may use, for all Fusewright models in the process. With 0, the default,
 * that is FUSEWRIGHT_NUM_THREADS or else the CPUs that the process has. */
void {name}_set_threads(int count);

/* Runs a context's calls on threads of your own, and starts none. `run` must call task(closure, i)
 * once for each i below `count`, on any threads, and return when all are done. NULL undoes it. */
typedef void {name}_parallel_for(void* pool, int count, void (*task)(void*, int), void* closure);
void {name}_set_pool({name}_context* context, {name}_parallel_for* run, void* pool);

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
 * The stream must outlive the context. After a GPU_ERROR the driver may refuse all further work.
 *
)";

constexpr const char* ranks_note =
    R"( * It is sharded over {0} ranks. All of them open it and run it together, with the same dims and
 * inputs, and get the same status and message. The contexts of a model share its communicator, so
 * their runs must not overlap. MPI needs MPI_THREAD_FUNNELED, or MPI_THREAD_SERIALIZED for runs off
 * the main thread. Its errors are returned only under MPI_ERRORS_RETURN.
 * Define FUSEWRIGHT_NO_MPI to bring a communicator that is not MPI's.
 *
)";

/// How a model is opened: the declaration, and then the definition.
constexpr std::array open_templates{
    "int {name}_open(const char* weights_path, {name}_model** model);",
    R"(int {name}_open(const char* weights_path, {name}_model** model) {{
  return fusewright_v2_{gpu}open(image0, kernels0, weights_path, (void**)model);
}})"};

constexpr std::array open_sharded_templates{
    R"(int {name}_open_with(const char* weights_path, const fusewright_communicator* communicator,
    {name}_model** model);
#ifndef FUSEWRIGHT_NO_MPI
/* `comm` must outlive the model. */
static inline int {name}_open(const char* weights_path, MPI_Comm comm, {name}_model** model) {{
  const fusewright_communicator communicator = fusewright_over_mpi(comm);
  return {name}_open_with(weights_path, &communicator, model);
}}
#endif)",
    R"(static const fusewright_v2_part parts[] = {{{parts}}};
int {name}_open_with(const char* weights_path, const fusewright_communicator* communicator,
    {name}_model** model) {{
  return fusewright_v2_open_sharded(parts, {ranks}, fusewright_v2_{gpu}open, fusewright_v2_{gpu}close,
                                    weights_path, communicator, (void**)model);
}})"};

/// What a model with state adds: the declarations, and then the definitions.
constexpr std::array state_templates{
    R"(/* Each context keeps these inputs from one call to the next. At first a state that grows is empty
 * and any other is zeros. A call that fails leaves them as they were. */
{types}enum {{ {NAME}_STATE_COUNT = {count} }};
extern const char* const {name}_state_names[];
void {name}_reset_state({name}_context* context);
/* The length of the longest state that grows. A dim that is such a length must be given as that. */
int64_t {name}_state_length({name}_context* context);
/* Keeps at most so much of each state. One that does not grow can only be cut to 0. */
int {name}_cut_state({name}_context* context, int64_t length);
/* The next call makes room for that length. Without this the room grows by half when it is full. */
int {name}_reserve_state({name}_context* context, int64_t length);
/* These copy one state, by its place among the names. Of `size`, writing needs only the shape. */
int {name}_get_state_size({name}_context* context, int state, {name}_size* size);
int {name}_read_state({name}_context* context, int state, void* data);
int {name}_write_state({name}_context* context, int state, const void* data,
    const {name}_size* size);

)",
    R"(const char* const {name}_state_names[] = {{{names}0}};
void {name}_reset_state({name}_context* context) {{ fusewright_v2_cut_state(context, 0); }}
int64_t {name}_state_length({name}_context* context) {{ return fusewright_v2_state_length(context); }}
int {name}_cut_state({name}_context* context, int64_t length) {{
  return fusewright_v2_cut_state(context, length);
}}
int {name}_reserve_state({name}_context* context, int64_t length) {{
  return fusewright_v2_reserve_state(context, length);
}}
int {name}_get_state_size({name}_context* context, int state, {name}_size* size) {{
  return fusewright_v2_state_size(context, state, size);
}}
int {name}_read_state({name}_context* context, int state, void* data) {{
  return fusewright_v2_read_state(context, state, data);
}}
int {name}_write_state({name}_context* context, int state, const void* data,
    const {name}_size* size) {{
  return fusewright_v2_write_state(context, state, data, size);
}}
)"};

constexpr const char* view_template =
    R"(/* An output whose shape depends on the data. {0}_run fills this in. The elements belong to the
 * context, and stay until its next call. */
typedef struct {{
  const void* data;
  {0}_size size;
}} {0}_view;

)";

constexpr const char* source_template = R"(#define FUSEWRIGHT_NO_MPI
#include "{name}.h"
#include "model-abi.h"

{tables}
{open_definition}
void {name}_close({name}_model* model) {{ fusewright_v2_{gpu}close(model); }}
int {name}_create_context(const {name}_model* model, {stream_parameter}{name}_context** context) {{
  return fusewright_v2_{gpu}create_context(model, {stream}(void**)context);
}}
void {name}_destroy_context({name}_context* context) {{ fusewright_v2_{gpu}destroy_context(context); }}
int {name}_get_sizes({model_parameter}{dims_parameter}{name}_sizes* sizes) {{
  return fusewright_v2_sizes({image}, (const int64_t*){dims}, sizes);
}}
int {name}_run({parameters}) {{
  const void* const inputs[] = {{{inputs}0}};
  void* const outputs[] = {{{outputs}0}};
  return fusewright_v2_run(context, (const int64_t*){dims}, inputs, outputs);
}}
const char* const {name}_dim_names[] = {{{dim_names}0}};
const char* const {name}_input_names[] = {{{input_names}0}};
const char* const {name}_output_names[] = {{{output_names}0}};
int {name}_run_arrays({name}_context* context, const int64_t* dims, const void* const* inputs,
    void* const* outputs) {{
  return fusewright_v2_run(context, dims, inputs, outputs);
}}
{state_definitions}const char* {name}_error(void) {{ return fusewright_v2_error(); }}
void {name}_set_threads(int count) {{ fusewright_v2_set_threads(count); }}
void {name}_set_pool({name}_context* context, {name}_parallel_for* run, void* pool) {{
  fusewright_v2_set_pool(context, run, pool);
}}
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

/// C string literals, each followed by a comma. No byte of a name can end its literal.
template <typename Range, typename Name>
std::string string_table(const Range& items, Name name) {
  std::string text;
  for (const auto& item : items) {
    text += '"';
    for (const unsigned char c : std::invoke(name, item)) text += fmt::format("\\{:03o}", c);
    text += "\",\n";
  }
  return text;
}

std::string state_source(size_t which, const CApiOptions& options, const std::string& upper) {
  const std::vector<State>& states = options.signature.states;
  if (states.empty()) return "";
  std::string types;
  for (const State& state : states)
    types += comment(fmt::format("{:?}: {}", state.past, state.type)) + '\n';
  using fmt::arg;
  return fmt::format(fmt::runtime(state_templates.at(which)), arg("name", options.name),
                     arg("NAME", upper), arg("types", types), arg("count", states.size()),
                     arg("names", string_table(states, &State::past)));
}

std::string c_type(DType dtype) {
  if (dtype == DType::f32) return "float";
  if (dtype == DType::f64) return "double";
  return fmt::format("{}int{}_t", kind_of(dtype) == DTypeKind::signed_integer ? "" : "u",
                     8 * size_of(dtype));
}

std::string tables_of(const std::vector<CompiledModel>& parts) {
  std::string text;
  for (size_t rank = 0; rank < parts.size(); ++rank) {
    std::string entries;
    for (const KernelObject& kernel : parts[rank].kernels) {
      text += fmt::format("int {}_argv(void**);\n", kernel.name);
      entries += kernel.name + "_argv, ";
    }
    text += fmt::format(
        "static int (*const kernels{0}[])(void**) = {{{1}0}};\n"
        "static const uint64_t image{0}[] = {{{2:#x}}};\n",
        rank, entries, fmt::join(parts[rank].image, ",\n"));
  }
  return text;
}

std::string weights_note(const CApiOptions& options) {
  if (!options.has_weights) return "This model has no weights file: pass NULL.";
  if (!options.is_sharded)
    return fmt::format("Maps {}.weights, which must not change while it is open.", options.name);
  return fmt::format("Given the path of {0}.weights, rank r maps {0}.weights.r and needs no other.",
                     options.name);
}

std::string communicator_source() {
  return fmt::format("\n{}\n#ifndef FUSEWRIGHT_NO_MPI\n{}#endif\n",
                     map_file(support_file("distributed/communicator.h")).bytes,
                     map_file(support_file("over_mpi.h")).bytes);
}

}  // namespace

void require_identifier(const std::string& name) {
  require(name.size() <= 100 && std::regex_match(name, std::regex("[A-Za-z][A-Za-z0-9_]*")),
          "the name {:?} must be a C identifier: a letter, then letters, digits and _", name);
}

CApi generate_c_api(const std::vector<CompiledModel>& parts, const CApiOptions& options) {
  const auto& [name, signature, notes, is_sharded, has_weights] = options;
  const CompiledModel& model = parts.at(0);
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
      parameters += fmt::format(",\n    {}{}* {} {}", qualifier,
                                viewed ? name + "_view" : c_type(type.dtype), identifier,
                                comment(fmt::format("{:?}: {}{}", label, type,
                                                    notes.contains(label) ? notes.at(label) : "")));
      if (viewed) view_struct = fmt::format(fmt::runtime(view_template), name);
      if (!viewed) size_fields += fmt::format("  {}_size {};\n", name, identifier);
      list += identifier + ", ";
    }
    return list;
  };
  const std::string inputs = declare(signature.inputs, "const ");
  const std::string outputs = declare(signature.outputs, "");

  std::string list;
  for (size_t rank = 0; rank < parts.size(); ++rank)
    list += fmt::format("{{image{0}, kernels{0}}}, ", rank);
  const auto open = [&](size_t which) {
    using fmt::arg;
    return fmt::format(
        fmt::runtime((is_sharded ? open_sharded_templates : open_templates).at(which)),
        arg("name", name), arg("gpu", model.gpu ? "gpu_" : ""), arg("parts", list),
        arg("ranks", parts.size()));
  };
  const std::string tables = tables_of(parts);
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
        arg("tables", tables), arg("open_declaration", open(0)), arg("open_definition", open(1)),
        arg("ranks_note", is_sharded ? fmt::format(fmt::runtime(ranks_note), parts.size()) : ""),
        arg("communicator", is_sharded ? communicator_source() : ""),
        arg("model_parameter", is_sharded ? fmt::format("const {}_model* model, ", name) : ""),
        arg("image", is_sharded ? "fusewright_v2_image_of(model)" : "image0"),
        arg("weights_note", weights_note(options)), arg("dim_count", signature.symbols.size()),
        arg("input_count", signature.inputs.size()), arg("output_count", signature.outputs.size()),
        arg("dim_names", string_table(signature.symbols, std::identity())),
        arg("input_names", string_table(signature.inputs, &Signature::Port::name)),
        arg("output_names", string_table(signature.outputs, &Signature::Port::name)),
        arg("state_declarations", state_source(0, options, upper)),
        arg("state_definitions", state_source(1, options, upper)));
  };
  return {fill(header_template), fill(source_template)};
}

}  // namespace fusewright
