#include <fusewright/generators/support/cache_folder.h>

#include <algorithm>
#include <mutex>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/support/digest.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/runtime/environment.h>

namespace fusewright {
namespace {

namespace fs = std::filesystem;

std::optional<fs::path> cache_folder() {
  const runtime::Environment environment = runtime::read_environment();
  if (environment.cache_dir != nullptr) return environment.cache_dir;
  if (environment.cache_home != nullptr) return fs::path(environment.cache_home) / "fusewright";
  if (environment.home != nullptr) return fs::path(environment.home) / ".cache/fusewright";
  return std::nullopt;
}

/// An entry is this, followed by its bytes.
std::string seal_of(const std::string& name, const std::string& bytes) {
  return digest(name + bytes);
}

/// What a killed process left half written ages and goes like an entry.
void trim(const fs::path& folder, uintmax_t limit) {
  struct Entry {
    fs::file_time_type used;
    uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code gone;
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    if (!file.path().filename().string().starts_with(cache_prefix)) continue;
    const uintmax_t bytes = file.file_size(gone);
    if (!gone) entries.push_back({file.last_write_time(gone), bytes, file.path()});
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > limit) fs::remove(entry.path, gone);
  }
}

/// Listing the folder takes a while. So a process makes room for an eighth of the limit, and does
/// so again when it has filled that.
void keep_within_limit(const fs::path& folder, uintmax_t added) {
  static std::mutex mutex;
  static uintmax_t room = 0;
  const std::scoped_lock lock(mutex);
  if (added <= room) {
    room -= added;
    return;
  }
  const auto limit = static_cast<uintmax_t>(runtime::read_environment().cache_megabytes) << 20U;
  room = limit / 8;
  trim(folder, limit - room);
}

}  // namespace

std::optional<std::string> load_cached(const std::string& name) try {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return std::nullopt;
  const MappedFile file = map_file(*folder / name);
  std::string bytes(file.bytes.substr(std::min(file.bytes.size(), digest_length)));
  if (!file.bytes.starts_with(seal_of(name, bytes))) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(*folder / name, fs::file_time_type::clock::now(), read_only);
  return bytes;
} catch (const Error&) {
  return std::nullopt;
}

void store_cached(const std::string& name, const std::string& bytes) try {
  const std::optional<fs::path> folder = cache_folder();
  if (!folder) return;
  make_directories(*folder);
  write_file(*folder / name, {seal_of(name, bytes), bytes});
  keep_within_limit(*folder, bytes.size() + digest_length);
} catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is compiled again
}

}  // namespace fusewright
