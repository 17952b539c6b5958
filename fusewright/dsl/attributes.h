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

  /// Every attribute that was listed, with defaults filled in. Refuses a given one that was not.
  [[nodiscard]] Attrs complete() const;

 private:
  template <typename T>
  void bind(const char* name, T& field, const char* expected);

  const Attrs& given_;
  Attrs listed_;
};

}  // namespace fusewright
