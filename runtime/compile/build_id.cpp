#include "runtime/compile/build_id.h"

#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "runtime/base/hash.h"

namespace ingot {
namespace {

template <class T>
bool read_at(const File& file, std::uint64_t offset, T& value, std::size_t size = sizeof(T)) {
  return ::pread(file.descriptor(), &value, size, static_cast<off_t>(offset)) == static_cast<ssize_t>(size);
}

std::optional<std::string> search_notes(const File& file, const Elf64_Phdr& segment) {
  const std::uint64_t alignment = segment.p_align == 8 ? 8 : 4;
  const auto aligned = [&](std::uint64_t size) { return (size + alignment - 1) / alignment * alignment; };
  Elf64_Nhdr note{};
  for (std::uint64_t at = 0; at < segment.p_filesz && read_at(file, segment.p_offset + at, note);) {
    const std::uint64_t content = at + aligned(sizeof(note) + note.n_namesz);
    std::array<char, sizeof(ELF_NOTE_GNU)> owner{};
    std::array<char, 64> id{};
    if (note.n_type == NT_GNU_BUILD_ID && note.n_descsz > 0 && note.n_descsz <= id.size() &&
        read_at(file, segment.p_offset + at + sizeof(note), owner) &&
        std::memcmp(owner.data(), ELF_NOTE_GNU, owner.size()) == 0 &&
        read_at(file, segment.p_offset + content, id, note.n_descsz)) {
      return to_hex({id.data(), note.n_descsz});
    }
    at = content + aligned(note.n_descsz);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> read_build_id(const fs::path& library) {
  const File file(library, O_RDONLY);
  if (!file.is_open()) fail_io("read", library);
  Elf64_Ehdr header{};
  if (!read_at(file, 0, header) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_ident[EI_CLASS] != ELFCLASS64) {
    return std::nullopt;
  }
  for (std::uint64_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    if (!read_at(file, header.e_phoff + index * header.e_phentsize, segment)) break;
    if (segment.p_type != PT_NOTE) continue;
    if (std::optional<std::string> id = search_notes(file, segment)) return id;
  }
  return std::nullopt;
}

}  // namespace ingot
