#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <fusewright/generators/gpu/code.h>

namespace fusewright::gpu {

using Halide::Expr;
/// One name or literal for each lane of a vector.
using Lanes = std::vector<std::string>;

/// The dialect's name for one lane of `type`.
std::string type_name(const Halide::Type& type);

struct Memory {
  enum Place : uint8_t { global, shared, local };
  std::string name;
  Place place;
  bool is_aligned = true;  ///< It starts at a multiple of 16 bytes.
};

/// Prints expressions as one assignment for each operation and lane. A GPU's vectors are in its
/// loads and stores alone. Each value is printed where it is first needed, so that a load under a
/// condition stays under it.
class ValuePrinter {
 public:
  explicit ValuePrinter(Code& code) : code_(code) {}

  /// `value` must hold no `let`.
  Lanes print(const Expr& value);
  void store(const Halide::Internal::Store& store);
  /// Must be called after each statement, which may have changed what a load gives.
  void forget() { known_.assign(1, {}); }

  std::map<std::string, Lanes> variables;
  std::map<std::string, Memory> memory;

 private:
  /// A run of lanes that lie side by side in memory, and that one instruction can move.
  struct Wide {
    int lanes = 1;
    bool aligned = false;
  };

  std::string lane(const Expr& value, int i);
  std::string compute(const Expr& value, int i);
  std::string define(const Halide::Type& type, const std::string& text);
  void remember(const Expr& value, int i, const std::string& name);
  void nested(const std::string& head, const std::function<void()>& body);

  std::string branch(const Halide::Internal::Call& call, int i);
  std::string load(const Halide::Internal::Load& load, int i);
  [[nodiscard]] Wide wide(const std::string& name, const Expr& index, const Halide::Type& type,
                          const Halide::Internal::ModulusRemainder& alignment) const;
  /// Runs `whole` if all `count` lanes from `first` are on, and otherwise `single` for those that
  /// are.
  void under(const Expr& predicate, int first, int count, const std::function<void()>& whole,
             const std::function<void(int)>& single);

  Code& code_;
  std::vector<std::map<Expr, Lanes, Halide::ExprCompare>> known_{1};  // for each open scope
  std::map<Expr, Expr, Halide::ExprCompare> simpler_;
  bool lane_by_lane_ = false;  // inside a branch that other lanes may not take
};

}  // namespace fusewright::gpu
