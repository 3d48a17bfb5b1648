#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <stdexcept>
#include <string>

#include "trace/layout.h"
#include "trace/reader.h"

// A trace is a sparse file, so the same input is written to each region that the reader parses.
extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) {
  using namespace cuwarden::trace;
  const int file = memfd_create("trace", 0);
  const auto write_at = [&](size_t offset, const void* bytes, size_t count) {
    if (pwrite(file, bytes, count, offset) < 0) std::abort();
  };
  const uint64_t used_size = std::min(size, sizeof(Layout::failures));
  write_at(sizeof(Layout) - 1, "", 1);
  write_at(offsetof(Header, magic), &kMagic, sizeof kMagic);
  write_at(offsetof(Header, version), &kVersion, sizeof kVersion);
  write_at(offsetof(Header, log_size), &used_size, sizeof used_size);
  for (const size_t region_offset : {offsetof(Layout, failures), offsetof(Layout, freed), offsetof(Layout, operations),
                                     offsetof(Layout, graph_nodes), offsetof(Layout, log)}) {
    write_at(region_offset, data, used_size);
  }
  for (const size_t head_offset :
       {offsetof(Header, freed), offsetof(Header, operations), offsetof(Header, graph_nodes)}) {
    write_at(head_offset, &used_size, sizeof used_size);
  }
  // One ring's position is the input's last bytes.
  const size_t tail_size = std::min(size, sizeof used_size);
  write_at(offsetof(Header, failures), data + size - tail_size, tail_size);
  try {
    read_snapshot("/proc/self/fd/" + std::to_string(file));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): rejecting the input is valid
  }
  close(file);
  return 0;
}
