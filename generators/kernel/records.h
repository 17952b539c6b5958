// What tuning has measured, as JSON Lines. No record depends on another or on their order, so files
// merge by concatenation.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/schedules/config.h>

namespace fusewright {

inline const std::vector<std::string> all_autoschedulers{"Adams2019", "Mullapudi2016"};

/// One way to schedule a kernel.
struct Candidate {
  Config knobs;
  std::string autoscheduler;  ///< If there is one, it takes the place of our schedule.

  auto operator<=>(const Candidate&) const = default;
};

std::string to_string(const Candidate& candidate);

/// One kernel, at one size, on one processor.
struct WorkloadKey {
  std::string kernel;  ///< A hash of its ops and how they are wired. It has no name and no size.
  std::vector<std::vector<int64_t>> shapes;  ///< Of its inputs, then of its outputs.
  std::vector<int64_t> attributes;           ///< The lists of integers that its ops have.
  std::string target;

  auto operator<=>(const WorkloadKey&) const = default;
};

/// A smaller difference in time than this share is taken for noise.
inline constexpr double noise_margin = 0.03;

struct Record {
  enum Result : uint8_t {
    timed,
    confirmed,  ///< It beat the best so far, and did so again.
    withdrawn,  ///< The whole model was slower with it.
    wrong,
    crashed,
    timed_out,
    refused,
  };

  WorkloadKey workload;
  std::string about;  ///< The ops and their types, for people.
  int threads = 1;
  Config defaults;  ///< What the knobs were by default, when it was timed.
  Candidate candidate;
  Result result = timed;
  double microseconds = 0;
  double relative = 0;  ///< Its time over the default schedule's.
  std::string detail;   ///< Of a failure.
  std::string origin;   ///< The file and the line that it was read from.

  [[nodiscard]] bool has_time() const { return result == timed || result == confirmed; }
};

const char* name_of(Record::Result result);

using Warn = std::function<void(const std::string&)>;
void warn_on_stderr(const std::string& message);

/// A line that cannot be used is reported with its number, and passed over.
std::vector<Record> read_records(const std::filesystem::path& path,
                                 const Warn& warn = warn_on_stderr);

/// One line, without its end.
std::string to_json(const Record& record);

/// Makes the file if there is none. Processes that append to one file do not mix their lines.
void append_record(const std::filesystem::path& path, const Record& record);

/// Whether a record says nothing of a schedule that has these knobs today. `warn` is told why, if
/// it was a winner.
bool is_stale(const Record& record, const Knobs& knobs, const Warn& warn);

/// The fastest of the confirmed records of `workload` that no other record speaks against, or null.
const Record* winner_at(const WorkloadKey& workload, const std::vector<Record>& records);

}  // namespace fusewright
