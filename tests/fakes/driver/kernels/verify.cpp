// The checksum kernel of --verify-kernels, and fakes of those in tests/fixtures/code/kernel_properties.cu.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <span>

#include "fakes/driver/kernel.h"

namespace cuwarden::fake {
namespace {

struct Range {
  uint64_t begin, end;
};

void checksum_chunks(const Launch& launch, const std::array<Range, 2>* chunks, std::array<uint64_t, 2>* results,
                     const Range* ranges, unsigned count) {
  for (unsigned block = 0; block < launch.grid[0]; ++block) {
    const Range bytes = chunks[block][0];
    const Range own_allocation = chunks[block][1];
    const auto* first = reinterpret_cast<const uint64_t*>(bytes.begin / 8 * 8);
    const std::span words(first, (bytes.end + 7) / 8 - bytes.begin / 8);
    if (!launch.can_access(first, words.size_bytes())) throw Fault{};
    results[block][0] += std::hash<std::string_view>()({reinterpret_cast<const char*>(first), words.size_bytes()});
    for (const uint64_t word : words) {
      if (word == 0 || (word >= own_allocation.begin && word < own_allocation.end)) continue;
      for (const Range& range : std::span(ranges, count))
        results[block][1] |= word >= range.begin && word <= range.end ? 1 : 0;
    }
  }
}

// Differs on each call, which simulates a result that depends on scheduling.
float get_next_varying_value() {
  static std::atomic<int> run_count = 0;
  return static_cast<float>(++run_count);
}

void add_one(const Launch& /*launch*/, float* values) { ++*values; }

void add_varying_value(const Launch& /*launch*/, float* values) { *values += get_next_varying_value(); }

void store_pointer(const Launch& /*launch*/, float** table, float* values) { *table = values; }

void add_through_table(const Launch& launch, float** table) { add_one(launch, *table); }

void add_through_inverted_pointer(const Launch& launch, float* values, uint64_t inverted_address) {
  add_one(launch, values);
  add_one(launch, reinterpret_cast<float*>(~inverted_address));
}

void print_hello(const Launch& launch, float* values) {
  add_one(launch, values);
  dprintf(STDOUT_FILENO, "hello\n");
}

void wait_for_flag(const Launch& launch, float* values, const volatile int* flag) {
  for (int step = 0; step < 1500 && *flag == 0; ++step) launch.run_for(std::chrono::milliseconds(10));
  add_one(launch, values);
}

// Times out long before a verified launch would unblock later work.
void wait_with_timeout(const Launch& launch, float* values, const volatile int* flag, int /*attempt_count*/) {
  for (int step = 0; step < 90 && *flag == 0; ++step) launch.run_for(std::chrono::milliseconds(10));
  if (*flag != 0) add_one(launch, values);
}

const Kernel kKernels[] = {
    {"cuwarden_checksum", checksum_chunks},
    {"add_one", add_one},
    {"count_up", add_varying_value},
    {"omit_barrier", add_varying_value},
    {"add_atomically", add_varying_value},
    {"read_clock", add_varying_value},
    {"keep_pointer", store_pointer},
    {"add_through", add_through_table},
    {"add_at_distance", add_through_inverted_pointer},
    {"print_hello", print_hello},
    {"await_flag", wait_for_flag},
    {"use_heap", add_one},
    {"write_surface", add_one},
    {"await_until_deadline", wait_with_timeout},
    {"await_for_attempts", wait_with_timeout},
};

}  // namespace
}  // namespace cuwarden::fake
