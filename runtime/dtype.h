#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace fusewright {

/// The type of a tensor's elements. A `boolean` takes one byte, which holds 0 or 1.
enum class DType : uint8_t { f32, f16, bf16, f64, i8, i16, i32, i64, u8, u16, u32, u64, boolean };

enum class DTypeKind : uint8_t { floating, signed_integer, unsigned_integer, boolean };

struct DTypeInfo {
  DType dtype;
  const char* name;
  DTypeKind kind;
  int bytes;
};

inline constexpr std::array<DTypeInfo, 13> all_dtypes{{
    {DType::f32, "f32", DTypeKind::floating, 4},
    {DType::f16, "f16", DTypeKind::floating, 2},
    {DType::bf16, "bf16", DTypeKind::floating, 2},
    {DType::f64, "f64", DTypeKind::floating, 8},
    {DType::i8, "i8", DTypeKind::signed_integer, 1},
    {DType::i16, "i16", DTypeKind::signed_integer, 2},
    {DType::i32, "i32", DTypeKind::signed_integer, 4},
    {DType::i64, "i64", DTypeKind::signed_integer, 8},
    {DType::u8, "u8", DTypeKind::unsigned_integer, 1},
    {DType::u16, "u16", DTypeKind::unsigned_integer, 2},
    {DType::u32, "u32", DTypeKind::unsigned_integer, 4},
    {DType::u64, "u64", DTypeKind::unsigned_integer, 8},
    {DType::boolean, "bool", DTypeKind::boolean, 1},
}};

constexpr const char* name_of(DType dtype) { return all_dtypes[static_cast<size_t>(dtype)].name; }
constexpr DTypeKind kind_of(DType dtype) { return all_dtypes[static_cast<size_t>(dtype)].kind; }
constexpr int size_of(DType dtype) { return all_dtypes[static_cast<size_t>(dtype)].bytes; }
constexpr bool is_float(DType dtype) { return kind_of(dtype) == DTypeKind::floating; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::boolean; }

}  // namespace fusewright
