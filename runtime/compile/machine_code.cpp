#include "runtime/compile/machine_code.h"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "runtime/base/error.h"
#include "runtime/base/hash.h"
#include "runtime/catalog/proof.h"
#include "runtime/compile/unit.h"

namespace ingot {
namespace {

template <class T>
T value_at(std::string_view bytes, std::size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T))
    fail(ErrorCode::compile_failed, "a cubin is cut short");
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

struct CubinSection {
  std::string_view name;
  std::uint64_t size;
  std::string_view bytes;  // none if it only reserves memory
};

std::vector<CubinSection> sections_of(std::string_view cubin) {
  const auto header = value_at<Elf64_Ehdr>(cubin, 0);
  const auto entry = [&](std::size_t index) {
    return value_at<Elf64_Shdr>(cubin, header.e_shoff + index * header.e_shentsize);
  };
  std::vector<CubinSection> sections;
  for (std::size_t index = 0; index < header.e_shnum; ++index) {
    const Elf64_Shdr section = entry(index);
    const std::string_view name = cubin.substr(entry(header.e_shstrndx).sh_offset + section.sh_name);
    sections.push_back(
        {name.substr(0, name.find('\0')), section.sh_size,
         section.sh_type == SHT_NOBITS ? "" : cubin.substr(section.sh_offset, section.sh_size)});
  }
  return sections;
}

// Every constant at namespace scope gets a global variable, even if all its uses were folded. Code reaches
// those only through their addresses in constant bank 4. This may err towards yes.
bool uses_globals(const CubinSection& section) {
  if (!section.name.starts_with(".text.")) return false;
  for (std::size_t at = 0; at < section.bytes.size(); at += 16) {
    const auto instruction = value_at<std::uint64_t>(section.bytes, at);
    const std::uint64_t form = instruction >> 9 & 7;  // 3 and 5 have an operand in a constant bank
    if ((form == 3 || form == 5) && (instruction >> 54 & 31) == 4) return true;
  }
  return false;
}

// Registers, stack, parameters, barriers and the like. An attribute is a format, a kind, and a value or the
// length of one. Some values start with a symbol's index, which is left out.
std::string attributes_in(std::string_view info) {
  constexpr char kWithLength = 4;
  constexpr std::array<char, 5> kOfSymbol = {0x0A, 0x11, 0x12, 0x23, 0x2F};
  std::string kept;
  for (std::size_t at = 0; at < info.size();) {
    const auto field = value_at<std::uint16_t>(info, at + 2);
    const std::size_t length = info[at] == kWithLength ? field : 0;
    std::string attribute(info.substr(at, 4 + length));
    kept += std::ranges::count(kOfSymbol, info[at + 1]) != 0 ? attribute.erase(4, 4) : attribute;
    at += 4 + length;
  }
  return kept;
}

}  // namespace

std::string code_digest(std::string_view cubin, const Program& program, const Build& build) {
  std::string hashed = fmt::format("{} {} {} {} {}", name_of(build.target), build.threads,
                                   build.blocks_per_sm, build.cluster, build.shared_bytes);
  for (const auto& [param, value] : program.params) hashed += fmt::format(" {}={}", param, value);
  const std::vector<CubinSection> sections = sections_of(cubin);
  const bool with_globals = std::ranges::any_of(sections, uses_globals);
  for (const auto& [name, size, bytes] : sections) {
    const auto is = [&name = name](auto... prefixes) { return (name.starts_with(prefixes) || ...); };
    if (is(".nv.global", ".nv.constant4", ".rela.nv.constant4", ".symtab")
            ? with_globals
            : is(".text.", ".rela.text.", ".nv.constant", ".nv.shared", ".nv.local", ".nv.compat",
                 ".nv.info")) {
      hashed += fmt::format("\n{}\n", size);
      hashed += is(".nv.info") ? attributes_in(bytes) : std::string(bytes);
    }
  }
  return short_digest(hashed);
}

std::string operator_digest(const SourceTree& sources, const Manifest& manifest, Architecture architecture) {
  const ProofRecord record(sources.at(kProofPath));
  std::string hashed;
  for (const Program& program : manifest.programs) {
    for (const Build* build : program.builds_for(targets_of(architecture))) {
      const std::string key = proof_key(sources, manifest, program, *build);
      const Proof* proof = record.find(program, *build);
      hashed += proof != nullptr && proof->key == key && !proof->code.empty() ? proof->code : key;
    }
  }
  return short_digest(hashed).substr(0, 16);
}

}  // namespace ingot
