#include "selftest/sanitizer_cases.h"

#include <format>
#include <utility>

namespace cuwarden::selftest {
namespace {

using trace::AccessKind;
using trace::CheckedSpace;

// The body must leave input[%index] in %value. For the overrunning thread, %index is 127 + overrun.
constexpr std::string_view kSanitizerKernelFormat = R"(
.visible .entry {}(.param .u64 input, .param .u64 output, .param .u64 table, .param .u32 overrun) {{
  .reg .pred %is_overrunning, %p;
  .reg .b32 %thread, %id, %overrun, %index, %value, %count, %x, %live<24>;
  .reg .b64 %input, %address, %base;
  ld.param.u64 %input, [input];
  ld.param.u32 %overrun, [overrun];
  mov.u32 %thread, %tid.x;
  mov.u32 %id, %ctaid.x;
  mad.lo.u32 %id, %id, 64, %thread;
  setp.eq.u32 %is_overrunning, %id, 101;
  add.u32 %index, %overrun, 127;
  selp.u32 %index, %index, %id, %is_overrunning;
  mad.wide.u32 %address, %index, 4, %input;
{}
  ld.param.u64 %base, [output];
  mad.wide.u32 %address, %id, 4, %base;
  st.global.u32 [%address], %value;
  ret;
}}
)";

// Precedes the body of a case in shared memory. Nothing writes the first word of `tile`, or any from index 65 on.
constexpr std::string_view kSharedLoadFormat = R"(
  .shared .align 4 .b32 tile[{}];
  mad.wide.u32 %address, %id, 4, %input;
  ld.global.u32 %value, [%address];
  mov.u32 %count, tile;
  mad.lo.u32 %x, %thread, 4, %count;
  st.shared.u32 [%x + 4], %value;
  bar.sync 0;
  add.u32 %x, %overrun, 63;
  selp.u32 %x, %x, %thread, %is_overrunning;
  mad.lo.u32 %x, %x, 4, %count;
  ld.shared.u32 %value, [%x + 4];)";

constexpr SanitizerCase kSanitizerCases[] = {
    {.kernel_name = "validate_global_read", .ptx_body = "ld.global.u32 %value, [%address];"},
    {.kernel_name = "validate_global_write",
     .ptx_body = R"(
  mad.lo.u32 %value, %index, 2654435761, 1;
  st.global.u32 [%address], %value;)",
     .access = AccessKind::write},
    {.kernel_name = "validate_global_atomic",
     .ptx_body = "atom.global.max.u32 %value, [%address], %id;",
     .access = AccessKind::atomic},
    // Shared memory is allocated in multiples of at least 128 bytes.
    {.kernel_name = "validate_shared",
     .ptx_body = "",
     .space = CheckedSpace::shared,
     .array_size = 65 * sizeof(uint32_t),
     .argument = 0},
    // The driver's part of local memory follows the stack.
    {.kernel_name = "validate_stack",
     .ptx_body = R"(
  .local .align 16 .b32 array[16];
  min.u32 %index, %index, 127;
  mad.wide.u32 %address, %index, 4, %input;
  ld.global.u32 %value, [%address];
  and.b32 %count, %thread, 15;
  selp.u32 %count, 15, %count, %is_overrunning;
  mov.u64 %base, array;
  mad.wide.u32 %address, %count, 4, %base;
  st.local.u32 [%address], %value;
  selp.u32 %x, %overrun, 0, %is_overrunning;
  mad.wide.u32 %address, %x, 4, %address;
  ld.local.u32 %value, [%address];)",
     .space = CheckedSpace::stack,
     .array_size = 16 * sizeof(uint32_t),
     .argument = 0},
    // The first iteration looks the pointer up, and the others compare it with the cached range.
    {.kernel_name = "validate_loaded_pointer",
     .ptx_body = R"(
  ld.param.u64 %base, [table];
  ld.global.u64 %base, [%base];
  add.u32 %count, %overrun, 3;
next:
  .pragma "nounroll";
  sub.u32 %count, %count, 1;
  setp.ne.u32 %p, %count, 0;
  selp.u32 %x, %id, %index, %p;
  mad.wide.u32 %address, %x, 4, %base;
  ld.volatile.u32 %value, [%address];
  @%p bra next;)",
     .argument = 0},
    // Lanes leave the loop at different times. No lane executes the store, whose address is invalid.
    {.kernel_name = "validate_divergence", .ptx_body = R"(
  and.b32 %count, %thread, 3;
next:
  .pragma "nounroll";
  setp.ne.u32 %p, %count, 0;
  sub.u32 %count, %count, 1;
  selp.u32 %x, %id, %index, %p;
  mad.wide.u32 %address, %x, 4, %input;
  ld.volatile.global.u32 %value, [%address];
  @%p bra next;
  setp.gt.u32 %p, %index, 128;
  @%p st.global.u32 [%address + 512], %id;)"},
    // With so many registers, the check routine can have none of its own. No input word is 0, but the address must
    // depend on the last load, so that its probe follows them all.
    {.kernel_name = "validate_spills",
     .ptx_body = R"(
  setp.eq.u32 %p, %live23, 0;
  selp.u32 %index, 0, %index, %p;
  mad.wide.u32 %address, %index, 4, %input;
  ld.volatile.global.u32 %value, [%address];)",
     .live_value_count = 24},
    // The sum is certainly stored.
    {.kernel_name = "validate_uninitialized_integer",
     .ptx_body = R"(
  shr.u32 %x, %overrun, 1;
  add.u32 %value, %value, %x;)",
     .space = CheckedSpace::shared,
     .array_size = 66 * sizeof(uint32_t),
     .argument = 0,
     .error = trace::AccessError::uninitialized},
    // Only the stored NaN shows that the value was used.
    {.kernel_name = "validate_uninitialized_float",
     .ptx_body = R"(
  setp.eq.u32 %p, %index, 128;
  @%p mul.f32 %value, %value, %value;)",
     .space = CheckedSpace::shared,
     .array_size = 66 * sizeof(uint32_t),
     .argument = 0,
     .error = trace::AccessError::uninitialized},
};

// Adds the code that loads the live values before the body, and mixes them into %value after it.
std::string build_sanitizer_kernel(const SanitizerCase& test_case) {
  std::string loads = "mad.wide.u32 %base, %thread, 4, %input;\n", mixing = "\n";
  for (uint32_t index = 0; index < test_case.live_value_count; ++index) {
    loads += std::format("ld.volatile.global.u32 %live{}, [%base + {}];\n", index, index * sizeof(uint32_t));
    mixing += std::format("xor.b32 %value, %value, %live{};\nmul.lo.u32 %value, %value, 3;\n", index);
  }
  if (test_case.space == CheckedSpace::shared)
    loads += std::format(kSharedLoadFormat, test_case.array_size / sizeof(uint32_t));
  return std::format(kSanitizerKernelFormat, test_case.kernel_name, loads + test_case.ptx_body + mixing);
}

std::string format_recorded_access(const trace::InvalidAccess& access) {
  constexpr const char* kAccessNames[] = {"read", "write", "atomic"};
  constexpr const char* kSpaceNames[] = {"global", "shared", "stack"};
  return std::format(
      "{}{} {} of {} bytes at offset {} of {} (argument {}), by thread ({},{},{}) of block ({},{},{}) in launch {}, "
      "count {}",
      access.error == trace::AccessError::uninitialized ? "never written " : "",
      kSpaceNames[std::to_underlying(access.space) % 3], kAccessNames[std::to_underlying(access.access) % 3],
      access.width, static_cast<int64_t>(access.address - access.buffer.address), access.buffer.size, access.argument,
      access.thread[0], access.thread[1], access.thread[2], access.block[0], access.block[1], access.block[2],
      access.launch.number, access.count);
}

}  // namespace

std::span<const SanitizerCase> list_sanitizer_cases() { return kSanitizerCases; }

std::string build_sanitizer_ptx() {
  std::string ptx = ".version 6.3\n.target sm_75\n.address_size 64\n";
  for (const SanitizerCase& test_case : kSanitizerCases) ptx += build_sanitizer_kernel(test_case);
  return ptx;
}

SanitizerWords make_sanitizer_input() {
  SanitizerWords input{};
  for (uint32_t index = 0; index < input.size(); ++index) input[index] = index * 2654435761U + 1;
  return input;
}

std::expected<void, std::string> check_sanitizer_output(const SanitizerCase& test_case, uint32_t overrun,
                                                        const SanitizerWords& output) {
  const SanitizerWords input = make_sanitizer_input();
  for (uint32_t thread = 0; thread < output.size(); ++thread) {
    const bool is_overrunning = thread == SanitizerCase::kOverrunningThread;
    if (is_overrunning && overrun != 0) continue;  // the word after the array is unspecified
    uint32_t expected = is_overrunning ? input.back() : input[thread];
    for (const uint32_t live : std::span(input).subspan(thread % SanitizerCase::kBlockSize, test_case.live_value_count))
      expected = (expected ^ live) * 3;
    if (output[thread] != expected)
      return std::unexpected(
          std::format("thread {} computed {:#x} instead of {:#x}", thread, output[thread], expected));
  }
  return {};
}

std::expected<void, std::string> check_sanitizer_trace(const trace::Snapshot& snapshot) {
  const size_t launch_count = 2 * std::size(kSanitizerCases);
  if (snapshot.sanitizer_counters.checked_launches != launch_count) {
    return std::unexpected(std::format("only {} of {} launches could be instrumented",
                                       snapshot.sanitizer_counters.checked_launches, launch_count));
  }
  if (snapshot.has_internal_error)
    return std::unexpected("the agent had an internal error, such as a corrupted record");

  std::map<std::string, std::string> records_by_kernel;
  for (const trace::Diagnostic& diagnostic : snapshot.diagnostics) {
    const auto* access = std::get_if<trace::InvalidAccess>(&diagnostic);
    if (access == nullptr) continue;
    const auto kernel = snapshot.kernels.find(access->launch.kernel);
    if (kernel == snapshot.kernels.end()) return std::unexpected("a record names no kernel");
    std::string& records = records_by_kernel[kernel->second.name];
    records += (records.empty() ? "a " : " and a ") + format_recorded_access(*access);
  }
  for (const SanitizerCase& test_case : kSanitizerCases) {
    const std::string expected =
        "a " + format_recorded_access({.launch = {.number = 2},
                                       .access = test_case.access,
                                       .space = test_case.space,
                                       .width = sizeof(uint32_t),
                                       .address = test_case.get_invalid_offset(),
                                       .thread = {SanitizerCase::kOverrunningThread % SanitizerCase::kBlockSize},
                                       .block = {SanitizerCase::kOverrunningThread / SanitizerCase::kBlockSize},
                                       .buffer = {.size = test_case.array_size},
                                       .argument = test_case.argument,
                                       .error = test_case.error,
                                       .count = 1});
    if (const std::string& records = records_by_kernel[test_case.kernel_name]; records != expected) {
      return std::unexpected(std::format("kernel {} recorded {}, instead of {}", test_case.kernel_name,
                                         records.empty() ? "nothing" : records, expected));
    }
  }
  return {};
}

}  // namespace cuwarden::selftest
