#include <cstring>

#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/session.h>
#include <cmath>

#include <fusewright/dsl/control.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/cpu/thread_pool.h>

#include "support.h"

namespace fusewright::test {
namespace {

Graph dense_layer(const Dim& rows, int depth, int columns) {
  Graph g;
  const Value x = g.input("x", f32({rows, depth}));
  const Value w = g.constant(random_array(f32({columns, depth})));
  g.output("y", relu(matmul(x, transpose(w)) + g.constant(random_array(f32({columns})))));
  return g;
}

TEST_SUITE("schedules") {
  TEST_CASE("a product is right round every tile, block and panel") {
    std::vector<Dim::Bindings> sizes;
    for (const int rows : {1, 2, 3, 5, 6, 7, 9, 16, 19, 49, 383, 385})
      sizes.push_back({{"rows", rows}});
    const Graph layer = dense_layer("rows", 9, 65);
    check_against_reference(layer, sizes, every_knob(layer));
    // Only a product of some depth evens out the heights of its last tiles.
    check_against_reference(dense_layer("rows", 64, 65), sizes);
    for (const auto& [rows, columns] : {std::pair(1, 1), {5, 15}, {7, 17}, {13, 64}, {400, 129}}) {
      check_against_reference(dense_layer(rows, 3, columns));
    }
  }

  TEST_CASE("a product is right however much of its last panel is empty") {
    for (const int columns : {3, 8, 20, 23, 40, 41, 47}) {
      check_against_reference(dense_layer("rows", 21, columns), {{{"rows", 6}}, {{"rows", 29}}},
                              every_isa());
    }
    // The last panel of these is packed at run time, or comes after earlier K blocks.
    Graph g;
    g.output("y", matmul(g.input("a", f16({"m", "k"})), g.input("b", f16({"k", 39}))));
    check_against_reference(g, {{{"m", 13}, {"k", 5}}, {{"m", 7}, {"k", 1001}}}, every_isa());
  }

  TEST_CASE("an rhs is packed right whether or not the first row tile is whole") {
    Graph g;
    const Value a = g.input("a", f32({"m", "k"}));
    const auto times = [&](const char* name) { return matmul(a, g.input(name, f32({"k", "n"}))); };
    g.output("y", times("b") * times("c"));
    std::vector<Dim::Bindings> sizes;
    for (const int columns : {1, 16, 31, 33, 48, 49, 79, 96, 97, 300}) {
      for (const int rows : {5, 6, 13, 150})
        sizes.push_back({{"m", rows}, {"k", 7}, {"n", columns}});
    }
    check_against_reference(g, sizes);
    // The last K block has steps left over, and the tuner may change the tile.
    Graph deep;
    deep.output("y", matmul(deep.input("a", f32({15, 1031})), deep.input("b", f32({1031, 83}))));
    check_against_reference(deep, {{}}, every_knob(deep));
  }

  TEST_CASE("a product is right when each row of its lhs lies in several runs") {
    for (const auto& [heads, run] : {std::pair(3, 32), {2, 45}, {5, 31}}) {
      Graph g;
      const Value x = g.input("x", f32({2, heads, "n", run}));
      const Value merged = reshape(transpose(x, {0, 2, 1, 3}), {2, "n", heads * run});
      const TensorType weights = f32({heads * run, 70});
      g.output("y", matmul(merged, g.constant(random_array(weights))));
      g.output("z", matmul(merged, g.input("w", f32({heads * run, 37}))));
      check_against_reference(g, {{{"n", 1}}, {{"n", 10}}}, every_isa());
    }
  }

  TEST_CASE("equal rows of a product have equal bits in every kind of tile") {
    constexpr int depth = 17;
    constexpr int columns = 17;
    const Array row = random_array(f32({depth}));
    const Array weights = random_array(f32({depth, columns}), 2);
    for (const int rows : {9, 19, 25}) {
      Array lhs(f32({rows, depth}));
      for (int i = 0; i < lhs.size(); ++i) lhs.set_number(i, row.number(i % depth));
      for (const bool is_constant : {false, true}) {
        const auto build = [&](const std::vector<Value>& x) {
          return matmul(x[0], is_constant ? x[0].graph().constant(weights) : x[1]);
        };
        const Array got = compute_with(build, {lhs, weights});
        for (int i = 0; i < got.size(); ++i) REQUIRE(got.number(i) == got.number(i % columns));
      }
    }
  }

  TEST_CASE("a product with one column is right as a dot product for each row") {
    for (const int depth : {2, 9, 45, 300})
      check_against_reference(dense_layer("rows", depth, 1), {{{"rows", 1}}, {{"rows", 19}}});
  }

  TEST_CASE("a product of two inputs is right when it spans many tasks") {
    Graph g;
    g.output("y",
             matmul(g.input("a", f32({"batch", "m", 20})), g.input("b", f32({"batch", 20, "n"}))));
    check_against_reference(g, {{{"batch", 1}, {"m", 3500}, {"n", 70}},
                                {{"batch", 3}, {"m", 800}, {"n", 130}},
                                {{"batch", 900}, {"m", 3}, {"n", 5}}});
  }

  TEST_CASE("a large masked product streams zeros only if nothing is fused after it") {
    for (const bool has_epilogue : {false, true}) {
      Graph g;
      const Value a = broadcast_to(g.input("a", f32({1, 32})), {2100, 32});
      const Array mask(i32({66}), Numbers(66, 0x11111111));
      const Value y = masked_matmul(a, g.input("b", f32({32, 1001})), g.constant(mask), 1, 4);
      g.output("y", has_epilogue ? y + 1 : y);
      const Array got = run(g, {{"a", Array(f32({1, 32}), Numbers(32, 1))},
                                {"b", Array(f32({32, 1001}), Numbers(32 * 1001, 1))}})[0];
      int64_t wrong = 0;
      for (int64_t i = 0; i < got.size(); ++i)
        wrong += got.number(i) != (i / 1001 % 4 == 0 ? 32 : 0) + (has_epilogue ? 1 : 0) ? 1 : 0;
      CHECK(wrong == 0);
    }
  }

  TEST_CASE("maps, transposes, reductions and joins are right under every knob, in many tasks") {
    const std::vector<std::function<Value(Value)>> builders{
        [](Value x) { return x * x; },
        [](Value x) { return transpose(x); },
        [](Value x) { return softmax(x); },
        [](Value x) { return sum(x, {0}); },
        [](Value x) { return concat({x, -x}, 0); },
        [](Value x) { return concat({x, -x}, 1); }};
    for (const auto& build : builders) {
      Graph g;
      g.output("y", build(g.input("x", f32({"m", "n"}))));
      INFO(to_string(g));
      check_against_reference(g, {{{"m", 1001}, {"n", 67}}, {{"m", 2}, {"n", 40001}}},
                              every_knob(g));
    }
  }

  TEST_CASE("prefetching from large tables reads no id past the last") {
    for (const int axis : {0, 1}) {
      Graph g;
      const Value table = g.input("table", f32({"rows", 40}));
      const Value first = gather(table, g.input("a", i64({"n"})));
      g.output("y", concat({first, gather(table, g.input("b", i32({"n"})))}, axis));
      check_against_reference(g, {{{"rows", 1000}, {"n", 1}}, {{"rows", 1000}, {"n", 900}}},
                              every_knob(g));
    }
  }

  TEST_CASE("a knob refuses a value that it does not offer") {
    CHECK_CONTAINS(error_of([] {
                     compile(dense_layer(8, 8, 8),
                             {.isas = {Isa::baseline}, .knobs = {{"unroll", 3}}});
                   }),
                   R"(knob "unroll" is 3 but must be one of [4, 2, 1])");
  }

  TEST_CASE("a deep product is right round every slab, and with transposed columns") {
    Graph g;
    g.output("y", matmul(g.input("a", f32({"m", "k"})), g.input("b", f32({"k", "n"}))) + 1);
    std::vector<Dim::Bindings> sizes{{{"m", 4700}, {"k", 770}, {"n", 3}}};
    for (const int depth : {0, 3, 383, 384, 767, 768, 1539})
      sizes.push_back({{"m", 9}, {"k", depth}, {"n", 300}});
    check_against_reference(g, sizes, every_isa());
    for (const int depth : {3, 21, 1030}) {
      Graph turned;
      const Value x = turned.input("x", f32({3, 27, depth}));
      turned.output("y", matmul(x, transpose(x, {0, 2, 1})));
      check_against_reference(turned);
    }
  }

  TEST_CASE("attention is right round every block of queries and tile of keys") {
    Graph g;
    const auto heads = [&](const char* name, const char* length, int width) {
      return g.input(name, f32({2, 3, length, width}));
    };
    const Value queries = heads("q", "m", 21);
    const Value keys = heads("k", "n", 21);
    const Value values = heads("v", "n", 19);
    g.output("y", attention(queries, keys, values, g.input("mask", f32({"m", "n"}))));
    REQUIRE(compile(g).report.kernels == 1);
    check_against_reference(g,
                            {{{"m", 1}, {"n", 9}}, {{"m", 33}, {"n", 1}}, {{"m", 200}, {"n", 47}}},
                            joined(every_isa(), every_knob(g)));
  }

  TEST_CASE("the online softmax is right round every block of keys, under each kind of mask") {
    for (const std::string mask : {"none", "causal", "added", "padding"}) {
      INFO(mask);
      Graph g;
      const Value queries = g.input("q", f32({2, 4, "m", 21})) * 8;
      const Value keys = g.input("k", f32({2, 2, "n", 21}));
      const Value values = g.input("v", f32({2, 2, "n", 19}));
      std::optional<Value> given;
      if (mask == "added") given = g.input("mask", f32({"m", "n"}));
      // Each block of keys is masked whole or not at all, if it is not the last.
      if (mask == "padding") {
        const Value blocks =
            broadcast_to(g.input("mask", boolean({2, 1, 1, 12, 1})), {2, 1, 1, 12, 32});
        given = slice(reshape(blocks, {2, 1, 1, 384}), 3, 0, "n");
      }
      g.output("y", attention(queries, keys, values, given, {.causal = mask == "causal"}));
      check_against_reference(
          g, {{{"m", 3}, {"n", 129}}, {{"m", 200}, {"n", 160}}, {{"m", 70}, {"n", 333}}},
          mask == "causal" ? joined(every_isa(), {{.knobs = {{"block_keys", 128}}}})
                           : std::vector<CompileOptions>(1));
    }
  }

  TEST_CASE("the online softmax is right for a constant number of keys and no mask") {
    Graph g;
    const auto heads = [&](const char* name) { return g.input(name, f32({1, 2, 197, 16})); };
    g.output("y", attention(heads("q") * 8, heads("k"), heads("v")));
    check_against_reference(g);
  }

  TEST_CASE("attention is right with a bias for each query and key, constant or not") {
    for (const auto& [keys, is_constant] : {std::pair(49, true), {49, false}, {140, true}}) {
      Graph g;
      const TensorType type = f32({3, 49, keys});
      const Value bias = is_constant ? g.constant(random_array(type)) : g.input("bias", type);
      const auto heads = [&](const char* name, int length) {
        return g.input(name, f32({"n", 3, length, 32}));
      };
      g.output("y", attention(heads("q", 49), heads("k", keys), heads("v", keys), bias * 4));
      check_against_reference(g, {{{"n", 2}}}, every_isa());
    }
  }

  TEST_CASE("attention is right for operands that have their tokens last") {
    for (const Dim& tokens : {Dim(49), Dim(150), Dim("n")}) {
      Graph g;
      const auto heads = [&](const char* name) {
        return moveaxis(g.input(name, f32({2, 3, 20, tokens})), 2, 3);
      };
      g.output("y", attention(heads("q"), heads("k"), heads("v")));
      const auto sizes = tokens.is_constant()
                             ? std::vector<Dim::Bindings>(1)
                             : std::vector<Dim::Bindings>{{{"n", 5}}, {{"n", 133}}};
      check_against_reference(g, sizes, every_isa());
    }
  }

  TEST_CASE("short rows are right in every place of a block, with a ragged last vector") {
    for (const int length : {5, 40, 49}) {
      Graph g;
      const Value x = g.input("x", f32({2, "n", length}));
      g.output("weights", softmax(x * 8));
      g.output("peaks", amax(x - 2, {2}));
      g.output("centered", x - mean(x, {2}, true));
      check_against_reference(g, {{{"n", 1}}, {{"n", 8}}, {{"n", 19}}});
    }
  }

  TEST_CASE("a softmax down the columns of a transposed matrix reads nothing outside it") {
    Graph g;
    g.output("y", softmax(transpose(g.input("x", f32({64, 100}))), 0));
    check_against_reference(g, {{}}, every_isa());
  }

  TEST_CASE("a vector is right on either side of the edge of a padding or of a merged axis") {
    Graph g;
    const Value x = g.input("x", f32({3, 2, 40}));
    const Value merged = reshape(transpose(x, {1, 0, 2}), {2, 120});
    g.output("merged", merged - mean(merged, {1}, true));
    const Value row = g.input("row", f32({2, "n"}));
    g.output("padded", pad(row, {{0, 3}, {0, 21}}, scalar_like(row, 7)));
    check_against_reference(g, {{{"n", 1}}, {{"n", 29}}, {{"n", 100}}}, every_isa());
  }

  TEST_CASE("a vector that crosses a clamp repeats the edge, for elements of every width") {
    Graph g;
    for (const DType dtype : {DType::u8, DType::f16, DType::f32, DType::i64}) {
      const Value row = g.input(fmt::format("{}_row", name_of(dtype)), {dtype, {2, "n"}});
      g.output(fmt::format("{}", name_of(dtype)), pad(row, {{0, 21}, {0, 70}}, "edge"));
    }
    check_against_reference(g, {{{"n", 1}}, {{"n", 2}}, {{"n", 11}}, {{"n", 100}}}, every_isa());
  }

  TEST_CASE("blocks of keys that a mask rules out are never read") {
    Graph g;
    const auto heads = [&](const char* name, int length) {
      return g.input(name, f32({1, 1, length, 16}));
    };
    const Value queries = heads("q", 40);
    const Value keys = heads("k", 256);
    g.output("y", attention(queries, keys, heads("v", 256), {}, {.causal = true}));
    Numbers values(256 * 16, NAN);
    std::fill_n(values.begin(), 64 * 16, 3);
    const Feed feed{{"q", random_array(queries.type())},
                    {"k", random_array(keys.type())},
                    {"v", Array(keys.type(), values)}};
    check_values(run(g, feed)[0], Numbers(40 * 16, 3), {.relative = 1e-5});
  }

  TEST_CASE("scatters and the values that a loop carries are updated in place") {
    Graph g;
    const Value part = g.input("part", f32({1, 8}));
    const Value ids = g.input("ids", i64({1, 8}));
    const Value start = scatter_elements(exp(g.input("x", f32({50, 8}))), ids, part, 0, "add");
    const LoopValues done = loop(g, {.trips = 5}, {start}, [&](const Dim& i, const Values& state) {
      // This reader comes later in the graph than the update, and must run before it.
      const Value next = update_slice(state[0], part, 0, i);
      return LoopValues{.state = {next}, .collected = {sum(state[0])}};
    });
    g.output("y", done.state[0]);
    g.output("sums", done.collected[0]);
    for (const FusionReport::Entry& group : compile(g).report.groups) CHECK(group.notes.empty());
    check_against_reference(g, {{}}, {{}, {.gpu = parse_gpu("gpu-emulator")}});

    Graph h;
    const Value x = h.input("x", f32({50, 8}));
    h.output("y", update_slice(x, h.input("part", f32({1, 8})), 0, 3));
    CHECK_CONTAINS(explain(h).groups.at(0).notes.at(0), "it is an input, and no state");
  }

  TEST_CASE("attention for a query or two is right round every block and piece of keys") {
    for (const auto& [heads, shared, type] :
         {std::tuple(9, 3, DType::f32), std::tuple(8, 1, DType::f16),
          std::tuple(2, 2, DType::f64)}) {
      Graph g;
      const Value queries = g.input("q", {type, {2, heads, "m", 32}});
      const Value keys = g.input("k", {type, {2, shared, "n", 32}});
      const Value values = g.input("v", {type, {2, shared, "n", 80}});
      g.output("y", relu(attention(queries, keys, values, g.input("mask", boolean({"m", "n"})))));
      REQUIRE(compile(g).report.kernels == 1);
      std::vector<Dim::Bindings> sizes;
      for (const int n : {0, 1, 16, 255, 257, 600}) sizes.push_back({{"m", 1 + n % 2}, {"n", n}});
      check_against_reference(g, sizes, heads == 9 ? every_isa() : std::vector<CompileOptions>(1));
    }
  }

  TEST_CASE("an update in place leaves its operand to whatever else reads it") {
    Graph g;
    const Value x = g.input("x", f32({"n", 40}));
    const Value part = g.input("part", f32({"n", 7}));
    const Value dead = exp(x);
    const Value needed = tanh(x);
    const Value shifted = sigmoid(x);
    g.output("chain", update_slice(update_slice(dead, part, 1, 3), -part, 1, 8) + 1);
    g.output("later", matmul(update_slice(needed, part, 1, 0), transpose(needed)));
    g.output("itself", update_slice(shifted, slice(shifted, 1, 0, 39), 1, 1));
    g.output("input",
             update_slice(reshape(x, {"n", 2, 20}), expand_dims(slice(x, 1, 5, 20), 1), 1, 1));
    check_against_reference(g, {{{"n", 0}}, {{"n", 1}}, {{"n", 50}}},
                            {{}, {.gpu = parse_gpu("gpu-emulator")}});
  }

  TEST_CASE("attention's mask may be computed before its scores, and used twice") {
    Graph g;
    const auto heads = [&](const char* name) { return g.input(name, f32({2, 3, 20, 8})); };
    const Value queries = heads("q");
    const Value keys = heads("k");
    const Value mask = exp(g.input("mask", f32({2, 3, 20, 20})));
    const Value scores = matmul(queries, transpose(keys, {0, 1, 3, 2}));
    g.output("y", matmul(softmax(tanh(scores) + mask) * mask, heads("v")));
    REQUIRE(compile(g).report.kernels == 1);
    check_against_reference(g);
  }

  TEST_CASE("a norm and a rotation of its halves are one kernel") {
    Graph g;
    const Value x = rms_norm(g.input("x", f32({"n", 128})), g.input("scale", f32({128})));
    const std::vector<Value> halves = split(x, 1, {64, 64});
    const Value turned = concat({-halves[1], halves[0]}, 1);
    g.output("y", x * g.input("cos", f32({"n", 128})) + turned * g.input("sin", f32({"n", 128})));
    CHECK(compile(g).report.kernels == 1);
    check_against_reference(g, {{{"n", 301}}},
                            joined(every_isa(), {{.gpu = parse_gpu("gpu-emulator")}}));
  }

  TEST_CASE("results do not depend on the number of threads") {
    Graph g;
    const Value x = g.input("x", f32({400, 900}));
    const Value scores = matmul(x, transpose(x));
    g.output("deep", scores);
    g.output("streamed", matmul(slice(x, 0, 0, 7), g.input("w", f32({900, 800}))));
    g.output("rows", softmax(scores));
    g.output("columns", sum(x, {0}));
    g.output("packed", gelu(matmul(x, g.constant(random_array(f32({900, 200}))))));
    const Value heads = reshape(x, {1, 2, 400, 450});
    const Value head = slice(heads, 3, 0, 32);
    g.output("attention", attention(head, head, head));
    Value image = reshape(x, {1, 40, 90, 100});
    for (const int64_t stride : {4, 1, 1}) {
      image = conv(image, g.constant(random_array(f32({40, 40, 3, 3}))), {}, {{stride, stride}});
    }
    g.output("image", image);
    const Feed feed = sample_inputs(g);
    Session session(compile(g));
    std::vector<Array> first;
    for (const int threads : {1, 2, 5, 16}) {
      runtime::set_thread_count(threads);
      const std::vector<Array> results = session.run(feed);
      if (first.empty()) first = results;
      for (size_t i = 0; i < first.size(); ++i) {
        INFO(g.outputs()[i].name, " on ", threads, " threads");
        CHECK(std::memcmp(first[i].data(), results[i].data(), first[i].bytes()) == 0);
      }
    }
    runtime::set_thread_count(0);
  }
}

}  // namespace
}  // namespace fusewright::test
