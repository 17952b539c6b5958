#pragma once

#include <protozero/pbf_reader.hpp>

#include <string_view>
#include <vector>

#include <fusewright/dsl/error.h>

namespace fusewright::onnx {

/// A protobuf message, read field by field. protozero only asserts that a field has the expected
/// encoding; this refuses one that has not, and turns protozero's exceptions into ours.
class Message {
  using Encoding = protozero::pbf_wire_type;

  template <typename Action>
  static auto guarded(const Action& action) try {
    return action();
  } catch (const protozero::exception&) {
    fail("it is truncated, damaged or another kind of file");
  }

  template <typename Getter>
  auto get(Encoding expected, Getter getter) {
    require(reader_.wire_type() == expected, "it is damaged or another kind of file");
    return guarded([&] { return (reader_.*getter)(); });
  }

 public:
  explicit Message(std::string_view bytes) : reader_(bytes.data(), bytes.size()) {}

  bool next() {
    return guarded([&] { return reader_.next(); });
  }
  /// Skips to the next occurrence of `field`.
  bool next(uint32_t field) {
    return guarded([&] { return reader_.next(field); });
  }
  void skip() {
    guarded([&] { reader_.skip(); });
  }
  [[nodiscard]] uint32_t field() const { return reader_.tag(); }

  int64_t integer() { return get(Encoding::varint, &protozero::pbf_reader::get_int64); }
  float single() { return get(Encoding::fixed32, &protozero::pbf_reader::get_float); }
  std::string_view bytes() {
    const auto view = get(Encoding::length_delimited, &protozero::pbf_reader::get_view);
    return {view.data(), view.size()};
  }
  Message nested() { return Message(bytes()); }

  // A repeated field may be packed, or come one value at a time.

  void append_integers(std::vector<int64_t>& values) {
    if (reader_.wire_type() != Encoding::length_delimited) return values.push_back(integer());
    guarded([&] {
      for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
    });
  }

  template <typename T>
  void append_floats(std::vector<double>& values) {
    const bool packed = reader_.wire_type() == Encoding::length_delimited;
    if constexpr (std::is_same_v<T, float>) {
      if (!packed) return values.push_back(single());
      for (const T value :
           get(Encoding::length_delimited, &protozero::pbf_reader::get_packed_float)) {
        values.push_back(value);
      }
    } else {
      if (!packed) {
        return values.push_back(get(Encoding::fixed64, &protozero::pbf_reader::get_double));
      }
      for (const T value :
           get(Encoding::length_delimited, &protozero::pbf_reader::get_packed_double)) {
        values.push_back(value);
      }
    }
  }

 private:
  protozero::pbf_reader reader_;
};

}  // namespace fusewright::onnx
