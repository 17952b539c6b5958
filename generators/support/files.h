#pragma once

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

namespace fusewright {

/// The contents of a file, mapped read-only. Copies share the mapping.
struct MappedFile {
  std::shared_ptr<const void> owner;
  std::string_view bytes;
};

/// Refuses a Git LFS pointer, which stands for a file that was not fetched.
MappedFile map_file(const std::filesystem::path& path);

/// Writes `pieces` one after another. A reader sees the old file or the whole new one, never a
/// part. A link is followed, and a pipe or a device is written to.
void write_file(const std::filesystem::path& path, const std::vector<std::string_view>& pieces);

/// Fails now as `write_file` would later.
void require_writable(const std::filesystem::path& path);

void make_directories(const std::filesystem::path& path);

/// A new, empty directory inside `parent`, removed with its contents at the end of the scope.
class ScratchDirectory {
 public:
  ScratchDirectory();
  explicit ScratchDirectory(const std::filesystem::path& parent);
  ScratchDirectory(const ScratchDirectory&) = delete;
  ScratchDirectory& operator=(const ScratchDirectory&) = delete;
  ~ScratchDirectory();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

  /// Moves the named files into `directory`, which must be on the same file system.
  void publish(const std::vector<std::string>& names, const std::filesystem::path& directory) const;

 private:
  std::filesystem::path path_;
};

/// A file that is installed beside the compiler's library, such as the kernel worker.
std::filesystem::path support_file(const std::string& name);

}  // namespace fusewright
