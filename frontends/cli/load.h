// From the words of the command line to the compiler's arguments.
#pragma once

#include <string>
#include <vector>

#include <fusewright/frontends/cli/arguments.h>
#include <fusewright/generators/compile.h>

namespace fusewright::cli {

/// Reads the files of NAME=FILE pairs.
Feed read_feed(const std::vector<std::string>& pairs);

/// `i64[4, n]`; or `4,n`, which is f32.
TensorType parse_type(const std::string& text);

/// Reads each NAME=VALUE as the kind of value that its default is.
Attrs parse_attrs(const std::vector<std::string>& pairs, Attrs defaults);

/// The graph that `model` names. Inputs that a shape depends on are fixed at their values in
/// `feed`, and leave it.
Graph load_graph(const std::string& model, const Arguments& arguments, Feed& feed);

/// The sizes from --dim, each of which must name a symbol of `graph`.
Dim::Bindings dims_for(const Graph& graph, const Arguments& arguments);

/// The same where each may have several sizes: every combination.
std::vector<Dim::Bindings> all_dims_for(const Graph& graph, const Arguments& arguments);

/// For the commands that have no inputs, where --dim fixes a size in the compiled code.
std::pair<Graph, CompileOptions> load_for_compiling(const Arguments& arguments);

/// Everything but the dims. Without --ranks there are `world`, if that is known.
sharding::ShardOptions shard_options(const Arguments& arguments, std::optional<int> world = {});

/// With --shard, the part of --rank, at the sizes that `dims` had; or else the graph as it is.
Graph one_ranks_part(Graph graph, const Arguments& arguments, Dim::Bindings& dims);

/// Everything but the dims.
CompileOptions compile_options(const Arguments& arguments);

}  // namespace fusewright::cli
