#include <fusewright/generators/support/files.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/support/scratch_on_signal.h>

namespace fusewright {
namespace {

namespace fs = std::filesystem;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void fail_on(const char* action, const fs::path& path, int error = errno) {
  fail_on_system("cannot {} {:?}: {}", action, path.string(), std::strerror(error));
}

bool write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

fs::path temporary_directory() {
  std::error_code error;
  fs::path path = fs::temp_directory_path(error);
  if (error)
    fail_on_system("there is no directory for temporary files ({}); set TMPDIR", error.message());
  return path;
}

/// Where the links at `path` lead, whether or not anything is there.
fs::path target_of(fs::path path) {
  std::error_code error;
  for (int links = 0; fs::is_symlink(path, error); ++links) {
    if (links == 40) fail_on("write", path, ELOOP);
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

}  // namespace

MappedFile map_file(const fs::path& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.get() < 0 || fstat(file.get(), &info) != 0) fail_on("read", path);
  require(S_ISREG(info.st_mode), "cannot read {:?}: it is {}", path.string(),
          S_ISDIR(info.st_mode) ? "a directory" : "not a regular file");
  const auto size = static_cast<size_t>(info.st_size);
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data == MAP_FAILED) fail_on("read", path);
  MappedFile mapped{{data, [size](void* address) { munmap(address, size); }},
                    {static_cast<const char*>(data), size}};
  require(size > 1024 || !mapped.bytes.starts_with("version https://git-lfs"),
          "cannot read {:?}: it is a Git LFS pointer; fetch it with `git lfs pull`", path.string());
  return mapped;
}

void write_file(const fs::path& path, const std::vector<std::string_view>& pieces) {
  const auto write_to = [&](const fs::path& destination) {
    const Descriptor file(
        open(destination.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    return file.get() >= 0 && std::ranges::all_of(pieces, [&](std::string_view piece) {
             return write_all(file.get(), piece);
           });
  };
  if (std::error_code ignored; fs::is_other(path, ignored)) {
    if (!write_to(path)) fail_on("write", path);
    return;
  }
  static std::atomic<int> serial;
  const fs::path target = target_of(path);
  const fs::path partial = fmt::format("{}.{}-{}.partial", target.string(), getpid(), serial++);
  if (write_to(partial) && rename(partial.c_str(), target.c_str()) == 0) return;
  const int error = errno;
  unlink(partial.c_str());
  fail_on("write", path, error);
}

void require_writable(const fs::path& path) {
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) fail_on("write", path, EISDIR);
  const fs::path needed =
      fs::is_other(path, ignored) ? path : fs::absolute(target_of(path)).parent_path() / ".";
  if (access(needed.c_str(), W_OK) != 0) fail_on("write", path);
}

void make_directories(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail_on("create the directory", path, error.value());
}

ScratchDirectory::ScratchDirectory() : ScratchDirectory(temporary_directory()) {}

ScratchDirectory::ScratchDirectory(const fs::path& parent) {
  std::string name = fs::absolute(parent) / ".fusewright-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail_on("write in", parent);
  path_ = name;
  remember_scratch(path_.c_str());
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  forget_scratch(path_.c_str());
}

void ScratchDirectory::publish(const std::vector<std::string>& names,
                               const fs::path& directory) const {
  for (const std::string& name : names) {
    std::error_code ignored;
    if (fs::is_directory(directory / name, ignored)) fail_on("write", directory / name, EISDIR);
  }
  for (const std::string& name : names) {
    std::error_code ignored;
    if (fs::is_symlink(directory / name, ignored) || fs::is_other(directory / name, ignored)) {
      write_file(directory / name, {map_file(path_ / name).bytes});
    } else if (rename((path_ / name).c_str(), (directory / name).c_str()) != 0) {
      fail_on("write", directory / name);
    }
  }
}

fs::path support_file(const std::string& name) {
  Dl_info library{};
  ensure(dladdr(reinterpret_cast<void*>(&support_file), &library) != 0, "cannot find our library");
  fs::path path = fs::absolute(library.dli_fname).parent_path() / "fusewright" / name;
  require(fs::exists(path), "the installation is incomplete: {:?} is missing", path.string());
  return path;
}

}  // namespace fusewright
