#pragma once

#include <fmt/format.h>

#include <cctype>
#include <string>
#include <utility>

namespace fusewright::gpu {

/// Source text as it is written, line by line.
class Code {
 public:
  template <typename... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += std::string(2 * depth_, ' ') + fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  /// Writes `head`, and `body()` in braces after it.
  template <typename Body>
  void block(const std::string& head, const Body& body) {
    line("{} {{", head);
    ++depth_;
    body();
    --depth_;
    line("}}");
  }

  /// A new identifier that recalls `hint`, which may be any text.
  std::string fresh(const std::string& hint = "t") {
    constexpr size_t longest = 16;
    std::string name;
    for (const unsigned char c : hint.substr(hint.rfind('.') + 1, longest)) {
      if (c < 128 && std::isalpha(c) != 0) name += static_cast<char>(std::tolower(c));
    }
    return fmt::format("{}_{}", name.empty() ? "v" : name, names_++);
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
  int names_ = 0;
};

}  // namespace fusewright::gpu
