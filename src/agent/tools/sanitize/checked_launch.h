// The arguments of a variant's launch, and what its records need to be understood later.
#pragma once

#include "agent/runtime/api_call.h"
#include "agent/tools/sanitize/buffer_map.h"
#include "agent/tools/sanitize/kernel_variant.h"

namespace cuwarden::agent::sanitize {

// The bounds of one code::BoundsSource in one launch.
struct ResolvedSource {
  Buffer buffer;
  code::Bounds bounds{};
  std::string_view variable;
  uint32_t argument = 0;    // from 1
  bool is_certain = false;  // otherwise an access outside `bounds` is looked up in the poison table
};

struct CheckedLaunch {
  std::shared_ptr<KernelVariant> variant;
  trace::Operation operation;
  std::vector<ResolvedSource> sources;
  const Stream* stream = nullptr;  // null for a graph's node, or if untracked

  uint64_t count_threads() const;
  bool needs_poison_table() const;
  // Whether a 32-bit offset can wrap inside one of its buffers.
  bool needs_overflow_checks() const;
  // A launch that needs a poison table counts as unchecked unless `has_complete_table`.
  void count_launch(trace::SanitizerCounters& counters, bool has_complete_table) const;
};

// The buffers that a launch's arguments led to when it was captured, by pointer.
using CapturedBounds = std::vector<std::pair<uint64_t, PointerBounds>>;

// A launch's arguments in one block, with space for the variant's added parameter.
class VariantArguments {
 public:
  // One of `parameters` and `extra` is as in cuLaunchKernel().
  VariantArguments(const code::CheckedKernel& kernel, void** parameters, void** extra);

  // These two need the state's lock. The first sets `launch.sources`; the second also needs `launch.operation`.
  void resolve_sources(CheckedLaunch& launch, const CapturedBounds* captured = nullptr) const;
  void write_probe_data(const CheckedLaunch& launch, uint64_t launch_id, uint64_t table_descriptor);

  void** get_pointers() { return pointers_.data(); }

 private:
  ResolvedSource resolve_pointer_source(const code::BoundsSource& source, const CapturedBounds* captured) const;

  const code::CheckedKernel& kernel_;
  code::Buffer bytes_;
  std::vector<void*> pointers_;
};

// Launches the kernel's variant. Returns why it could not, and the caller then launches the original.
std::expected<void, trace::UncheckedReason> launch_variant(Call& call, Stream* stream, const Launch& launch);

}  // namespace cuwarden::agent::sanitize
