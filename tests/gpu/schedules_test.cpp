// The GPU families, and users' own GPU schedules, on the emulator.
#include <fusewright/dsl/op.h>
#include <fusewright/fusion/fusion.h>
#include <fusewright/ops/nn.h>
#include <fusewright/schedules/gpu/families.h>

#include "support.h"

namespace fusewright::test {
namespace {

CompileOptions emulated(const Config& knobs = {}, const std::string& architecture = "sm_90") {
  return {.gpu = parse_gpu("gpu-emulator:" + architecture), .knobs = knobs};
}

/// By plain multiply-adds.
CompileOptions simt(Config knobs = {}, const std::string& architecture = "sm_90") {
  knobs["tensor_cores"] = 0;
  return emulated(knobs, architecture);
}

/// The mean of each element and the two after it in its column, with the squares staged in tiles.
struct Smooth {
  int64_t tile = 8;
  std::string memory = "shared";
  void attributes(Attributes& a) {
    a.integer("tile", tile);
    a.choice("memory", memory, {"shared", "registers"});
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Tensor squares =
        compute("squares", x.shape(), [&](const Index& i) { return x(i) * x(i); });
    return compute("y", {x.extent(0) - 2, x.extent(1)}, [&](const Index& i) {
      return (squares(i) + squares({i[0] + 1, i[1]}) + squares({i[0] + 2, i[1]})) / 3;
    });
  }

  void gpu_schedule(Kernel& k) const {
    const Halide::Var y = axis_var(0);
    const Halide::Var x = axis_var(1);
    const Halide::Var column("column");
    const Halide::Var row("row");
    const Halide::Var rows("rows");
    k.output().split(y, y, rows, static_cast<int>(tile), Halide::TailStrategy::GuardWithIf);
    k.output().split(x, x, column, 32, Halide::TailStrategy::GuardWithIf).split(rows, rows, row, 4);
    k.output().reorder(rows, column, row, x, y).gpu_blocks(x, y).gpu_threads(column, row);
    k.func("squares").compute_at(k.output(), x).reorder(y, x).gpu_threads(x);
    k.func("squares").store_in(memory == "shared" ? Halide::MemoryType::GPUShared
                                                  : Halide::MemoryType::Register);
  }
};

/// It has no schedule, and a scan that reads a reduction.
struct Shares {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Tensor totals = sum("totals", x.shape(), {1}, x);
    const Tensor running(stage("running"), totals.type());
    running.func()(axis_var(0)) = totals({axis_var(0)});
    const Halide::RDom r = domain({max(x.extent(0) - 1, 0)});
    running.func()(r + 1) += running({r});
    return compute("y", x.shape(), [&](const Index& i) { return x(i) + running({i[0]}); });
  }
};

struct CallsTheHost {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return compute("y", x.shape(), [&](const Index& i) { return math::library("tgamma", {x(i)}); });
  }
};

const Op<Smooth> smooth{{.name = "test_smooth"}};
const Op<Shares> shares{{.name = "test_shares"}};
const Op<CallsTheHost> calls_the_host{{.name = "test_calls_the_host"}};

Graph on_matrix(const std::function<Value(Value)>& build, const Shape& shape = {"m", "n"}) {
  Graph g;
  g.output("y", build(g.input("x", f32(shape))));
  return g;
}

FusedOperation only_kernel(const Graph& graph) {
  return explain_group(graph, 1, {.gpu = parse_gpu("cuda:sm_90")});
}

TEST_SUITE("gpu") {
  TEST_CASE("a SIMT product is right round every tile, under every knob") {
    Graph g;
    const Value x = g.input("x", f32({"m", "k"}));
    g.output("y", relu(matmul(x, g.input("w", f32({"k", "n"}))) + g.input("b", f32({"n"}))));
    check_against_reference(
        g,
        {{{"m", 129}, {"k", 33}, {"n", 127}},
         {{"m", 64}, {"k", 32}, {"n", 256}},
         {{"m", 1}, {"k", 0}, {"n", 3}}},
        {simt(), simt({{"thread_rows", 8}, {"thread_columns", 8}, {"tile_terms", 8}}),
         simt({{"thread_rows", 1}, {"thread_columns", 2}, {"tile_terms", 32}}),
         simt({{"thread_rows", 2}, {"thread_columns", 1}})});
  }

  TEST_CASE("factors may lie either way, and products may share a kernel") {
    const Graph g = on_matrix([](Value x) {
      const Value turned = transpose(x);
      return tanh(matmul(turned, transpose(x.graph().input("a", f32({70, "m"}))))) *
             matmul(turned, x.graph().input("b", f32({"m", 70})));
    });
    check_against_reference(g, {{{"m", 35}, {"n", 130}}}, {simt()});
  }

  TEST_CASE("rows are reduced by any number of threads, in warps of 32 and of 64") {
    const Graph g = on_matrix([](Value x) { return softmax(x - mean(x, {1}, true)); });
    std::vector<CompileOptions> settings;
    for (const char* architecture : {"sm_90", "gfx942"}) {
      for (const int threads : {1, 4, 64, 256}) {
        settings.push_back(emulated({{"row_threads", threads}}, architecture));
      }
    }
    check_against_reference(g, {{{"m", 5}, {"n", 1000}}, {{"m", 300}, {"n", 3}}}, settings);
    const Graph in_vectors =
        on_matrix([](Value x) { return softmax(x - mean(x, {1}, true)); }, {"m", 1000});
    check_against_reference(in_vectors, {{{"m", 9}}}, {settings[0], settings[2], settings[7]});
  }

  TEST_CASE("maps, transposes and joins are right under every knob") {
    for (const Graph& g : {on_matrix([](Value x) { return transpose(x); }),
                           on_matrix([](Value x) { return concat({x, -x}, 1); })}) {
      check_against_reference(
          g, {{{"m", 101}, {"n", 67}}, {{"m", 2}, {"n", 4000}}},
          {emulated(), emulated({{"thread_bytes", 4}, {"transpose_columns", 16}}),
           emulated({{"thread_bytes", 32}, {"transpose_columns", 4}})});
    }
  }

  TEST_CASE("SIMT attention keeps short score tiles in shared memory, and long ones in scratch") {
    Graph g;
    const Value keys = g.input("k", f32({1, 2, "m", 24}));
    const Value queries = g.input("q", f32({1, 2, "n", 24}));
    g.output("y", attention(queries, keys, g.input("v", f32({1, 2, "m", 70})),
                            g.input("mask", f32({"n", "m"}))));
    CHECK(only_kernel(g).pattern == "attention");
    CHECK(explain_group(g, 1, simt()).kernel.launches == 1);
    check_against_reference(g,
                            {{{"n", 17}, {"m", 512}},
                             {{"n", 33}, {"m", 513}},
                             {{"n", 1}, {"m", 1}},
                             {{"n", 3}, {"m", 0}}},
                            {simt(), simt({}, "gfx942")});
  }

  TEST_CASE("attention fits in shared memory whatever its heads, and blocks reuse their scratch") {
    const auto attend = [](const TensorType& queries, const Dim& keys) {
      Graph g;
      const Value k = g.input("k", {queries.dtype, with(queries.shape, 2, keys)});
      g.output("y", attention(g.input("q", queries), k, k));
      return g;
    };
    for (const TensorType& queries : {f32({1, 1, 20, 128}), f64({1, 1, 20, 96})}) {
      check_against_reference(attend(queries, "m"), {{{"m", 192}}, {{"m", 448}}, {{"m", 512}}},
                              {simt()});
    }
    check_against_reference(attend(f32({1, 1030, 1, 2}), 700), {{}}, {simt()});
  }

  TEST_CASE("spare threads read no bag") {
    Graph g;
    const Value table = g.input("table", f32({11, 8}));
    const Value ids = g.input("ids", i32({20}));
    const Value bags = embedding_bag(table, ids, g.input("offsets", i32({9})), "mean");
    g.output("y", concat({bags, transpose(g.input("x", f32({3, 9})))}, 1));
    const Value one = embedding_bag(table, g.input("id", i32({1})), g.input("at", i32({9})), "sum");
    g.output("z", matmul(one, g.input("w", f32({8, 5}))));
    check_against_reference(g, {{}}, {emulated()});
  }

  TEST_CASE("a float that is out of range wraps round") {
    const auto narrow = [](const std::vector<Value>& x) { return cast(x[0], DType::u8); };
    check_values(compute_with(narrow, {Array(f32({3}), Numbers{-1, 256.5, 7})}, emulated()),
                 {255, 0, 7});
  }

  TEST_CASE("gather-concat is one launch for all tables") {
    Graph g;
    std::vector<Value> parts;
    for (const int width : {16, 3, 40, 1, 128, 6}) {
      parts.push_back(gather(g.input(fmt::format("table{}", width), f16({50, width})),
                             g.input(fmt::format("ids{}", width), i64({"batch"}))));
    }
    g.output("y", concat(parts, 1));
    CHECK(only_kernel(g).kernel.launches == 1);
    check_against_reference(g, {{{"batch", 1}}, {{"batch", 300}}}, {emulated()});
  }

  TEST_CASE("the fusion IR and the validator have the schedule's figures") {
    const Graph g = on_matrix([](Value x) { return relu(matmul(x, x)); }, {256, 256});
    const FusionResult fused = apply_fusion(g, {}, parse_gpu("rocm:gfx900"));
    const FusionIr& ir = fused.operations.at(0).ir;
    CHECK(ir.compute.blocks == 4 * 4);
    CHECK(ir.compute.threads_per_block == 256);
    CHECK(ir.compute.shared_bytes == 16 * (68 + 64) * 4);
    CHECK(ir.memory.register_bytes == 4 * 4 * 4);
    CHECK(validate_fusion(fused.operations[0], fused.original).warnings.empty());

    const Graph greedy = on_matrix([](Value x) { return -smooth({400}, x); }, {1000, 64});
    const FusionResult large = apply_fusion(greedy, {}, parse_gpu("rocm:gfx942"));
    CHECK_CONTAINS(validate_fusion(large.operations.at(0), large.original).warnings.at(0),
                   "it needs 51456 bytes of shared memory");
    CHECK_CONTAINS(to_string(explain(greedy, emulated({}, "gfx942"))),
                   "warning: it needs 51456 bytes");
  }

  TEST_CASE("a user's op is right with Halide's own GPU directives, and with none") {
    const std::vector<Dim::Bindings> sizes{{{"m", 3}, {"n", 1}}, {{"m", 45}, {"n", 70}}};
    check_against_reference(on_matrix([](Value x) { return relu(smooth(x)); }), sizes,
                            {emulated()});
    check_against_reference(on_matrix([](Value x) { return shares(x); }), sizes, {emulated()});
  }

  TEST_CASE("what cannot run on a GPU is refused, with the op and the cause") {
    const auto refusal = [](const std::function<Value(Value)>& build) {
      return error_of([&] { compile(on_matrix(build, {1026, 64}), emulated()); });
    };
    CHECK_CONTAINS(refusal([](Value x) { return smooth({8, "registers"}, x); }),
                   "is used by another");
    CHECK_CONTAINS(refusal([](Value x) { return smooth({1024}, x); }),
                   "a block can have at most 49152");
    CHECK_CONTAINS(refusal([](Value x) { return calls_the_host(x); }),
                   R"("tgammaf" cannot be computed on a GPU)");
  }
}

}  // namespace
}  // namespace fusewright::test
