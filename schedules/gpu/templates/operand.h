// How an operand of a tensor-core template gets from global to shared memory. The counterpart on
// the device is generators/gpu/templates/loader.h.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/schedules/gpu/templates/problem.h>

namespace fusewright::gpu {

/// The type in which a matrix instruction takes its operands: `FwElement`. An f32 takes three TF32
/// products on NVIDIA's GPUs.
enum class Element : uint8_t { f16, bf16, tf32, f32, i8 };

/// The narrowest that holds all of these f32 values, or that `precision` allows.
Element element_for(const Kernel& k, const std::vector<Expr>& values, Precision precision);
inline Element element_for(const Kernel& k, const std::vector<Expr>& values) {
  return element_for(k, values, k.precision());
}
DType stored_type(Element element);
/// The name of the instruction that multiplies them, or "" if the GPU has none.
std::string matrix_instruction(const Gpu& gpu, Element element, bool wgmma);
/// Whether the GPU has one, and the knob `tensor_cores` allows it.
bool uses_tensor_cores(Kernel& k, Element element);
/// Declares the problem's `element_type`.
void declare_element(Problem& problem, Element element);
/// Declares the warpgroups of a wgmma template. The consumers share the registers that the producer
/// leaves; with 0 for the producer, all warps keep what they were launched with.
void declare_warpgroups(Problem& problem, int consumers, int producer_registers);

/// Each is open to an operand only if those before it are.
enum class Copy : uint8_t { registers, async, tma };

class Operand {
 public:
  using Value = std::function<Expr(const Expr& batch, const Expr& mn, const Expr& k)>;

  struct Setup {
    Value value;  ///< Expanded, in f32 or i32.
    Dim batches, mn, k;
    Shape extents;          ///< Of the axes that k runs over.
    bool along_mn = false;  ///< Its reads seem to be contiguous along mn, and not along k.
    bool may_pack = true;
    /// For gathered rows: whether an mn stands for a row, and for which.
    std::function<Expr(const Expr& mn)> exists, row;
  };
  /// What a template's configuration asks of it.
  struct Tiling {
    int mn = 0, k = 0;
    Copy best = Copy::async;    ///< The best that the template takes.
    bool k_major_only = false;  ///< As wgmma needs of TF32, and `ldmatrix` of bytes.
    bool split = false;         ///< It is stored as TF32 values and remainders.
  };

  /// A constant that is not K-major and aligned is packed at compile time, as [batch, mn, k].
  /// One that is stored narrower than the element stays so, and is decoded as it is loaded.
  Operand(Kernel& k, Setup setup, Element element);

  /// Finds the best way to copy it, under the problem's divisibility.
  void analyze(Problem& problem);
  [[nodiscard]] Copy copy(const Tiling& tiling) const;
  /// Adds its functors as operand `index`, and returns its `FwOperand` type.
  std::string define(Problem& problem, int index, const Tiling& tiling) const;

 private:
  /// Its value at a functor's parameters, in the stored type.
  Expr access(FunctorLowering& lowering, bool k_major, bool clamps_mn, bool clamps_k) const;
  [[nodiscard]] std::optional<Copy> direct_copy(Problem& problem, bool k_major) const;
  void pack(Kernel& k);
  bool keep_narrow(Kernel& k, const Dim& batches);
  void define_tma(Problem& problem, int index, const Tiling& tiling) const;
  void define_chunks(Problem& problem, int index, const Tiling& tiling, bool k_major) const;
  [[nodiscard]] int lanes() const { return 16 / size_of(stored_type(element_)); }

  Setup setup_;
  Element element_;
  Copy copy_ = Copy::registers;
  bool k_major_ = true;
};

}  // namespace fusewright::gpu
