#include "agent/tools/sanitize/checked_launch.h"

#include "agent/tools/sanitize/findings.h"
#include "agent/tools/sanitize/quarantine.h"
#include "agent/tools/sanitize/sampler.h"
#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

using code::AddressSpace;
using trace::UncheckedReason;

// One random integer in 2^32 equals the fill pattern. Within this much data, the chance is at most 0.1%.
constexpr uint64_t kMaxExposedBytes = 16 * trace::kMiB;

std::optional<PointerBounds> find_pointer_bounds(uint64_t pointer, const CapturedBounds* captured) {
  constexpr uint64_t kMinPointer = 1 << 20;
  if (pointer < kMinPointer) return std::nullopt;
  if (captured != nullptr) {
    const auto found = std::ranges::find(*captured, pointer, &CapturedBounds::value_type::first);
    if (found != captured->end()) return found->second;
  }
  const auto bounds = get_state().buffers.find_bounds(pointer, false);
  if (!bounds || !bounds->buffer.is_freed() || !erase_buffer_if_reused(bounds->buffer, pointer)) return bounds;
  return std::nullopt;
}

std::expected<void, UncheckedReason> launch_requested_variant(Call& call, Stream* stream, const Launch& launch,
                                                              VariantRequest request) {
  const VariantResult result = get_kernel_variant(request);
  if (!result) return std::unexpected(result.error());
  KernelVariant& variant = **result;
  const bool has_arguments =
      launch.parameters != nullptr || launch.extra != nullptr || variant.code.parameters.size() == 1;
  if (!has_arguments || !variant.update_attributes()) return std::unexpected(UncheckedReason::driver_error);

  VariantArguments arguments(variant.code, launch.parameters, launch.extra);
  std::unique_lock lock(get_state().mutex);
  ProbeMemory& memory = *get_state().get_probe_memory(request.context);
  if (memory.has_record()) process_records(memory, true);
  const auto [launch_id, checked] = register_checked_launch();
  checked.variant = *result;
  checked.operation = launch.operation;
  checked.stream = stream;
  arguments.resolve_sources(checked);
  if (checked.needs_overflow_checks() && !std::exchange(request.checks_index_overflow, true)) {
    lock.unlock();
    if (launch_requested_variant(call, stream, launch, request)) return {};
    lock.lock();
  }
  const auto table =
      checked.needs_poison_table()
          ? memory.publish_table(get_state().buffers, stream, launch.operation.sequence, checked.count_threads())
          : memory.get_empty_table();
  if (!table) return std::unexpected(UncheckedReason::no_resources);
  arguments.write_probe_data(checked, launch_id, table->address);
  lock.unlock();

  CUlaunchConfig config = launch.config;
  config.hStream = call.resolve_default_stream(config.hStream);
  if (!table->queue_copy(config.hStream) || !variant.update_constants(config.hStream) ||
      DRIVER(cuLaunchKernelEx)(&config, variant.function, arguments.get_pointers(), nullptr) != CUDA_SUCCESS)
    return std::unexpected(UncheckedReason::driver_error);
  lock.lock();
  checked.count_launch(get_counters(), !get_state().buffers.has_omitted_ranges());
  return {};
}

}  // namespace

uint64_t CheckedLaunch::count_threads() const {
  uint64_t count = 1;
  for (size_t axis = 0; axis < 3; ++axis) count *= uint64_t{operation.grid[axis]} * operation.block[axis];
  return count;
}

bool CheckedLaunch::needs_poison_table() const {
  if (!get_process().settings.sanitize.memory) return false;
  // The first source exists even if no site uses it.
  return variant->code.has_lookups ||
         !std::ranges::all_of(sources.begin() + 1, sources.end(), &ResolvedSource::is_certain);
}

bool CheckedLaunch::needs_overflow_checks() const {
  return get_process().settings.sanitize.memory && std::ranges::any_of(sources, [](const ResolvedSource& source) {
           return source.is_certain && !source.buffer.is_opaque_pool &&
                  (source.bounds.end - source.bounds.begin) >> 32 != 0;
         });
}

void CheckedLaunch::count_launch(trace::SanitizerCounters& counters, bool has_complete_table) const {
  if (!has_complete_table && needs_poison_table()) {
    ++counters.unchecked_launches[std::to_underlying(UncheckedReason::no_resources)];
    return;
  }
  ++counters.checked_launches;
  counters.bulk_copy_launches += variant->code.bulk_copy_count != 0;
  counters.pooled_launches +=
      std::ranges::any_of(sources, [](const ResolvedSource& source) { return source.buffer.is_opaque_pool; });
}

VariantArguments::VariantArguments(const code::CheckedKernel& kernel, void** parameters, void** extra)
    : kernel_(kernel), bytes_(kernel.parameters.back().offset + kernel.parameters.back().size) {
  pointers_.reserve(kernel.parameters.size());
  for (const Parameter& parameter : kernel.parameters) pointers_.push_back(&bytes_[parameter.offset]);
  if (parameters == nullptr) {
    const Bytes packed = Arguments::find_packed_arguments(extra, kernel.parameters.back().offset);
    std::ranges::copy(packed, bytes_.begin());
    return;
  }
  for (size_t index = 0; index + 1 < kernel.parameters.size(); ++index) {
    if (parameters[index] != nullptr) std::memcpy(pointers_[index], parameters[index], kernel.parameters[index].size);
  }
}

// The buffer is certain if exactly one of the values that are always added is a pointer.
ResolvedSource VariantArguments::resolve_pointer_source(const code::BoundsSource& source,
                                                        const CapturedBounds* captured) const {
  ResolvedSource resolved;
  int pointer_count = 0;
  for (const code::PointerSource candidate : source.possible) {
    ResolvedSource current{.is_certain = true};
    if (candidate.kind == code::PointerSource::Kind::variable) {
      const auto variable = kernel_.bank_variables.find(candidate.offset);
      if (variable == kernel_.bank_variables.end()) continue;
      const auto& [name, range] = variable->second;
      current = {.buffer = {{.address = range.begin, .size = range.size()}},
                 .bounds = {range.begin, range.end},
                 .variable = name,
                 .is_certain = range.size() != 0};
    } else {
      const uint32_t offset = candidate.offset - kernel_.parameters_offset;
      const auto bounds = offset < kernel_.parameters.back().offset
                              ? find_pointer_bounds(code::read_value<uint64_t>(bytes_, offset), captured)
                              : std::nullopt;
      if (!bounds) continue;
      const auto next = std::ranges::upper_bound(kernel_.parameters, offset, {}, &Parameter::offset);
      current = {bounds->buffer,
                 bounds->bounds,
                 {},
                 static_cast<uint32_t>(next - kernel_.parameters.begin()),
                 bounds->is_complete};
    }
    const bool is_always_added = std::ranges::contains(source.certain, candidate);
    current.is_certain &= is_always_added && !source.has_difference;
    if (++pointer_count == 1 || is_always_added) resolved = current;
  }
  resolved.is_certain &= pointer_count == 1;
  return resolved;
}

void VariantArguments::resolve_sources(CheckedLaunch& launch, const CapturedBounds* captured) const {
  get_state().buffers.add_deferred_tensors();
  launch.sources.clear();
  for (const code::BoundsSource& source : kernel_.sources) {
    if (source.space == AddressSpace::global) {
      launch.sources.push_back(resolve_pointer_source(source, captured));
      continue;
    }
    const uint64_t shared_end =
        source.array_end != 0 ? source.array_end : kernel_.static_shared_size + launch.operation.shared_bytes;
    const code::Bounds bounds = source.space == AddressSpace::local ? code::Bounds{0, kernel_.stack_size}
                                                                    : code::Bounds{source.array_begin, shared_end};
    launch.sources.push_back({.bounds = bounds, .is_certain = true});
  }
}

void VariantArguments::write_probe_data(const CheckedLaunch& launch, uint64_t launch_id, uint64_t table_descriptor) {
  const auto [width, height, depth] = launch.operation.block;
  for (const ResolvedSource& source : launch.sources)
    launch.variant->exposed_bytes += source.bounds.end - source.bounds.begin;
  launch.variant->exposed_bytes += sizeof(uint32_t) * launch.count_threads();
  const bool counts_isolated_words = launch.stream != nullptr && launch.variant->exposed_bytes < kMaxExposedBytes;
  code::ProbeParameters header{.site_counters = launch.variant->site_counters,
                               .table_descriptor = table_descriptor,
                               .launch_id = launch_id,
                               .shared_end = kernel_.static_shared_size + launch.operation.shared_bytes,
                               .fill_stride = code::kFillWidth * width * height * depth,
                               .block_width = width,
                               .block_area = width * height,
                               .isolated_words = counts_isolated_words ? code::kAllWords : 0};
  get_state().get_probe_memory(*launch.variant->context)->describe_records(header);
  size_t offset = kernel_.parameters.back().offset;
  const auto append_value = [&](const auto& value) {
    code::write_value(bytes_, std::exchange(offset, offset + sizeof value), value);
  };
  append_value(header);
  for (const ResolvedSource& source : launch.sources)
    append_value(source.is_certain ? source.bounds : code::Bounds{code::kUncertainBounds, 0});
  for (const code::GroupRange& range : kernel_.ranges)
    append_value(
        code::compute_group_bounds(range, kernel_.sources[range.source].space, launch.sources[range.source].bounds));
}

std::expected<void, UncheckedReason> launch_variant(Call& call, Stream* stream, const Launch& launch) {
  Context* context = call.get_context();
  if (context == nullptr) return std::unexpected(UncheckedReason::driver_error);
  const VariantRequest request{launch.kernel, launch.function, *context};
  if (!should_check_launch(request, launch.operation)) return std::unexpected(UncheckedReason::over_budget);
  const ScopedContext current(context->handle);
  return launch_requested_variant(call, stream, launch, request);
}

}  // namespace cuwarden::agent::sanitize
