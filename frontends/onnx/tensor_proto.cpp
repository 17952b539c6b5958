#include <fusewright/frontends/onnx/tensor_proto.h>

#include <numeric>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include <fusewright/frontends/onnx/wire.h>

namespace fusewright::onnx {
namespace {

namespace fs = std::filesystem;

struct ElementType {
  const char* name;
  std::optional<DType> dtype;
  std::optional<NarrowType> narrow;
};

/// TensorProto.DataType, by number.
constexpr std::array<ElementType, 27> element_types{{
    {"undefined"},
    {"float", DType::f32},
    {"uint8", DType::u8},
    {"int8", DType::i8},
    {"uint16", DType::u16},
    {"int16", DType::i16},
    {"int32", DType::i32},
    {"int64", DType::i64},
    {"string"},
    {"bool", DType::boolean},
    {"float16", DType::f16},
    {"double", DType::f64},
    {"uint32", DType::u32},
    {"uint64", DType::u64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::bf16},
    {"float8e4m3fn", {}, NarrowType{8, DType::f32, "e4m3fn"}},
    {"float8e4m3fnuz", {}, NarrowType{8, DType::f32, "e4m3fnuz"}},
    {"float8e5m2", {}, NarrowType{8, DType::f32, "e5m2"}},
    {"float8e5m2fnuz", {}, NarrowType{8, DType::f32, "e5m2fnuz"}},
    {"uint4", {}, NarrowType{4, DType::u8, "unsigned"}},
    {"int4", {}, NarrowType{4, DType::i8, "signed"}},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", {}, NarrowType{2, DType::u8, "unsigned"}},
    {"int2", {}, NarrowType{2, DType::i8, "signed"}},
}};

/// The fields of a TensorProto.
struct Fields {
  std::vector<int64_t> extents;
  int64_t element_type = 0;
  std::optional<std::string_view> raw;
  std::vector<double> numbers;
  std::vector<int64_t> integers;  // also the bits of 16-bit floats
  std::map<std::string_view, std::string_view> external;
  bool is_external = false;
};

Fields read_fields(Message message) {
  Fields fields;
  while (message.next()) {
    switch (message.field()) {
      case 1: message.append_integers(fields.extents); break;
      case 2: fields.element_type = message.integer(); break;
      case 4: message.append_floats<float>(fields.numbers); break;
      case 10: message.append_floats<double>(fields.numbers); break;
      case 5:
      case 7:
      case 11: message.append_integers(fields.integers); break;
      case 9: fields.raw = message.bytes(); break;
      case 13: {
        std::array<std::string_view, 2> entry;
        for (Message pair = message.nested(); pair.next();) {
          std::string_view& part = entry[pair.field() == 1 ? 0 : 1];
          part = pair.bytes();
        }
        fields.external[entry[0]] = entry[1];
        break;
      }
      case 14: fields.is_external = message.integer() == 1; break;
      default: message.skip();
    }
  }
  return fields;
}

Array over(const TensorType& type, const MappedFile& file, std::string_view bytes) {
  require(bytes_of(type) == bytes.size(), "{} takes {} bytes but there are {}", type,
          bytes_of(type), bytes.size());
  return Array::mapped(type, {file.owner, bytes.data()});
}

bool lies_under(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// Links count where they lead. In a model hub's cache the model and its data are both links, into
/// folders of blobs. So if the model is one, a link to data may lead anywhere under the folder that
/// holds both ends of the model's.
fs::path locate_external(std::string_view location, const fs::path& model) {
  const fs::path relative = fs::path(location).lexically_normal();
  const auto resolved = [](const fs::path& path) {
    std::error_code error;
    fs::path real = fs::weakly_canonical(fs::absolute(path), error);
    require(!error, "cannot read {:?}: {}", path.string(), error.message());
    return real;
  };
  fs::path path = model.parent_path() / relative;
  const fs::path folder = resolved(fs::absolute(model).parent_path());
  const fs::path real_folder = resolved(model).parent_path();
  const auto is_inside = [&] {
    std::error_code ignored;
    if (lies_under(resolved(path), folder) || lies_under(resolved(path), real_folder)) return true;
    const fs::path cache = std::accumulate(
        folder.begin(), std::ranges::mismatch(folder, real_folder).in1, fs::path(), std::divides());
    return fs::is_symlink(path, ignored) && cache.has_relative_path() &&
           lies_under(resolved(path), cache);
  };
  require(!relative.empty() && relative.is_relative() && *relative.begin() != ".." &&
              location.find('\0') == std::string_view::npos && is_inside(),
          "its external data is at {:?}, which is outside the model's folder", location);
  return path;
}

Array read_external(const TensorType& type, Fields& fields, const fs::path& path,
                    const MappedFile& file) {
  const auto number = [&](const char* key, uint64_t value) {
    const std::string_view text = fields.external[key];
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    require(text.empty() || (error == std::errc() && end == text.end()), "its external {} is {:?}",
            key, text);
    return value;
  };
  const uint64_t offset = number("offset", 0);
  const uint64_t length = number("length", bytes_of(type).value());
  require(offset <= file.bytes.size() && length <= file.bytes.size() - offset,
          "it needs {} bytes at offset {} of {:?}, which has only {}", length, offset,
          path.string(), file.bytes.size());
  return over(type, file, file.bytes.substr(offset, length));
}

}  // namespace

DType dtype_of(int64_t element_type) {
  require(element_type >= 0 && element_type < std::ssize(element_types),
          "element type number {} is not supported", element_type);
  const auto& [name, dtype, narrow] = element_types.at(element_type);
  require(!narrow, "element type {} is supported only inside a model; cast or dequantize it there",
          name);
  if (!dtype) fail("element type {} is not supported", name);
  return *dtype;
}

std::optional<NarrowType> narrow_type_of(int64_t element_type) {
  const bool is_known = element_type >= 0 && element_type < std::ssize(element_types);
  return is_known ? element_types.at(element_type).narrow : std::nullopt;
}

std::optional<NarrowTensor> narrow_tensor_of(TensorBytes tensor) {
  Message message(tensor.message);
  const std::optional<NarrowType> type =
      message.next(2) ? narrow_type_of(message.integer()) : std::nullopt;
  if (!type) return std::nullopt;
  const std::vector<int64_t> extents = read_fields(Message(tensor.message)).extents;
  return NarrowTensor{*type, {extents.begin(), extents.end()}};
}

std::string name_of(TensorBytes tensor) {
  Message message(tensor.message);
  return message.next(8) ? std::string(message.bytes()) : "";
}

Array decode(TensorBytes tensor, const MappedFile& file, const fs::path& path,
             ExternalFiles& external, bool as_bytes) {
  Fields fields = read_fields(Message(tensor.message));
  TensorType type{as_bytes ? DType::u8 : dtype_of(fields.element_type),
                  {fields.extents.begin(), fields.extents.end()}};
  require_within_limits(type);
  require(std::ranges::all_of(type.shape, &Dim::is_nonnegative), "its shape is {}", type.shape);
  if (const int count = as_bytes ? 8 / narrow_type_of(fields.element_type).value().bits : 1;
      count > 1) {
    if (type.rank() > 0 && type.shape.back() % count == 0) {
      type.shape.back() = type.shape.back() / count;
    } else {
      type.shape = {ceil_div(product(type.shape), count)};
    }
  }
  if (fields.is_external) {
    const fs::path data = locate_external(fields.external["location"], path);
    if (!external.contains(data)) external.emplace(data, map_file(data));
    return read_external(type, fields, data, external.at(data));
  }
  if (fields.raw) return over(type, file, *fields.raw);

  const bool as_numbers = type.dtype == DType::f32 || type.dtype == DType::f64;
  const size_t count = as_numbers ? fields.numbers.size() : fields.integers.size();
  require(product(type.shape) == count, "{} has {} elements but there are {}", type,
          product(type.shape), count);
  if (as_numbers) return {type, fields.numbers};
  Array array(type);
  const size_t size = size_of(type.dtype);
  for (size_t i = 0; i < count; ++i) {
    if (type.dtype == DType::boolean) fields.integers[i] = fields.integers[i] != 0 ? 1 : 0;
    std::memcpy(static_cast<char*>(array.data()) + i * size, &fields.integers[i], size);
  }
  return array;
}

std::string encode(const Array& array, const std::string& name) {
  require(array.bytes() < INT32_MAX, "{} is too large for a protobuf file", array.type());
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  for (const Dim& extent : array.shape()) writer.add_int64(1, extent.value());
  writer.add_int64(
      2, std::ranges::find(element_types, std::optional(array.dtype()), &ElementType::dtype) -
             element_types.begin());
  writer.add_string(8, name);
  writer.add_bytes(9, static_cast<const char*>(array.data()), array.bytes());
  return bytes;
}

}  // namespace fusewright::onnx
