// The reference keeps the usual layout and the direct sum.
#include <algorithm>
#include <cmath>

#include <fusewright/ops/nn.h>
#include <fusewright/runtime/cpu/thread_pool.h>

#include "support.h"

namespace fusewright::test {
namespace {

Value layer(Value x, int filters, int taps = 3, int64_t stride = 1, int groups = 1) {
  const size_t axes = x.rank() - 2;
  Graph& g = x.graph();
  const Shape shape = joined(Shape{filters, x.shape()[1] / groups}, Shape(axes, taps));
  const Value weights = g.constant(random_array(f32(shape), g.nodes().size()));
  const Window window{.strides = std::vector(axes, stride), .pads = Shape(2 * axes, taps / 2)};
  return conv(x, weights, g.constant(random_array(f32({filters}))), window, groups);
}

int64_t count_of(const std::string& op, const Graph& graph, const CompileOptions& options = {}) {
  const Prepared prepared = prepare(graph, options);
  return std::ranges::count_if(prepared.graph.nodes(), [&](const Node& node) {
    return node.op != nullptr && node.op->name == op;
  });
}

Graph residual_block(const Shape& image) {
  Graph g;
  const Value x = layer(g.input("x", f32(image)), 33, 1);
  g.output("y", layer(relu(layer(x, 33) + x), 5, 1));
  return g;
}

TEST_SUITE("schedules") {
  TEST_CASE("a depthwise layer of one tap is a map, unless it strides") {
    for (const int stride : {1, 2}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 3, 2, 4}));
      const Value weights = g.constant(Array(f32({3, 1, 1, 1}), {2, 3, 5}));
      const Value bias = g.constant(Array(f32({3}), {10, 20, 30}));
      g.output("y", conv(x, weights, bias, {.strides = {1, stride}, .pads = {1, 0, 0, 0}}, 3));
      CHECK(count_of("unpadded_conv", g) == stride - 1);
      const Array image = random_array(f32({2, 3, 2, 4}));
      const Array y = run(g, {{"x", image}})[0];
      REQUIRE(y.shape() == Shape{2, 3, 3, 4 / stride});
      for (int64_t i = 0; i < y.size(); ++i) {
        const std::vector<int64_t> at = position_in(y.shape(), i);
        const int64_t source = ((at[0] * 3 + at[1]) * 2 + at[2] - 1) * 4 + at[3] * stride;
        const double term = at[2] == 0 ? 0 : image.number(source);
        CHECK(y.number(i) ==
              doctest::Approx(term * std::array{2, 3, 5}.at(at[1]) + 10 * (at[1] + 1.0)));
      }
    }
  }

  TEST_CASE("a depthwise layer of one tap refuses an image without pixels, as any layer does") {
    for (const int groups : {3, 1}) {
      Graph g;
      g.output("y", layer(g.input("x", f32({1, 3, "h", 4})), 3, 1, 1, groups));
      CHECK_THROWS_WITH(run(g, {{"x", Array(f32({1, 3, 0, 4}))}}),
                        doctest::Contains("does not fit a padded extent"));
    }
  }

  TEST_CASE("Winograd's algorithm is right at every edge of a tile, a block and a group") {
    const Graph block = residual_block({"n", 3, "h", "w"});
    std::vector<CompileOptions> settings = every_isa();
    for (const int tile : {2, 1}) settings.push_back({.knobs = {{"winograd_tile", tile}}});
    check_against_reference(block,
                            {{{"n", 1}, {"h", 1}, {"w", 1}},
                             {{"n", 0}, {"h", 4}, {"w", 4}},
                             {{"n", 2}, {"h", 7}, {"w", 10}},
                             {{"n", 3}, {"h", 37}, {"w", 48}}},
                            settings);
  }

  TEST_CASE("Winograd's algorithm is right for any rank, window, stride and dilation") {
    struct Case {
      Shape image, taps;
      Window window;
      std::vector<int> tiles;
      int groups = 1;
    };
    const std::vector<Case> cases{
        {{"w"}, {3}, {.pads = {1, 1}}, {6, 4, 2}},
        {{"w"}, {11}, {.dilations = {5}, .pads = {50, 0}}, {6, 2}},
        {{"w"}, {3}, {.strides = {2}, .pads = {1, 1}}, {4}},
        {{"w"}, {16}, {.strides = {3}, .pads = {8, 7}}, {6}, 2},
        {{9, "w"}, {3, 3}, {.dilations = {2, 3}, .pads = {2, 3, 2, 3}}, {4, 2}},
        {{9, "w"}, {7, 1}, {.strides = {1, 2}, .pads = {3, 0, 3, 0}}, {6}},
        {{7, "w"}, {5, 7}, {.pads = {2, 3, 2, 3}}, {4}},
        {{8, "w"}, {4, 4}, {.strides = {2, 2}, .pads = {1, 2, 1, 2}}, {2}},
        {{4, 5, "w"}, {3, 3, 3}, {.strides = {2, 1, 1}, .pads = Shape(6, 1)}, {4}, 2},
        {{7, 2, "w"}, {3, 1, 2}, {.pads = {1, 0, 1, 1, 0, 0}}, {2}}};
    for (const auto& [image, taps, window, tiles, groups] : cases) {
      CAPTURE(fmt::format("{}", taps));
      Graph g;
      const Value x = layer(g.input("x", f32(joined(Shape{"n", 3}, image))), 17 * groups, 1);
      const Value weights = g.constant(random_array(f32(joined(Shape{40, 17}, taps))));
      g.output("y", layer(conv(x, weights, {}, window, groups), 3, 1));
      std::vector<CompileOptions> settings;
      settings.reserve(tiles.size());
      for (const int tile : tiles) settings.push_back({.knobs = {{"winograd_tile", tile}}});
      CHECK(compile(g, settings[0]).knobs.contains("winograd_tile"));
      check_against_reference(
          g, {{{"n", 1}, {"w", 1}}, {{"n", 0}, {"w", 5}}, {{"n", 2}, {"w", 43}}}, settings);

      // The tiles round a NaN are repaired.
      Array spoiled = random_array(f32(substitute(joined(Shape{1, 3}, image), {{"w", 43}})));
      spoiled.set_number(24, NAN);
      const Array direct = run(g, {{"x", spoiled}}, {.fusion = {.enable_winograd = false}})[0];
      check_values(run(g, {{"x", spoiled}}, settings[0])[0], direct.numbers(), {1e-4, 1e-2});
    }
  }

  TEST_CASE("in Winograd's algorithm a tiny tap still passes an infinity, or a huge value") {
    Array weights = random_array(f32({32, 32, 3, 3}));
    for (int64_t i = 4; i < weights.size(); i += 9)
      weights.set_number(i, i % 2 == 0 ? 1e-9 : -1e-9);
    Graph g;
    const Value x = layer(g.input("x", f32({1, 3, 12, 12})), 32, 1);
    g.output("y", conv(x, g.constant(weights), {}, {.pads = {1, 1, 1, 1}}));
    REQUIRE(compile(g).knobs.at("winograd_tile")[0] == 4);
    for (const double value : Numbers{INFINITY, 1e30}) {
      Array image = random_array(f32({1, 3, 12, 12}));
      image.set_number(65, value);
      const Array direct = run(g, {{"x", image}}, {.fusion = {.enable_winograd = false}})[0];
      check_values(run(g, {{"x", image}})[0], direct.numbers(), {1e-4, 1e-2});
    }
  }

  TEST_CASE("Winograd's algorithm takes filters that are no constant") {
    struct Case {
      Shape image, weights;
      Window window;
      int groups = 1;
    };
    const std::vector<Case> cases{{{"h", "w"}, {40, 17, 3, 3}, {.pads = Shape(4, 1)}},
                                  {{"h", "w"}, {Dim("h") + 16, 16, 3, 3}, {.pads = Shape(4, 1)}},
                                  {{"w"}, {34, 16, 11}, {.strides = {2}, .pads = {5, 5}}, 2},
                                  {{9, 14}, {250, 260, 3, 3}, {.pads = Shape(4, 1)}}};
    for (const auto& [image, weights, window, groups] : cases) {
      CAPTURE(fmt::format("{}", weights));
      Graph g;
      const int channels = static_cast<int>(weights[1].value()) * groups;
      const Value x = layer(g.input("x", f32(joined(Shape{"n", 3}, image))), channels, 1);
      const Value y = conv(x, g.input("filters", f32(weights)) * 0.125, {}, window, groups);
      g.output("y", relu(y));
      const CompileOptions tiled{.knobs = {{"winograd_tile", 4}}};
      REQUIRE(compile(g, tiled).knobs.contains("winograd_tile"));
      check_against_reference(g,
                              {{{"n", 2}, {"h", 2}, {"w", 3}},
                               {{"n", 0}, {"h", 4}, {"w", 4}},
                               {{"n", 1}, {"h", 19}, {"w", 43}}},
                              {{}, tiled});
    }
  }

  TEST_CASE("a huge weight in a call gives what the direct sum does") {
    Graph g;
    const Value x = layer(g.input("x", f32({1, 3, 24, 24})), 32, 1);
    g.output("y", conv(x, g.input("filters", f32({35, 32, 3, 3})), {}, {.pads = Shape(4, 1)}));
    REQUIRE(compile(g).knobs.at("winograd_tile")[0] == 4);
    for (const double value : Numbers{-INFINITY, NAN, 1e37}) {
      Array weights = random_array(f32({35, 32, 3, 3}));
      weights.set_number(weights.size() - 1, value);
      const Feed feed{{"x", random_array(f32({1, 3, 24, 24}))}, {"filters", weights}};
      const Array direct = run(g, feed, {.fusion = {.enable_winograd = false}})[0];
      check_values(run(g, feed)[0], direct.numbers(), {1e-4, 1e-2});
    }
  }

  TEST_CASE("filters that each call transforms need more tiles to pay") {
    const auto default_tile = [](int side) {
      Graph g;
      const Value x = layer(g.input("x", f32({1, 3, side, side})), 64, 1);
      g.output("y", conv(x, g.input("filters", f32({64, 64, 3, 3})), {}, {.pads = Shape(4, 1)}));
      return compile(g).knobs.at("winograd_tile")[0];
    };
    CHECK(default_tile(7) == 1);
    CHECK(default_tile(14) == 2);
    CHECK(default_tile(28) == 4);
  }

  TEST_CASE("the direct sum for a short signal adds nothing to Winograd's weights") {
    const auto weights_bytes = [](const Dim& length) {
      Graph g;
      g.output("y", layer(layer(g.input("x", f32({1, 3, length})), 64, 1), 64));
      return memory_needs(g).weights_bytes;
    };
    CHECK(weights_bytes("t") == weights_bytes(5000));
  }

  TEST_CASE("Winograd's algorithm is the default where it saves time") {
    const auto default_tile = [](const Shape& image, int channels, int taps, int64_t stride) {
      Graph g;
      const Value x = layer(g.input("x", f32(joined(Shape{"n", 3}, image))), channels, 1);
      g.output("y", layer(x, channels, taps, stride));
      const Knobs knobs = compile(g).knobs;
      return knobs.contains("winograd_tile") ? knobs.at("winograd_tile")[0] : 0;
    };
    CHECK(default_tile({"t"}, 64, 7, 1) == 6);
    CHECK(default_tile({4}, 64, 3, 1) == 1);
    CHECK(default_tile({500}, 32, 3, 2) == 1);
    CHECK(default_tile({500}, 512, 3, 2) == 4);
    CHECK(default_tile({14, 14}, 64, 3, 1) == 4);
    CHECK(default_tile({7, 7}, 64, 3, 1) == 2);
    CHECK(default_tile({2, 2}, 64, 3, 1) == 1);
    CHECK(default_tile({28, 28}, 64, 3, 2) == 0);
  }

  TEST_CASE("a signal that proves short gets the direct sum") {
    Graph g;
    g.output("y", layer(layer(g.input("x", f32({1, 3, "t"})), 64, 1), 64));
    for (const int length : {2, 200}) {
      const Feed feed{{"x", random_array(f32({1, 3, length}))}};
      const Array direct = run(g, feed, {.fusion = {.enable_winograd = false}})[0];
      CHECK((run(g, feed)[0].numbers() == direct.numbers()) == (length == 2));
    }
  }

  TEST_CASE("Winograd's algorithm is right for groups, and so are the tiles that it repairs") {
    Graph g;
    Value x = layer(g.input("x", f32({"n", 3, 13, "w"})), 48, 1);
    x = layer(layer(x, 48, 3, 1, 3), 80, 3, 1, 2);
    g.output("y", layer(x, 4, 1));
    check_against_reference(g, {{{"n", 2}, {"w", 10}}, {{"n", 1}, {"w", 1}}}, every_isa());

    Array image = random_array(f32({1, 3, 13, 10}));
    image.set_number(57, NAN);
    const Array got = run(g, {{"x", image}})[0];
    const Array direct = run(g, {{"x", image}}, {.fusion = {.enable_winograd = false}})[0];
    CHECK(std::ranges::count_if(got.numbers(), [](double y) { return std::isnan(y); }) == 4 * 25);
    check_values(got, direct.numbers(), {1e-4, 1e-2});
  }

  TEST_CASE("groups that share a vector are right for ragged channels and for strides") {
    Graph g;
    Value x = layer(g.input("x", f32({"n", 3, 9, "w"})), 40, 1);
    x = layer(relu(layer(x, 40, 3, 1, 5)), 40, 3, 2, 10);
    g.output("y", layer(layer(x, 8, 1), 8, 5, 1, 2));
    check_against_reference(g, {{{"n", 2}, {"w", 21}}, {{"n", 1}, {"w", 1}}}, every_isa());
  }

  TEST_CASE("groups are right after a prologue, where their terms are as many as its elements") {
    for (const auto& [taps, groups] : {std::pair{1, 4}, {2, 16}}) {
      Graph g;
      const Value x = layer(g.input("x", f32({1, 3, 8, 8})), 32, 1);
      g.output("x again", x);
      const Value part = slice(x, 1, 16, 16) + g.constant(random_array(f32({16, 1, 1})));
      const Value weights = g.constant(random_array(f32({16, 16 / groups, taps, taps})));
      g.output("y", conv(part, weights, {}, {.strides = {2, 2}}, groups));
      check_against_reference(g);
    }
  }

  TEST_CASE("a depthwise layer that reads each pixel once is right after a resize") {
    for (const int taps : {1, 2}) {
      Graph g;
      const Value x = resize(resize(layer(g.input("x", f32({1, 3, 5, 6})), 16), 2, 10), 3, 12);
      const Value weights = g.constant(random_array(f32({16, 1, taps, taps})));
      g.output("y", conv(x, weights, {}, {.strides = {taps, taps}}, 16));
      check_against_reference(g);
    }
  }

  TEST_CASE("in Winograd's algorithm a loud group hides no outlier of a quiet one") {
    Graph g;
    const Value weights = g.constant(random_array(f32({32, 16, 3, 3})));
    const Value y = conv(g.input("x", f32({1, 32, 16, 16})), weights, {}, {.pads = Shape(4, 1)}, 2);
    g.output("y", layer(y, 32, 1, 1, 32));
    Array image = random_array(f32({1, 32, 16, 16}));
    for (int i = 0; i < image.size() / 2; ++i) image.set_number(i, 1e8);
    image.set_number(image.size() - 100, 1e8);
    const Array direct = run(g, {{"x", image}}, {.fusion = {.enable_winograd = false}})[0];
    check_values(run(g, {{"x", image}})[0], direct.numbers(), {1e-3, 1e-3});
  }

  TEST_CASE("a long depthwise window is right in any rank, and at the end of each run") {
    const std::vector<std::tuple<Shape, Shape, Window>> cases{
        {{"w"}, {31}, {.pads = {15, 15}}},
        {{"w"}, {19}, {.dilations = {3}, .pads = {54, 0}}},
        {{40}, {33}, {.strides = {2}, .pads = {16, 16}}},
        {{5, "w"}, {3, 21}, {.strides = {3, 2}, .pads = {1, 10, 1, 10}}},
        {{2, 3, "w"}, {2, 1, 11}, {.pads = {0, 0, 5, 1, 0, 5}}}};
    for (int channels = 3; const auto& [image, taps, window] : cases) {
      Graph g;
      const Value x = layer(g.input("x", f32(joined(Shape{"n", 3}, image))), channels, 1);
      g.output("x again", x);
      const Value weights = g.constant(random_array(f32(joined(Shape{channels, 1}, taps))));
      g.output("y", layer(tanh(conv(x * 2, weights, {}, window, channels)), 5, 1));
      check_against_reference(
          g, {{{"n", 1}, {"w", 1}}, {{"n", 0}, {"w", 7}}, {{"n", 2}, {"w", 443}}}, every_isa());
      channels = channels * 2 + 5;
    }
  }

  TEST_CASE("a few filters take the taps of a row as further filters") {
    for (const int filters : {1, 3}) {
      Graph g;
      const Value x = layer(g.input("x", f32({"n", 3, 6, "w"})), 9, 1);
      const Value weights = g.constant(random_array(f32({filters, 9, 3, 5})));
      const Window window{.strides = {2, 1}, .dilations = {1, 2}, .pads = {1, 5, 1, 3}};
      g.output("y", tanh(conv(x, weights, g.constant(random_array(f32({filters}))), window)));
      CHECK_CONTAINS(to_string(explain(g)), fmt::format("f32[n, 3, w + 8, {}]", 5 * filters));
      check_against_reference(g, {{{"n", 1}, {"w", 1}}, {{"n", 2}, {"w", 23}}}, every_isa());
    }
  }

  TEST_CASE("a layer norm over pixels keeps the channels last") {
    for (const int axis : {1, 2}) {
      Graph g;
      const Value x = layer(g.input("x", f32({"n", 3, 5, 9})), 20, 1);
      const Value scale = g.constant(random_array(f32({5, 9})));
      const std::vector<Value> norm =
          g.apply(find_op("layer_norm"), {x, scale, scale}, {{"axis", int64_t{axis}}});
      g.output("y", layer(sin(rms_norm(layer(norm[0], 20), scale, axis)), 17));
      g.output("mean", norm[1]);
      g.output("inverse", norm[2]);
      CHECK(count_of("layer_norm", g) + count_of("rms_norm", g) == 0);
      check_against_reference(g, {{{"n", 2}}});
    }
  }

  TEST_CASE("a layer norm over the channels of a signal stays whole") {
    Graph g;
    const Value x = transpose(layer(g.input("x", f32({"n", 3, 9})), 20, 1), {0, 2, 1});
    const Value y = rms_norm(x, g.constant(random_array(f32({20}))));
    g.output("y", layer(transpose(y, {0, 2, 1}), 17));
    CHECK(count_of("rms_norm", g) == 1);
  }

  TEST_CASE("a lone convolution keeps its layout, and the options keep the direct sum") {
    Graph lone;
    lone.output("y", relu(layer(lone.input("x", f32({1, 32, 8, 8})), 32)));
    CHECK(explain(lone).kernels == 1);
    CHECK(count_of("channels_last_conv", lone) == 0);

    const Graph block = residual_block({1, 3, 8, 8});
    CHECK(compile(block).knobs.contains("winograd_tile"));
    CHECK(!compile(block, {.fusion = {.enable_winograd = false}}).knobs.contains("winograd_tile"));
    CHECK(count_of("channels_last_conv", block) == 3);
    CHECK(count_of("channels_last_conv", block, {.gpu = parse_gpu("cuda:sm_90")}) == 3);
    CHECK(count_of("channels_last_conv", block,
                   {.fusion = {.aggressiveness = Aggressiveness::conservative}}) == 0);
  }

  TEST_CASE("grouped and depthwise layers are right for ragged channels, pixels and strides") {
    for (const Dim& width : {Dim("w"), Dim(13)}) {
      Graph g;
      Value x = layer(g.input("x", f32({"n", 3, "h", width})), 58, 1);
      x = layer(layer(x, 58, 5, 2, 58), 96, 1);
      x = layer(x * sigmoid(x), 96, 3, 1, 96);
      g.output("y", layer(relu(layer(x, 72, 3, 1, 3)), 20, 1, 2, 4));
      const auto sizes = [&](int n, int h, int w) {
        Dim::Bindings all{{"n", n}, {"h", h}};
        if (!width.is_constant()) all["w"] = w;
        return all;
      };
      CHECK(count_of("channels_last_conv", g) == 6);
      check_against_reference(g, {sizes(1, 1, 1), sizes(2, 23, 19)},
                              width.is_constant() ? every_isa() : std::vector<CompileOptions>(1));
    }
  }

  TEST_CASE("24 filters are right as one panel, and as two where their weights are narrow") {
    for (const DType dtype : {DType::f32, DType::f16}) {
      Graph g;
      const auto filters = [&](Value x, int taps) {
        const Value stored = g.constant(random_array({dtype, {24, x.shape()[1], taps, taps}}));
        return conv(x, cast(stored, DType::f32), {}, {.strides = {taps, taps}});
      };
      const Value x = filters(g.input("x", f32({"n", 3, 18, "w"})), 2);
      // The last follows a rectifier and is deep, so with other panels it might skip zeros.
      g.output("y", filters(relu(layer(filters(tanh(x), 1) + x, 64, 1)), 1));
      check_against_reference(g, {{{"n", 1}, {"w", 2}}, {{"n", 2}, {"w", 14}}}, every_isa());
    }
  }

  TEST_CASE("a picture is right from a reflected image, and one set of weights serves every CPU") {
    for (const int filters : {3, 8}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 3, 11, 13}));
      const Value wide = relu(layer(pad(x, {{0, 0, 2, 2}, {0, 0, 2, 2}}, "reflect"), 32, 5));
      g.output("y", layer(tanh(wide), filters, 5));
      check_against_reference(g, {{{"n", 2}}}, joined(every_isa(), {{.isas = runnable_isas()}}));
      const auto bytes = [&](const std::vector<Isa>& isas) {
        return compile(g, {.isas = isas}).weights.size();
      };
      CHECK(bytes(runnable_isas()) == bytes({Isa::baseline}));
    }
  }

  TEST_CASE("a depthwise layer is right as the first of a signal, whose channels come first") {
    Graph g;
    g.output("y", layer(layer(g.input("x", f32({"n", 20, "t"})), 20, 5, 1, 20), 7, 1));
    check_against_reference(g, {{{"n", 1}, {"t", 1}}, {{"n", 2}, {"t", 37}}}, every_isa());
  }

  TEST_CASE("an instance norm between convolutions stores only what it has for each channel") {
    Graph g;
    const Value scale = g.constant(random_array(f32({64})));
    const Value x = layer(g.input("x", f32({1, 3, 400})), 64);
    g.output("y", layer(instance_norm(x, scale, scale), 32, 3, 2));
    const FusionReport report = explain(g);
    INFO(to_string(report));
    const auto writes_the_image = [](const FusionReport::Entry& kernel) {
      return product(kernel.outputs[0].shape) == 64 * 400;
    };
    CHECK(std::ranges::count_if(report.groups, writes_the_image) == 1);
    // The quotient of the scale and the deviation is not computed again for each pixel.
    CHECK_CONTAINS(to_string(report), "each element of sqrt");
    check_against_reference(g);
  }

  TEST_CASE("convolutions over a large image are right at both ends of each line") {
    // The first reads a picture in planes, the second has groups, and the third has no padding.
    Graph g;
    Value x = relu(layer(g.input("x", f32({"n", 3, 210, 214})), 48, 3, 2));
    x = layer(layer(x, 48, 3, 1, 2) + x, 16, 1);
    const Value weights = g.constant(random_array(f32({5, 16, 2, 3})));
    g.output("y", layer(conv(x, weights, {}, {.strides = {1, 3}, .dilations = {2, 2}}), 2, 1));
    check_against_reference(g, {{{"n", 2}}}, every_isa());
  }

  TEST_CASE("shallow convolutions over a small image are right line by line") {
    Graph g;
    const Value x = layer(g.input("x", f32({"n", 1, 5, 29})), 6, 5);
    g.output("y", layer(relu(layer(x, 40)), 3, 1));
    check_against_reference(g, {{{"n", 1}}, {{"n", 3}}}, every_isa());
  }

  TEST_CASE("an input with many planes is right before each kind of convolution") {
    for (const Shape& image : {Shape{"n", 21, 63, 64}, Shape{"n", 21, "h", "w"}}) {
      Graph g;
      const Value x = g.input("x", f32(image));
      g.output("depthwise", layer(layer(x, 21, 3, 1, 21), 5, 1));
      g.output("winograd", layer(layer(g.input("y", f32(image)), 16), 5, 1));
      g.output("strided", layer(layer(g.input("z", f32({1, 16, 70, 67})), 8, 3, 2), 5, 1));
      check_against_reference(g, {{{"n", 2}, {"h", 9}, {"w", 14}}});
    }
  }

  TEST_CASE("a large image is right if it is very narrow, or if its windows do not overlap") {
    Graph g;
    const Value strip = g.input("strip", f32({1, 3, 4096, 16}));
    const Value few = g.constant(random_array(f32({4, 3, 3, 3})));
    g.output("narrow", conv(strip, few, {}, {.strides = {3, 3}}));
    g.output("tiled", layer(layer(g.input("x", f32({1, 2, 126, 126})), 16, 1), 1, 2, 2));
    check_against_reference(g);
  }

  TEST_CASE("shallow convolutions and pools are right at any symbolic size") {
    Graph g;
    const Value x = relu(layer(g.input("x", f32({"n", 3, "h", "w"})), 16, 3, 2));
    const Value pooled = max_pool(layer(x, 24), {2, 2}, {.pads = {1, 1, 0, 0}});
    g.output("y", layer(pooled, 5, 1));
    check_against_reference(g,
                            {{{"n", 1}, {"h", 1}, {"w", 1}},
                             {{"n", 2}, {"h", 37}, {"w", 14}},
                             {{"n", 1}, {"h", 3}, {"w", 4099}}},
                            every_isa());
  }

  TEST_CASE("a window that fits the padding alone may have an empty image") {
    Graph g;
    const Value x = g.input("x", f32({1, 16, "h", "w"}));
    const Value weights = g.constant(random_array(f32({16, 16, 3, 3})));
    g.output("y", layer(conv(x, weights, {}, {.pads = {2, 1, 2, 1}}), 5, 1));
    check_against_reference(g, {{{"h", 0}, {"w", 4}}, {{"h", 5}, {"w", 1}}});
  }

  TEST_CASE("an epilogue that discards some filters keeps those of the later groups") {
    Graph g;
    const Value x = layer(layer(g.input("x", f32({1, 3, 6, 6})), 8, 1), 128, 3, 1, 2);
    const Value filter = reshape(arange(g, 128), {128, 1, 1});
    const Value kept = where(less(filter, scalar_like(filter, 64)), scalar_like(x, 0), x);
    g.output("y", layer(kept, 4, 1));
    check_against_reference(g, {{}}, every_isa());
  }

  TEST_CASE("the padded copy of one image is computed whatever its symbolic height and width") {
    Graph g;
    g.output("y", layer(g.input("x", f32({1, 3, "h", "w"})), 16));
    check_against_reference(g, {{{"h", 9}, {"w", 40}}, {{"h", 300}, {"w", 70}}});
  }

  TEST_CASE("a shallow lone convolution is right with the pixels of a line as its columns") {
    for (const auto& [taps, stride] : {std::pair(1, 1), {3, 1}, {5, 2}}) {
      Graph g;
      g.output("y", relu(layer(g.input("x", f32({2, 3, 9, Dim("w") + 5})), 13, taps, stride)));
      check_against_reference(g, {{{"w", 0}}, {{"w", 70}}}, every_isa());
    }
  }

  TEST_CASE("a lone convolution has its channels last if the graph puts them there") {
    Graph g;
    const Value patches = layer(g.input("x", f32({"n", 3, 17, 17})), 24, 3, 3);
    g.output("y", softmax(transpose(reshape(patches, {"n", 24, 36}), {0, 2, 1})));
    CHECK(count_of("channels_last_conv", g) == 1);
    check_against_reference(g, {{{"n", 2}}});
  }

  TEST_CASE("an inverted residual keeps its expansion in tiles, unless something else reads that") {
    const auto block = [](const Dim& width, int stride, bool is_read) {
      Graph g;
      const Value wide = layer(relu(g.input("x", f32({"n", 5, 41, width}))), 44, 1);
      g.output("y", layer(relu(layer(wide * sigmoid(wide), 44, 3, stride, 44)), 3, 1));
      if (is_read) g.output("z", mean(wide, {2, 3}));
      return g;
    };
    const auto is_tiled = [](const Graph& graph, const CompileOptions& options = {}) {
      return to_string(explain(graph, options)).find("inverted-residual") != std::string::npos;
    };
    CHECK(is_tiled(block(47, 1, false)));
    CHECK(!is_tiled(block(47, 1, true)));
    CHECK(!is_tiled(block(47, 1, false), {.gpu = parse_gpu("cuda:sm_90")}));
    check_against_reference(block(47, 1, false), {{{"n", 2}}}, every_isa());
    check_against_reference(block("w", 2, false), {{{"n", 1}, {"w", 1}}, {{"n", 2}, {"w", 20}}});
  }

  TEST_CASE("an inverted residual is right whatever moves its pixels before the depthwise layer") {
    const Padding ring{{0, 0, 1, 1}, {0, 0, 1, 1}};
    const std::vector<std::pair<bool, std::function<Value(Value)>>> moves{
        {true, [&](Value x) { return pad(x, ring, scalar_like(x, 2)); }},
        {true, [&](Value x) { return pad(x, ring, "edge"); }},
        {true, [](Value x) { return flip(x, 3); }},
        {false, [](Value x) { return pad(x, {.between = {0, 0, 1, 1}}, scalar_like(x, 0)); }},
        {true, [&](Value x) { return pad(x, ring, "reflect"); }},
        {true, [&](Value x) { return pad(x, ring, "wrap"); }},
        {true, [](Value x) { return slice(x, 3, 0, x.shape()[3] / 2, 2); }}};
    for (const auto& [is_tiled, move] : moves) {
      for (const Dim& width : {Dim(47), Dim("w")}) {
        Graph g;
        const Value wide = relu(layer(g.input("x", f32({1, 5, 41, width})), 44, 1));
        const Value weights = g.constant(random_array(f32({44, 1, 3, 3})));
        g.output("y", layer(conv(move(wide), weights, {}, {}, 44), 3, 1));
        INFO(to_string(g));
        if (width.is_constant())
          CHECK((to_string(explain(g)).find("inverted-residual") != std::string::npos) == is_tiled);
        check_against_reference(g,
                                {width.is_constant() ? Dim::Bindings{} : Dim::Bindings{{"w", 20}}});
      }
    }
  }

  TEST_CASE("an inverted residual is right wherever its padding ends, in either register tile") {
    // A negative padding crops, and a long one holds whole runs.
    for (const auto& [left, right] : {std::pair{0, 2}, {3, 0}, {-2, 1}, {9, 13}}) {
      for (const int channels : {48, 12}) {
        Graph g;
        const Value wide =
            relu(layer(g.input("x", f32({"n", 5, 4096 / channels, 28})), channels, 1));
        const Value padded = pad(wide, {{0, 0, 2, left}, {0, 0, 1, right}}, scalar_like(wide, 3));
        const Value weights = g.constant(random_array(f32({channels, 1, 3, 3})));
        g.output("y", layer(conv(padded, weights, {}, {}, channels), 3, 1));
        INFO(to_string(g));
        CHECK_CONTAINS(to_string(explain(g)), "inverted-residual");
        check_against_reference(g, {{{"n", 1}}});
      }
    }
  }

  TEST_CASE("channels stay last where the graph splits, stacks, flattens or reduces them") {
    const std::vector<std::function<Value(Value)>> blocks{
        [](Value x) { return sum(reshape(x, {"n", 2, 12, 9, 7}), {1}); },
        [](Value x) { return amax(concat({expand_dims(x, 1), expand_dims(relu(x), 1)}, 1), {1}); },
        [](Value x) { return x - mean(x, {1}, true); },
        [](Value x) { return softmax(x, 1); },
        [](Value x) { return softmax(x, 3); },
        [](Value x) { return x * reshape(mean(reshape(x, {"n", 24, 63}), {2}), {"n", 24, 1, 1}); },
        [](Value x) { return layer(x, 48, 3, 1, 24); },
        [](Value x) { return layer(x, 192, 3, 1, 24); },
        [](Value x) { return layer(x, 24, 3, 1, 12); }};
    for (const auto& block : blocks) {
      Graph g;
      g.output("y", layer(block(layer(g.input("x", f32({"n", 3, 9, 7})), 24)), 5, 1));
      const Prepared prepared = prepare(g, CompileOptions{});
      for (const Node& node : prepared.graph.nodes()) {
        const Shape& shape = node.types[0].shape;
        const bool has_channels_first =
            shape.size() > 2 && (shape.back() == 7 || shape.back() == 63);
        CHECK_MESSAGE((!has_channels_first || !node.is_operation() || node.only_reindexes()),
                      node.describe());
      }
      check_against_reference(g, {{{"n", 2}}}, every_isa());
    }
  }

  TEST_CASE("channels stay last through group norms, resizes and transposed convolutions") {
    Graph g;
    const Value scale = g.constant(random_array(f32({8})));
    Value x = group_norm(layer(g.input("x", f32({"n", 3, 6, 5})), 8), scale, scale, 2);
    x = layer(resize(resize(x, 2, 12), 3, 9, {.mode = "linear"}), 8);
    x = conv_transpose(x, g.constant(random_array(f32({8, 4, 2, 2}))), {}, {.strides = {2, 2}});
    g.output("y", layer(x, 2));
    const std::string kernels = to_string(explain(g));
    for (const char* last : {"f32[n, 6, 5, 8]", "f32[n, 12, 9, 8]", "f32[n, 24, 18, 2]"})
      CHECK(kernels.find(last) != std::string::npos);
    for (const char* first : {"f32[n, 8, 6, ", "f32[n, 8, 12, ", "f32[n, 4, 24, "})
      CHECK(kernels.find(first) == std::string::npos);
    check_against_reference(g, {{{"n", 2}}});
  }

  TEST_CASE("a padded signal of one channel may be shorter than a vector") {
    Graph g;
    const Value x = reshape(g.input("x", f32({1, "n"})), {1, 1, "n"});
    g.output("y", layer(layer(x, 1, 3, 2), 2, 1));
    check_against_reference(g, {{{"n", 1}}, {{"n", 9}}, {{"n", 70}}}, every_isa());
  }

  TEST_CASE("a depthwise layer is right by blocks of channels and by whole rows") {
    for (const int stride : {1, 2}) {
      Graph g;
      const Value x = layer(g.input("x", f32({"n", 3, 13, 11})), 150, 3);
      g.output("y", layer(relu(layer(x, 150, 3, stride, 150)), 4, 1));
      std::vector<CompileOptions> settings = every_isa();
      settings.push_back({.knobs = {{"by_blocks", 0}}});
      CHECK(compile(g).knobs.at("by_blocks")[0] == 1);
      check_against_reference(g, {{{"n", 2}}}, settings);
    }
  }

  TEST_CASE("threads divide the channels of a small image, and its rows if they are more") {
    Graph g;
    g.output("y",
             layer(layer(layer(g.input("x", f32({"n", 3, 7, 7})), 150, 1), 150, 5, 1, 150), 4, 1));
    for (const int threads : {2, 11}) {
      runtime::set_thread_count(threads);
      check_against_reference(g, {{{"n", 1}}, {{"n", 3}}},
                              {{.fusion = {.enable_batch_tiling = false}}});
    }
    runtime::set_thread_count(0);
  }

  TEST_CASE("channels stay last through a shuffle, and through the graph's own transposes") {
    for (const int groups : {2, 3}) {
      Graph g;
      const Value x = layer(g.input("x", f32({"n", 3, 9, 7})), 42);
      const Value split = reshape(x, {"n", groups, 42 / groups, 9, 7});
      const Value shuffled = reshape(transpose(split, {0, 2, 1, 3, 4}), x.shape());
      const Value joined =
          concat({slice(shuffled, 1, 0, 21), layer(slice(shuffled, 1, 21, 21), 21, 3, 1, 21)}, 1);
      const Value mixed = moveaxis(softmax(moveaxis(joined, 1, 3)), 3, 1);
      g.output("y", layer(layer(mixed * 2 + mixed * mixed, 42, 3, 1, 42), 5, 1));
      const Prepared prepared = prepare(g, CompileOptions{});
      for (const Node& node : prepared.graph.nodes()) {
        const bool has_channels_first = node.types[0].shape == x.shape();
        CHECK_MESSAGE((!has_channels_first || node.only_reindexes()), node.describe());
      }
      check_against_reference(g, {{{"n", 2}}});
    }
  }

  TEST_CASE("the range of a whole image is found with its channels last") {
    Graph g;
    const Value x = layer(g.input("x", f32({"n", 3, 9, 7})), 20);
    g.output("y", layer(x / (amax(x) - amin(x, {0, 1, 2, 3}, true)), 5, 1) + amin(x, {1}, true));
    const Prepared prepared = prepare(g, CompileOptions{});
    for (const Node& node : prepared.graph.nodes()) {
      if (node.access.family == Family::reduction && product(node.types[0].shape) == 1)
        CHECK(node.operands[0].shape().back() == 20);
    }
    check_against_reference(g, {{{"n", 2}}});
  }

  TEST_CASE("channels stay last through pools, gates, slices, joins and depthwise layers") {
    for (const Shape& picture : {Shape{45}, Shape{21, 18}, Shape{9, 8, 10}}) {
      Graph g;
      const size_t axes = picture.size();
      const Axes spatial = axis_range(2, static_cast<int>(axes) + 2);
      const Window padded{.strides = std::vector<int64_t>(axes, 2), .pads = Shape(2 * axes, 1)};
      Value x = relu(layer(g.input("x", f32(joined(Shape{"n", 3}, picture))), 20, 3, 2));
      x = max_pool(x, std::vector<int64_t>(axes, 3), padded);
      x = concat({layer(x, 20, 3, 1, 20), slice(x, 1, 3, 12)}, 1);
      x = x * sigmoid(layer(mean(x, {spatial.begin(), spatial.end()}, true), 32, 1) * 0.01);
      g.output("between", x);
      x = layer(average_pool(x, std::vector<int64_t>(axes, 2), padded), 32);
      g.output("y", layer(layer(x, 8, 1), 8, 3, 1, 2));
      INFO(to_string(g));
      CHECK(count_of("channels_last_conv", g) == 6);
      check_against_reference(g, {{{"n", 2}}});
    }
  }
}

}  // namespace
}  // namespace fusewright::test
