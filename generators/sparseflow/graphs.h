// The kernels of the SparseFlow library. Each is a graph of one op, which the generators take
// through the compiler's own merging and scheduling.
#pragma once

#include <string>

#include <fusewright/ops/ops.h>

namespace fusewright::sparseflow {

/// What the command calls the graph of all these kernels.
inline constexpr std::string_view model_name = "sparseflow";

/// Takes M, K and N, and a, b and mask. The names of the tensors end in `suffix`.
inline Graph matmul_graph(DType dtype, int n, int m, Graph graph = Graph(),
                          const std::string& suffix = "") {
  const Value a = graph.input("a" + suffix, {dtype, {"M", "K"}});
  const Value b = graph.input("b" + suffix, {dtype, {"K", "N"}});
  const Value mask = graph.input("mask" + suffix, i32({ceil_div("M", 32)}));
  graph.output("c" + suffix, masked_matmul(a, b, mask, n, m));
  return graph;
}

/// One segment's lookups. Takes rows, width, batch and lookups, and table and ids.
inline Graph gather_graph(DType dtype, Graph graph = Graph(), const std::string& suffix = "") {
  const Value table = graph.input("table" + suffix, {dtype, {"rows", "width"}});
  const Value ids = graph.input("ids" + suffix, i64({"batch", "lookups"}));
  graph.output("out" + suffix, gather(table, ids, 0, BadIds::zeros));
  return graph;
}

/// All the kernels for x86 side by side, to tune or to time.
inline Graph library_graph() {
  Graph graph;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    graph = matmul_graph(dtype, 2, 4, std::move(graph), "_" + to_string(dtype));
  }
  for (const DType bits : {DType::u32, DType::u16}) {
    graph = gather_graph(bits, std::move(graph), "_" + to_string(bits));
  }
  return graph;
}

inline Dim::Bindings usual_sizes() {
  return {{"M", 512},    {"K", 512},      {"N", 512},    {"rows", 100'000},
          {"width", 64}, {"batch", 2048}, {"lookups", 1}};
}

}  // namespace fusewright::sparseflow
