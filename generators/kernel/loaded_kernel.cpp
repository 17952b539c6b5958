#include <fusewright/generators/kernel/loaded_kernel.h>

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <vector>

#include <fusewright/dsl/error.h>
#include <fusewright/runtime/pages.h>

namespace fusewright {
namespace {

/// What the GOT and the PLT would hold for one symbol: its address, and a jump through that.
struct Trampoline {
  uint64_t address;
  std::array<uint8_t, 8> jump{0xff, 0x25, 0xf2, 0xff, 0xff, 0xff};  // jmp *-14(%rip)
};

void* resolve_import(std::string name) {
  // Our own library's scope holds the runtime and the C library, however it was loaded.
  static void* const scope = [] {
    Dl_info library{};
    dladdr(reinterpret_cast<void*>(&runtime::allocate_pages), &library);
    return dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  }();
  if (name.starts_with("halide_")) name.replace(0, std::strlen("halide"), "fusewright");
  void* address = dlsym(scope, name.c_str());
  require(address != nullptr, "a kernel calls {:?}, which is not in the runtime or the C library",
          name);
  return address;
}

class Linker {
 public:
  explicit Linker(std::string_view file) : file_(file) {
    const auto header = read<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr))[0];
    sections_ = read<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    const auto table = std::ranges::find(sections_, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    ensure(table != sections_.end(), "a kernel has no symbols");
    symbols_ = read<Elf64_Sym>(table->sh_offset, table->sh_size);
    names_ = file_.substr(sections_.at(table->sh_link).sh_offset);

    size_ = symbols_.size() * sizeof(Trampoline);
    for (Elf64_Shdr& section : sections_) {
      if (!is_loaded(section)) continue;
      ensure((section.sh_flags & SHF_WRITE) == 0, "a kernel has writable data");
      const uint64_t alignment = std::max<uint64_t>(section.sh_addralign, 64);
      section.sh_addr = (size_ + alignment - 1) / alignment * alignment;
      size_ = section.sh_addr + section.sh_size;
    }
  }

  [[nodiscard]] size_t size() const { return size_; }

  void link_at(char* base) {
    base_ = base;
    for (const Elf64_Shdr& section : sections_) {
      if (is_loaded(section)) {
        file_.copy(base + section.sh_addr, section.sh_size, section.sh_offset);
      }
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || !is_loaded(sections_.at(section.sh_info))) continue;
      for (const Elf64_Rela& entry : read<Elf64_Rela>(section.sh_offset, section.sh_size)) {
        relocate(entry, base + sections_[section.sh_info].sh_addr + entry.r_offset);
      }
    }
  }

  [[nodiscard]] void* find(const std::string& name) const {
    const auto symbol =
        std::ranges::find(symbols_, name, [&](const Elf64_Sym& s) { return name_of(s); });
    ensure(symbol != symbols_.end(), "a kernel lacks its entry point");
    return address_of(*symbol);
  }

 private:
  template <typename T>
  [[nodiscard]] std::vector<T> read(uint64_t offset, uint64_t bytes) const {
    ensure(offset <= file_.size() && bytes <= file_.size() - offset, "a kernel is truncated");
    std::vector<T> entries(bytes / sizeof(T));
    file_.copy(reinterpret_cast<char*>(entries.data()), entries.size() * sizeof(T), offset);
    return entries;
  }

  // Nothing unwinds through a kernel, so its unwind tables stay behind.
  static bool is_loaded(const Elf64_Shdr& section) {
    return (section.sh_flags & SHF_ALLOC) != 0 && section.sh_type == SHT_PROGBITS;
  }

  [[nodiscard]] std::string name_of(const Elf64_Sym& symbol) const {
    const std::string_view rest = names_.substr(symbol.st_name);
    return std::string(rest.substr(0, rest.find('\0')));
  }

  [[nodiscard]] void* address_of(const Elf64_Sym& symbol) const {
    if (symbol.st_shndx == SHN_UNDEF) return resolve_import(name_of(symbol));
    return base_ + sections_.at(symbol.st_shndx).sh_addr + symbol.st_value;
  }

  void relocate(const Elf64_Rela& entry, char* place) const {
    const size_t index = ELF64_R_SYM(entry.r_info);
    const Elf64_Sym& symbol = symbols_.at(index);
    auto* target = static_cast<char*>(address_of(symbol));
    auto* trampoline =
        new (base_ + index * sizeof(Trampoline)) Trampoline{reinterpret_cast<uint64_t>(target)};
    switch (ELF64_R_TYPE(entry.r_info)) {
      case R_X86_64_PC32: break;
      case R_X86_64_PLT32:
        if (symbol.st_shndx == SHN_UNDEF) target = reinterpret_cast<char*>(trampoline->jump.data());
        break;
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX: target = reinterpret_cast<char*>(&trampoline->address); break;
      default: ensure(false, "a kernel has a relocation of type {}", ELF64_R_TYPE(entry.r_info));
    }
    const int64_t distance = target + entry.r_addend - place;
    const auto narrow = static_cast<int32_t>(distance);
    ensure(narrow == distance, "a kernel's reference to {} is out of reach", name_of(symbol));
    std::memcpy(place, &narrow, sizeof narrow);
  }

  std::string_view file_;
  std::vector<Elf64_Shdr> sections_;  // with sh_addr set to an offset from the base
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  size_t size_ = 0;
  char* base_ = nullptr;
};

}  // namespace

LoadedKernel::LoadedKernel(const KernelObject& object) {
  Linker linker(object.bytes);
  const runtime::Pages pages = runtime::allocate_pages(linker.size());
  require(pages.data != nullptr, "out of memory for a kernel");
  memory_ = {pages.data, [pages](void*) { runtime::release_pages(pages); }};
  linker.link_at(static_cast<char*>(pages.data));
  require(mprotect(pages.data, pages.bytes, PROT_READ | PROT_EXEC) == 0,
          "this process may not make memory executable; compile the model ahead of time");
  entry_ = reinterpret_cast<runtime::KernelEntry>(linker.find(object.name + "_argv"));
}

}  // namespace fusewright
