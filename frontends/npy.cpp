#include <fusewright/frontends/npy.h>

#include <algorithm>
#include <charconv>
#include <regex>

namespace fusewright::npy {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t longest_header = 4096;

/// NumPy's code for a type, less the byte order: "f4".
std::string code_of(DType dtype) {
  return fmt::format("{}{}", std::string_view("fiub")[static_cast<size_t>(kind_of(dtype))],
                     size_of(dtype));
}

struct Header {
  TensorType type;
  bool big_endian = false;
  bool fortran_order = false;
};

/// An entry of the header's dictionary.
class Field {
 public:
  Field(const std::string& key, const std::string& value)
      : key_(key), pattern_("['\"]" + key + "['\"]\\s*:\\s*" + value) {}

  [[nodiscard]] std::string in(const std::string& text) const {
    std::smatch match;
    require(std::regex_search(text, match, pattern_), "its header has no plain {}", key_);
    return match.str(1);
  }

 private:
  std::string key_;
  std::regex pattern_;
};

Header parse_header(const std::string& text) {
  static const Field descr_field("descr", "['\"]([^'\"]+)['\"]");
  static const Field order_field("fortran_order", "(True|False)");
  static const Field shape_field("shape", R"(\(\s*((\d+L?\s*,\s*)*(\d+L?\s*)?)\))");
  static const std::regex digits(R"(\d+)");

  const std::string descr = descr_field.in(text);
  const auto* info = std::ranges::find_if(all_dtypes, [&](const DTypeInfo& each) {
    return can_hold(each.dtype) && descr.find_first_of("<>|=") == 0 &&
           descr.substr(1) == code_of(each.dtype);
  });
  require(info != all_dtypes.end(), "its element type {:?} is not supported", descr);

  Header header{{info->dtype}, descr[0] == '>', order_field.in(text) == "True"};
  const std::string shape = shape_field.in(text);
  for (std::sregex_iterator next(shape.begin(), shape.end(), digits), end; next != end; ++next) {
    const std::string number = next->str();
    int64_t extent = 0;
    require(std::from_chars(number.data(), number.data() + number.size(), extent).ec == std::errc(),
            "its shape has an extent of {}", number);
    header.type.shape.emplace_back(extent);
  }
  require_within_limits(header.type);
  return header;
}

/// A copy in our byte order and our order of axes.
Array rearrange(const Header& header, const Array& stored) {
  const std::string_view source(static_cast<const char*>(stored.data()), stored.bytes());
  Array array(header.type);
  const size_t size = size_of(array.dtype());
  for (int64_t i = 0; i < array.size(); ++i) {
    int64_t from = header.fortran_order ? 0 : i;
    int64_t rest = i;
    for (int axis = header.fortran_order ? header.type.rank() : 0; axis-- > 0;) {
      const int64_t extent = header.type.shape[axis].value();
      from = from * extent + rest % extent;
      rest /= extent;
    }
    char* element = static_cast<char*>(array.data()) + i * size;
    source.copy(element, size, from * size);
    if (header.big_endian) std::reverse(element, element + size);
  }
  return array;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }
bool can_hold(DType dtype) { return dtype != DType::bf16; }

Array decode(const MappedFile& file) {
  std::string_view rest = file.bytes;
  const auto take = [&](size_t count) {
    require(count <= rest.size(), "it is truncated");
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(count);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(magic.size() + 2)[magic.size()]);
  require(version >= 1 && version <= 3, "it has .npy format {}, which is not supported", version);
  uint32_t length = 0;
  take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  require(length <= longest_header, "its header has {} bytes, and the limit is {}", length,
          longest_header);
  const Header header = parse_header(std::string(take(length)));
  require(bytes_of(header.type) == rest.size(), "{} takes {} bytes but there are {}", header.type,
          bytes_of(header.type), rest.size());
  const Array stored = Array::mapped(header.type, {file.owner, rest.data()});
  return header.big_endian || header.fortran_order ? rearrange(header, stored) : stored;
}

std::string header(const TensorType& type) {
  std::string text = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 size_of(type.dtype) == 1 ? '|' : '<', code_of(type.dtype),
                                 fmt::join(type.shape, ", "), type.rank() == 1 ? "," : "");
  // The elements start on a multiple of 64 bytes.
  const size_t prefix = magic.size() + 4;
  text.resize((prefix + text.size() + 64) / 64 * 64 - prefix, ' ');
  text.back() = '\n';
  return std::string(magic) + '\1' + '\0' + static_cast<char>(text.size() % 256) +
         static_cast<char>(text.size() / 256) + text;
}

}  // namespace fusewright::npy
