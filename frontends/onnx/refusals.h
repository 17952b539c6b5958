#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace fusewright::onnx {

/// Why a model cannot be imported. Each op has one line, however many nodes it has.
class Refusals {
 public:
  void add_unsupported(const std::string& op, const std::string& node);
  /// `message` says what is wrong with a node of an op that we have.
  void add_problem(const std::string& op, const std::string& node, const std::string& message);

  /// Throws them as one `Error`, if there are any.
  void throw_any() const;

 private:
  struct Entry {
    std::string example;
    std::set<std::string> nodes;
  };

  std::map<std::string, Entry> unsupported_, problems_;
};

}  // namespace fusewright::onnx
