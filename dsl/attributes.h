#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <fusewright/dsl/type.h>

namespace fusewright {

/// One attribute's value. A list of integers is a Shape of constants.
using Attr = std::variant<int64_t, double, std::string, Shape>;
using Attrs = std::map<std::string, Attr>;

std::string to_string(const Attr& attr);

/// One attribute, as its op lists it. The kind tells the search for sharding rules which values to
/// try, and how to read them.
struct Attribute {
  enum Kind : uint8_t {
    integer,
    integers,
    flag,
    number,
    text,
    choice,
    extent,
    extents,
    axis,          ///< Of the first operand.
    axes,          ///< Of the first operand. None means all.
    order,         ///< A permutation of those. None means reversed.
    result_axis,   ///< Of the result.
    result_shape,  ///< A rank that computes a shard of the result is given that shard's shape.
  };
  std::string name;
  Kind kind = integer;
  Attr value;
  std::vector<std::string> choices;
};

/// What an op's `attributes` method lists its fields to. Each call sets the field from the given
/// attribute of that name, if there is one, and records the field's value.
class Attributes {
 public:
  explicit Attributes(const Attrs& given) : given_(given) {}

  void integer(const char* name, int64_t& field);
  void integers(const char* name, std::vector<int64_t>& field);
  void flag(const char* name, bool& field);
  void number(const char* name, double& field);
  void text(const char* name, std::string& field);
  /// Text that must be one of `choices`.
  void choice(const char* name, std::string& field, const std::vector<std::string_view>& choices);
  void dtype(const char* name, DType& field);
  void dim(const char* name, Dim& field);
  void dims(const char* name, Shape& field);
  void axis(const char* name, int64_t& field);
  void axes(const char* name, std::vector<int64_t>& field);
  void order(const char* name, std::vector<int64_t>& field);
  void result_shape(const char* name, Shape& field);
  /// For an op whose attributes are data, and not fields.
  void any(Attribute& attribute);

  /// Every attribute that was listed, with defaults filled in. Refuses a given one that was not.
  [[nodiscard]] Attrs complete() const;
  [[nodiscard]] const std::vector<Attribute>& listed() const { return listed_; }

 private:
  template <typename T>
  void bind(const char* name, Attribute::Kind kind, T& field, const char* expected);
  void bind_integers(const char* name, Attribute::Kind kind, std::vector<int64_t>& field);

  const Attrs& given_;
  std::vector<Attribute> listed_;
};

}  // namespace fusewright
