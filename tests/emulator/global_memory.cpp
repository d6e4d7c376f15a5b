#include "tests/emulator/global_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cinttypes>
#include <cstdlib>

#include "tests/emulator/copy_groups.h"

namespace ingot::emulator {
namespace {

// So that an overrun does not land in a neighbour.
constexpr u64 kGapBytes = 64 << 10;
// Beyond this, pages that a test never touches cost nothing.
constexpr u64 kMostPoisoned = 1 << 20;

u8* map_pages(void* at, u64 bytes, int flags, int file) {
  void* const pages = ::mmap(at, bytes, PROT_READ | PROT_WRITE, flags | MAP_NORESERVE, file, 0);
  if (pages == MAP_FAILED) fail("the host cannot map %" PRIu64 " bytes", bytes);
  return static_cast<u8*>(pages);
}

}  // namespace

u8* GlobalMemory::allocate(u64 bytes) {
  u8* const data = map_pages(nullptr, bytes + kGapBytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  std::fill_n(data, std::min(bytes, kMostPoisoned), kPoison);
  const auto address = reinterpret_cast<u64>(data);
  allocations_[address] = {{address, bytes, data}};
  return data;
}

std::string GlobalMemory::share(u64 address) {
  auto& [window, file] = allocations_.at(address);
  if (file < 0) {
    file = ::memfd_create("emulated device memory", MFD_CLOEXEC);
    if (::write(file, window.data, window.bytes) != static_cast<ssize_t>(window.bytes))
      fail("the host cannot share memory");
    map_pages(window.data, window.bytes, MAP_SHARED | MAP_FIXED, file);
  }
  return "/proc/" + std::to_string(::getpid()) + "/fd/" + std::to_string(file);
}

u8* GlobalMemory::attach(const char* path) {
  const int file = ::open(path, O_RDWR | O_CLOEXEC);
  if (file < 0) fail("the memory of the other process is gone");
  const auto bytes = static_cast<u64>(::lseek(file, 0, SEEK_END));
  u8* const data = map_pages(allocate(bytes), bytes, MAP_SHARED | MAP_FIXED, file);
  ::close(file);
  return data;
}

void GlobalMemory::free(u64 address) {
  const auto entry = allocations_.extract(address);
  if (!entry) fail("%#" PRIx64 " is no allocation", address);
  const auto& [window, file] = entry.mapped();
  ::munmap(window.data, window.bytes + kGapBytes);
  if (file >= 0) ::close(file);
}

Window GlobalMemory::window_near(u64 address) const {
  // For PyTorch's tensors, which the emulator has not allocated.
  static const bool anywhere = std::getenv("INGOT_EMULATOR_HOST_MEMORY") != nullptr;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (anywhere) return {kGapBytes, u64{1} << 56, reinterpret_cast<u8*>(kGapBytes)};
  const auto after = allocations_.upper_bound(address);
  return after == allocations_.begin() ? Window{} : std::prev(after)->second.window;
}

u8* GlobalMemory::at(u64 address, u64 bytes) const {
  const Window window = window_near(address);
  if (!window.holds(address, bytes)) {
    fail("out of bounds: %" PRIu64 " bytes of global memory, %" PRIu64
         " from the start of an allocation of %" PRIu64,
         bytes, address - window.first, window.bytes);
  }
  return window.at(address);
}

}  // namespace ingot::emulator
