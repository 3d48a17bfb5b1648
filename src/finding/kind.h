// The kind and severity of a finding, with their public names.
#pragma once

#include <array>
#include <string_view>
#include "base/enum_names.h"

namespace cuwarden::finding {

// Each kind needs an entry in kKindNames.
enum class Kind {
  out_of_bounds,
  use_after_free,
  null_pointer,
  host_pointer,
  illegal_address,
  misaligned,
  shared_out_of_bounds,
  stack_overflow,
  illegal_instruction,
  assertion,
  trap,
  launch_failed,
  launch_timeout,
  out_of_memory,
  leak,
  hang,
  unfinished,
  nondeterminism,
  xid,
  gpu_lost,
  cuda_error,  // a driver error with no kind of its own
  gpu_faulty,  // the self-test failed
  not_sliced,
  double_free,
  uninitialized_read,
  index_overflow,
};

enum class Severity { note = 0, warning = 1, error = 2 };  // the values are compared

inline constexpr auto kKindNames = std::to_array<EnumName<Kind>>({
    {Kind::out_of_bounds, "out-of-bounds"},
    {Kind::use_after_free, "use-after-free"},
    {Kind::null_pointer, "null-pointer"},
    {Kind::host_pointer, "host-pointer"},
    {Kind::illegal_address, "illegal-address"},
    {Kind::misaligned, "misaligned"},
    {Kind::shared_out_of_bounds, "shared-out-of-bounds"},
    {Kind::stack_overflow, "stack-overflow"},
    {Kind::illegal_instruction, "illegal-instruction"},
    {Kind::assertion, "assert"},
    {Kind::trap, "trap"},
    {Kind::launch_failed, "launch-failed"},
    {Kind::launch_timeout, "launch-timeout"},
    {Kind::out_of_memory, "out-of-memory"},
    {Kind::leak, "leak"},
    {Kind::hang, "hang"},
    {Kind::unfinished, "unfinished"},
    {Kind::nondeterminism, "irreproducible"},
    {Kind::xid, "xid"},
    {Kind::gpu_lost, "gpu-lost"},
    {Kind::cuda_error, "cuda-error"},
    {Kind::gpu_faulty, "gpu-faulty"},
    {Kind::not_sliced, "not-sliced"},
    {Kind::double_free, "double-free"},
    {Kind::uninitialized_read, "uninitialized-read"},
    {Kind::index_overflow, "index-overflow"},
});
inline std::string_view to_string(Kind kind) { return get_enum_name(kKindNames, kind); }

// The kinds that occur without a GPU fault, a hang or a hardware problem.
inline constexpr std::array kSuppressibleKinds{Kind::out_of_bounds, Kind::use_after_free, Kind::shared_out_of_bounds,
                                               Kind::double_free,   Kind::launch_failed,  Kind::launch_timeout,
                                               Kind::out_of_memory, Kind::leak,           Kind::nondeterminism,
                                               Kind::cuda_error,    Kind::not_sliced,     Kind::uninitialized_read,
                                               Kind::index_overflow};

inline constexpr auto kSeverityNames = std::to_array<EnumName<Severity>>({
    {Severity::note, "note"},
    {Severity::warning, "warning"},
    {Severity::error, "error"},
});
inline std::string_view to_string(Severity severity) { return get_enum_name(kSeverityNames, severity); }

}  // namespace cuwarden::finding
