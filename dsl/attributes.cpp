#include <fusewright/dsl/attributes.h>

#include <algorithm>
#include <array>

namespace fusewright {

std::string to_string(const Attr& attr) {
  if (const auto* text = std::get_if<std::string>(&attr)) return fmt::format("{:?}", *text);
  return std::visit([](const auto& value) { return fmt::format("{}", value); }, attr);
}

template <typename T>
void Attributes::bind(const char* name, Attribute::Kind kind, T& field, const char* expected) {
  if (const auto given = given_.find(name); given != given_.end()) {
    Attr value = given->second;
    // An integer also serves as a number, and as a list of one.
    if (const auto* integer = std::get_if<int64_t>(&given->second)) {
      if constexpr (std::is_same_v<T, double>) value = static_cast<double>(*integer);
      // In a template, Clang 19 takes the integer of `Shape{n}` for a length.
      if constexpr (std::is_same_v<T, Shape>) value = Shape{Dim(*integer)};
    }
    require(std::holds_alternative<T>(value), "attribute \"{}\" must be {} but is {}", name,
            expected, to_string(value));
    field = std::get<T>(value);
  }
  listed_.push_back({name, kind, field});
}

void Attributes::bind_integers(const char* name, Attribute::Kind kind,
                               std::vector<int64_t>& field) {
  Shape list(field.begin(), field.end());
  bind(name, kind, list, "a list of integers");
  require(is_constant(list), "attribute \"{}\" must be a list of integers but is {}", name, list);
  field.clear();
  for (const Dim& entry : list) field.push_back(entry.value());
}

void Attributes::integer(const char* name, int64_t& field) {
  bind(name, Attribute::integer, field, "an integer");
}

void Attributes::axis(const char* name, int64_t& field) {
  bind(name, Attribute::axis, field, "an integer");
}

void Attributes::number(const char* name, double& field) {
  bind(name, Attribute::number, field, "a number");
}

void Attributes::text(const char* name, std::string& field) {
  bind(name, Attribute::text, field, "text");
}

void Attributes::dims(const char* name, Shape& field) {
  bind(name, Attribute::extents, field, "a list of extents");
}

void Attributes::result_shape(const char* name, Shape& field) {
  bind(name, Attribute::result_shape, field, "a list of extents");
}

void Attributes::integers(const char* name, std::vector<int64_t>& field) {
  bind_integers(name, Attribute::integers, field);
}

void Attributes::axes(const char* name, std::vector<int64_t>& field) {
  bind_integers(name, Attribute::axes, field);
}

void Attributes::order(const char* name, std::vector<int64_t>& field) {
  bind_integers(name, Attribute::order, field);
}

void Attributes::flag(const char* name, bool& field) {
  auto value = static_cast<int64_t>(field);
  bind(name, Attribute::flag, value, "0 or 1");
  field = value != 0;
}

void Attributes::dim(const char* name, Dim& field) {
  Shape list{field};
  bind(name, Attribute::extent, list, "an extent");
  require(list.size() == 1, "attribute \"{}\" must be one extent but is {}", name, list);
  field = list[0];
}

void Attributes::choice(const char* name, std::string& field,
                        const std::vector<std::string_view>& choices) {
  bind(name, Attribute::choice, field, "text");
  require(std::ranges::count(choices, field) > 0, "attribute \"{}\" is {:?} but must be one of {}",
          name, field, choices);
  listed_.back().choices.assign(choices.begin(), choices.end());
}

void Attributes::dtype(const char* name, DType& field) {
  std::string value = name_of(field);
  bind(name, Attribute::choice, value, "the name of an element type");
  field = parse_dtype(value);
  for (const DTypeInfo& info : all_dtypes) listed_.back().choices.push_back(to_string(info.dtype));
}

void Attributes::any(Attribute& attribute) {
  const char* name = attribute.name.c_str();
  if (attribute.kind == Attribute::choice) {
    return choice(name, std::get<std::string>(attribute.value),
                  {attribute.choices.begin(), attribute.choices.end()});
  }
  constexpr std::array expected{"an integer", "a number", "text", "a list of integers"};
  const char* what = expected.at(attribute.value.index());
  std::visit([&](auto& field) { bind(name, attribute.kind, field, what); }, attribute.value);
}

Attrs Attributes::complete() const {
  Attrs all;
  for (const Attribute& attribute : listed_) all[attribute.name] = attribute.value;
  for (const auto& [name, value] : given_) {
    if (all.contains(name)) continue;
    std::vector<std::string> known;
    for (const auto& entry : all) known.push_back(entry.first);
    fail("there is no attribute {:?}; the attributes are {}", name, known);
  }
  return all;
}

}  // namespace fusewright
