#include <fusewright/generators/support/files.h>

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include <fusewright/dsl/error.h>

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
  fail("cannot {} {:?}: {}", action, path.string(), std::strerror(error));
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
  require(!error, "there is no directory for temporary files ({}); set TMPDIR", error.message());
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
  static std::atomic<int> serial;
  const fs::path partial = fmt::format("{}.{}-{}.partial", path.string(), getpid(), serial++);
  const Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  bool written = file.get() >= 0;
  for (const std::string_view piece : pieces) written = written && write_all(file.get(), piece);
  if (written && rename(partial.c_str(), path.c_str()) == 0) return;
  const int error = errno;
  unlink(partial.c_str());
  fail_on("write", path, error);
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
}

ScratchDirectory::~ScratchDirectory() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

void ScratchDirectory::publish(const std::vector<std::string>& names,
                               const fs::path& directory) const {
  for (const std::string& name : names) {
    std::error_code ignored;
    if (fs::is_directory(directory / name, ignored)) fail_on("write", directory / name, EISDIR);
  }
  for (const std::string& name : names) {
    if (rename((path_ / name).c_str(), (directory / name).c_str()) != 0) {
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
