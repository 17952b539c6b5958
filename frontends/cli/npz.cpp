#include <fusewright/frontends/cli/npz.h>

#include <minizip/unzip.h>

#include <cstring>

#include <fusewright/frontends/npy.h>

namespace fusewright::cli {
namespace {

std::pair<std::string, Array> read_member(unzFile archive) {
  unz_file_info64 info{};
  std::string name(UINT16_MAX, '\0');
  require(unzGetCurrentFileInfo64(archive, &info, name.data(), name.size(), nullptr, 0, nullptr,
                                  0) == UNZ_OK &&
              unzOpenCurrentFile(archive) == UNZ_OK,
          "a member cannot be opened");
  name.resize(info.size_filename);

  // The size that the archive states is not trusted.
  const auto bytes = std::make_shared<std::string>();
  std::string piece(size_t{1} << 16, '\0');
  int count = 0;
  while ((count = unzReadCurrentFile(archive, piece.data(), piece.size())) > 0)
    bytes->append(piece, 0, count);
  // Minizip skips the checksum of a member that ends early.
  require(count == 0 && bytes->size() == info.uncompressed_size &&
              unzCloseCurrentFile(archive) == UNZ_OK,
          "{:?} is damaged", name);
  require(name.ends_with(".npy") && npy::is_npy(*bytes), "{:?} is no array", name);

  const Array view = npy::decode({bytes, *bytes});
  // The view is taken for a mapped file, whose pages may be dropped.
  Array array(view.type());
  std::memcpy(array.data(), view.data(), view.bytes());
  return {name.substr(0, name.size() - 4), array};
}

}  // namespace

bool is_npz(const std::filesystem::path& path) { return path.extension() == ".npz"; }

Feed read_npz(const std::filesystem::path& path) try {
  require(exists(path), "there is no such file");
  const std::unique_ptr<void, int (*)(unzFile)> archive(unzOpen64(path.c_str()), unzClose);
  require(archive != nullptr, "it is no zip archive, or is cut short");
  Feed feed;
  int status = unzGoToFirstFile(archive.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(archive.get()))
    feed.insert(read_member(archive.get()));
  require(status == UNZ_END_OF_LIST_OF_FILE, "its list of members is damaged");
  return feed;
} catch (const Error& error) {
  fail("cannot read {:?} as an .npz file: {}", path.string(), error.what());
}

}  // namespace fusewright::cli
