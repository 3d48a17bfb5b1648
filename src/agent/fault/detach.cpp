#include "agent/fault/detach.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "agent/fault/segv_handler.h"
#include "agent/runtime/agent_state.h"

namespace cuwarden::agent {
namespace {

// A signal can be delivered after the copy is in place, so every range stays on this list for a while.
constexpr uint64_t kMaxSignalDelay = 10 * kSecond;

struct Range {
  uint64_t begin;
  uint64_t end;
  const Range* previous;
};

std::atomic<const Range*> last_range = nullptr;
std::atomic<uint64_t> last_detach_time = 0;

}  // namespace

void detach_from_gpu(uint64_t address, uint64_t size) {
  const uint64_t page_mask = getpagesize() - 1;
  const auto* range = new Range{address & ~page_mask, (address + size + page_mask) & ~page_mask, last_range};
  void* pages = reinterpret_cast<void*>(range->begin);
  const size_t length = range->end - range->begin;
  void* copy = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (copy == MAP_FAILED) return;
  install_segv_handler();
  last_detach_time = read_monotonic_clock();
  last_range = range;
  if (mprotect(pages, length, PROT_READ) == 0) {
    std::memcpy(copy, pages, length);
    if (mremap(copy, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, pages) != MAP_FAILED) return;
    mprotect(pages, length, PROT_READ | PROT_WRITE);
  }
  munmap(copy, length);
}

bool is_write_to_detaching_memory(uint64_t address) {
  if (read_monotonic_clock() - last_detach_time > kMaxSignalDelay) return false;
  for (const Range* range = last_range; range != nullptr; range = range->previous) {
    if (address >= range->begin && address < range->end) return true;
  }
  return false;
}

}  // namespace cuwarden::agent
