#include "base/os/stack_trace.h"

#include <cxxabi.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <span>

#include "base/os/files.h"

namespace lockstep {
namespace {

// Empty unless all of them lie inside the image.
template <typename T>
std::span<const T> items_at(std::string_view image, std::size_t offset, std::size_t count) {
  if (offset > image.size() || count > (image.size() - offset) / sizeof(T)) return {};
  return {reinterpret_cast<const T*>(image.data() + offset), count};
}

std::string symbol_in_image(std::string_view image, std::uintptr_t offset) {
  const auto header = items_at<ElfW(Ehdr)>(image, 0, 1);
  if (header.empty()) return {};
  const auto sections = items_at<ElfW(Shdr)>(image, header[0].e_shoff, header[0].e_shnum);
  for (const auto& section : sections) {
    if (section.sh_type != SHT_SYMTAB || section.sh_link >= sections.size()) continue;
    const std::size_t count = section.sh_size / sizeof(ElfW(Sym));
    for (const auto& symbol : items_at<ElfW(Sym)>(image, section.sh_offset, count)) {
      const std::size_t name = sections[section.sh_link].sh_offset + symbol.st_name;
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && offset - symbol.st_value < symbol.st_size &&
          name < image.size()) {
        return std::string(image.substr(name, image.find('\0', name) - name));
      }
    }
  }
  return {};
}

std::string symbol_in_file(const char* file, std::uintptr_t offset) {
  const UniqueFd fd(::open(file, O_RDONLY | O_CLOEXEC));
  const off_t size = fd ? ::lseek(fd.get(), 0, SEEK_END) : 0;
  if (size <= 0) return {};
  const auto bytes = static_cast<std::size_t>(size);
  void* const image = ::mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, fd.get(), 0);
  if (image == MAP_FAILED) return {};
  std::string name = symbol_in_image({static_cast<const char*>(image), bytes}, offset);
  ::munmap(image, bytes);
  return name;
}

std::string demangle(const std::string& symbol) {
  if (!symbol.starts_with("_Z")) return symbol;
  const std::unique_ptr<char, void (*)(void*)> name(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return name ? name.get() : symbol;
}

}  // namespace

StackFrame describe_address(const void* address) {
  const auto value = reinterpret_cast<std::uintptr_t>(address);
  Dl_info info{};
  void* extra = nullptr;
  if (::dladdr1(address, &info, &extra, RTLD_DL_LINKMAP) == 0) return {.offset = value};
  const auto* const object = static_cast<const link_map*>(extra);
  const std::uintptr_t offset = value - object->l_addr;
  const char* const file = *object->l_name == '\0' ? "/proc/self/exe" : object->l_name;
  return {demangle(info.dli_sname != nullptr ? info.dli_sname : symbol_in_file(file, offset)),
          Path(info.dli_fname).filename().string(), offset};
}

}  // namespace lockstep
