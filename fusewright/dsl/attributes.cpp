#include <fusewright/dsl/attributes.h>

#include <algorithm>

namespace fusewright {

std::string to_string(const Attr& attr) {
  if (const auto* text = std::get_if<std::string>(&attr)) return fmt::format("{:?}", *text);
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, attr);
}

template <typename T>
void Attributes::bind(const char* name, T& field, const char* expected) {
  if (const auto given = given_.find(name); given != given_.end()) {
    Attr value = given->second;
    // An integer also serves as a number, and as a list of one.
    if (const auto* integer = std::get_if<int64_t>(&given->second)) {
      if constexpr (std::is_same_v<T, double>) value = static_cast<double>(*integer);
      if constexpr (std::is_same_v<T, Shape>) value = Shape{*integer};
    }
    require(std::holds_alternative<T>(value), "attribute \"{}\" must be {} but is {}", name,
            expected, to_string(value));
    field = std::get<T>(value);
  }
  listed_[name] = field;
}

void Attributes::integer(const char* name, int64_t& field) { bind(name, field, "an integer"); }
void Attributes::number(const char* name, double& field) { bind(name, field, "a number"); }
void Attributes::text(const char* name, std::string& field) { bind(name, field, "text"); }
void Attributes::dims(const char* name, Shape& field) { bind(name, field, "a list of extents"); }

void Attributes::integers(const char* name, std::vector<int64_t>& field) {
  Shape list(field.begin(), field.end());
  bind(name, list, "a list of integers");
  require(is_constant(list), "attribute \"{}\" must be a list of integers but is {}", name, list);
  field.clear();
  for (const Dim& entry : list) field.push_back(entry.value());
}

void Attributes::flag(const char* name, bool& field) {
  auto value = static_cast<int64_t>(field);
  bind(name, value, "0 or 1");
  field = value != 0;
}

void Attributes::dim(const char* name, Dim& field) {
  Shape list{field};
  bind(name, list, "an extent");
  require(list.size() == 1, "attribute \"{}\" must be one extent but is {}", name, list);
  field = list[0];
}

void Attributes::choice(const char* name, std::string& field,
                        const std::vector<std::string_view>& choices) {
  text(name, field);
  require(std::ranges::count(choices, field) > 0, "attribute \"{}\" is {:?} but must be one of {}",
          name, field, choices);
}

void Attributes::dtype(const char* name, DType& field) {
  std::string value = name_of(field);
  bind(name, value, "the name of an element type");
  field = parse_dtype(value);
}

Attrs Attributes::complete() const {
  for (const auto& [name, value] : given_) {
    if (listed_.contains(name)) continue;
    std::vector<std::string> known;
    for (const auto& entry : listed_) known.push_back(entry.first);
    fail("there is no attribute {:?}; the attributes are {}", name, known);
  }
  return listed_;
}

}  // namespace fusewright
