#include <fusewright/generators/kernel/records.h>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include <fusewright/dsl/error.h>

namespace fusewright {
namespace {

using Json = nlohmann::ordered_json;

constexpr int version = 1;
constexpr size_t longest_line = 1 << 20;
constexpr std::array results{"timed",   "confirmed", "withdrawn", "wrong",
                             "crashed", "timed out", "refused"};

/// The library would convert 2.5 and true to whole numbers, and wrap large ones round.
int64_t whole(const Json& json, int64_t least, int64_t most) {
  const bool fits = json.is_number_integer() && (!json.is_number_unsigned() || json <= most) &&
                    json.get<int64_t>() >= least && json.get<int64_t>() <= most;
  require(fits, "a number is not a whole one from {} to {}", least, most);
  return json;
}

std::vector<int64_t> wholes(const Json& json, int64_t least, int64_t most) {
  require(json.is_array(), "a list is expected");
  std::vector<int64_t> values;
  for (const Json& each : json) values.push_back(whole(each, least, most));
  return values;
}

Config config_of(const Json& json) {
  require(json.is_object(), "its knobs are no object");
  Config config;
  for (const auto& [name, value] : json.items()) {
    config[name] = static_cast<int>(whole(value, INT32_MIN, INT32_MAX));
  }
  return config;
}

Record parse(const std::string& line) {
  require(line.size() <= longest_line, "it is longer than {} bytes", longest_line);
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) {
    require(depth < 8, "it is nested too deeply");
    return true;
  };
  const Json json = Json::parse(line, shallow, false);
  require(json.is_object(), "it is no JSON object");
  const auto field = [&](const char* name) -> const Json& {
    require(json.contains(name), "it has no \"{}\"", name);
    return json[name];
  };
  require(field("version") == version, "it is of version {}, and this release reads {}",
          field("version").dump(), version);

  Record record;
  record.workload.kernel = field("kernel");
  record.workload.target = field("target");
  record.workload.attributes = wholes(field("attributes"), INT64_MIN, INT64_MAX);
  record.about = json.value("about", "");
  record.threads = static_cast<int>(whole(field("threads"), 1, INT32_MAX));
  for (const Json& shape : field("shapes"))
    record.workload.shapes.push_back(wholes(shape, 0, INT32_MAX));
  record.candidate.knobs = config_of(field("knobs"));
  if (json.contains("defaults")) record.defaults = config_of(json["defaults"]);
  record.candidate.autoscheduler = json.value("autoscheduler", "");
  const auto* result = std::ranges::find(results, field("result").get<std::string>());
  require(result != results.end(), "its result is none of {}", results);
  record.result = static_cast<Record::Result>(result - results.begin());
  if (record.has_time()) {
    record.microseconds = field("us");
    record.relative = field("relative");
    require(record.microseconds > 0 && record.relative > 0, "its time is not above 0");
  }
  record.detail = json.value("detail", "");
  return record;
}

/// Like `getline`, but it cuts a line that is too long into pieces that are.
bool next_line(std::istream& file, std::string& line) {
  line.clear();
  for (char c = 0; line.size() <= longest_line && file.get(c) && c != '\n';) line += c;
  return file || !line.empty();
}

double rounded(double value) { return Json::parse(fmt::format("{:.4g}", value)); }

std::optional<std::string> why_stale(const Record& record, const Knobs& knobs) {
  const auto& [config, autoscheduler] = record.candidate;
  if (!autoscheduler.empty() && std::ranges::count(all_autoschedulers, autoscheduler) == 0) {
    return fmt::format("there is no autoscheduler {:?}", autoscheduler);
  }
  for (const auto& [name, value] : config) {
    if (!knobs.contains(name)) return fmt::format("the schedule has no knob {:?}", name);
    if (std::ranges::count(knobs.at(name), value) == 0) {
      return fmt::format("knob {:?} is {} but must be one of {}", name, value, knobs.at(name));
    }
  }
  for (const auto& [name, value] : record.defaults) {
    if (knobs.contains(name) && knobs.at(name)[0] != value) {
      return fmt::format("it was timed against {}={}, which is not this kernel's default", name,
                         value);
    }
  }
  return std::nullopt;
}

}  // namespace

std::string to_string(const Candidate& candidate) {
  if (!candidate.autoscheduler.empty()) return candidate.autoscheduler;
  std::vector<std::string> settings;
  settings.reserve(candidate.knobs.size());
  for (const auto& [name, value] : candidate.knobs)
    settings.push_back(fmt::format("{}={}", name, value));
  return fmt::format("{}", fmt::join(settings, " "));
}

const char* name_of(Record::Result result) { return results.at(result); }

void warn_on_stderr(const std::string& message) {
  fmt::print(stderr, "fusewright: warning: {}\n", message);
}

std::vector<Record> read_records(const std::filesystem::path& path, const Warn& warn) {
  std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot read {:?}: {}", path.string(), std::strerror(errno));
  require(!std::filesystem::is_directory(path), "cannot read {:?}: it is a folder", path.string());
  std::vector<Record> records;
  int number = 0;
  std::vector<std::string> warnings;
  bool has_object = false;
  bool is_binary = false;
  // Another kind of file may be very large, or have no end.
  size_t noise = 0;
  for (std::string line; noise < 4 * longest_line && next_line(file, line);) {
    noise += records.empty() && (is_binary || !has_object) ? line.size() + 1 : 0;
    const std::string origin = fmt::format("{}:{}", path.string(), ++number);
    const size_t start = line.find_first_not_of(" \t\r\xef\xbb\xbf");
    if (start == std::string::npos) continue;
    is_binary = is_binary || std::ranges::any_of(line, [](char c) { return c >= 0 && c < '\t'; });
    has_object |= line.compare(start, 2, "{\"") == 0;
    const auto pass_over = [&](const char* cause) {
      warnings.push_back(fmt::format("{}: the record is not used: {}", origin, cause));
    };
    try {
      records.emplace_back(parse(line)).origin = origin;
    } catch (const Error& error) {
      pass_over(error.what());
    } catch (const Json::exception&) {
      pass_over("a field has the wrong type");
    }
  }
  // Tuning would go on to append to it.
  require(!records.empty() || (file.eof() && !is_binary && (has_object || warnings.size() < 2)),
          "cannot read {:?}: it is no file of tuning records, which are lines of JSON in UTF-8",
          path.string());
  std::ranges::for_each(warnings, warn);
  return records;
}

std::string to_json(const Record& record) {
  Json json{{"version", version}, {"about", record.about}, {"knobs", record.candidate.knobs}};
  if (!record.candidate.autoscheduler.empty())
    json["autoscheduler"] = record.candidate.autoscheduler;
  json["result"] = name_of(record.result);
  if (record.has_time()) {
    json.update({{"us", rounded(record.microseconds)}, {"relative", rounded(record.relative)}});
  }
  if (!record.detail.empty()) json["detail"] = record.detail;
  json.update({{"defaults", record.defaults},
               {"target", record.workload.target},
               {"threads", record.threads},
               {"kernel", record.workload.kernel},
               {"shapes", record.workload.shapes},
               {"attributes", record.workload.attributes}});
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void append_record(const std::filesystem::path& path, const Record& record) {
  const int file = open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  require(file >= 0, "cannot write {:?}: {}", path.string(), std::strerror(errno));
  flock(file, LOCK_EX);
  // An editor, or a full disk, may have left the last line open.
  char last = '\n';
  const bool open_line = pread(file, &last, 1, lseek(file, 0, SEEK_END) - 1) == 1 && last != '\n';
  const std::string line = fmt::format("{}{}\n", open_line ? "\n" : "", to_json(record));
  errno = ENOSPC;
  const bool written = write(file, line.data(), line.size()) == std::ssize(line);
  const int error = errno;
  close(file);
  require(written, "cannot write {:?}: {}", path.string(), std::strerror(error));
}

bool is_stale(const Record& record, const Knobs& knobs, const Warn& warn) {
  const std::optional<std::string> cause = why_stale(record, knobs);
  if (cause && record.result == Record::confirmed) {
    warn(fmt::format("{}: the record is not used: {}", record.origin, *cause));
  }
  return cause.has_value();
}

const Record* winner_at(const WorkloadKey& workload, const std::vector<Record>& records) {
  const Record* best = nullptr;
  for (const Record& record : records) {
    if (record.result != Record::confirmed || record.workload != workload) continue;
    const auto objects = [&](const Record& other) {
      return !other.has_time() && other.workload == workload && other.candidate == record.candidate;
    };
    const auto rank = [](const Record& r) {
      return std::tie(r.relative, r.candidate, r.threads, r.microseconds);
    };
    if ((best == nullptr || rank(record) < rank(*best)) && std::ranges::none_of(records, objects)) {
      best = &record;
    }
  }
  return best;
}

}  // namespace fusewright
