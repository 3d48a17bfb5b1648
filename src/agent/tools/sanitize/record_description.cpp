#include "agent/tools/sanitize/record_description.h"

#include <bit>

#include "agent/tools/sanitize/quarantine.h"
#include "agent/tools/sanitize/state.h"

namespace cuwarden::agent::sanitize {
namespace {

trace::CheckedSpace to_checked_space(code::AddressSpace space) {
  using enum code::AddressSpace;
  return space == shared  ? trace::CheckedSpace::shared
         : space == local ? trace::CheckedSpace::stack
                          : trace::CheckedSpace::global;
}

trace::AccessKind to_access_kind(code::AccessType access) {
  using enum code::AccessType;
  return access == read    ? trace::AccessKind::read
         : access == write ? trace::AccessKind::write
                           : trace::AccessKind::atomic;
}

// A kernel that runs for long can be handed a buffer that was allocated after its launch.
bool was_allocated_since(uint64_t address, uint64_t time) {
  const Buffer* buffer = get_state().buffers.find_live_allocation(address);
  return buffer != nullptr && buffer->allocation.allocated_time > time && address < buffer->get_end();
}

// The system's part of shared memory precedes the program's.
void describe_window(trace::InvalidAccess& access, const CheckedLaunch& launch, const code::AccessSite& site) {
  const code::CheckedKernel& kernel = launch.variant->code;
  const code::Bounds bounds = launch.sources[site.source].bounds;
  const bool is_array = kernel.sources[site.source].array_begin != 0;
  const uint64_t begin =
      access.space == trace::CheckedSpace::shared && !is_array ? kernel.reserved_shared_size : bounds.begin;
  const uint64_t end = site.space == code::AddressSpace::generic
                           ? kernel.static_shared_size + launch.operation.shared_bytes
                           : bounds.end;
  access.address = static_cast<int32_t>((access.address - begin) << 8) >> 8;
  access.buffer.size = std::max(end, begin) - begin;
  access.is_origin_known = is_array;
}

// Returns false if the access was valid after all.
bool describe_poisoning_buffer(trace::InvalidAccess& access, const ResolvedSource& source, bool can_call_driver) {
  const auto buffer = get_state().buffers.find_poisoning_buffer(access.address, access.width, access.launch.time);
  if (!buffer || was_allocated_since(access.address, access.launch.time)) return false;
  if (buffer->is_freed() && can_call_driver && erase_buffer_if_reused(*buffer, access.address)) return false;
  access.buffer = buffer->allocation;
  if (buffer->allocation.address == source.buffer.allocation.address) access.argument = source.argument;
  return true;
}

}  // namespace

std::optional<trace::InvalidAccess> describe_access(const code::ProbeRecord& record, const CheckedLaunch& launch,
                                                    bool can_call_driver) {
  using enum trace::AccessError;
  const code::AccessSite& site = launch.variant->code.sites[record.site.site];
  const ResolvedSource& source = launch.sources[site.source];
  const bool is_tagged = site.space == code::AddressSpace::generic && record.address >> 32 == code::kSharedAddressTag;
  trace::InvalidAccess access{.launch = launch.operation,
                              .section = site.section,
                              .offset = site.offset,
                              .access = to_access_kind(site.access),
                              .space = is_tagged ? trace::CheckedSpace::shared : to_checked_space(site.space),
                              .width = record.site.width,
                              .address = record.address,
                              .thread = record.thread,
                              .block = record.block,
                              .error = site.kind == code::SiteKind::bounds          ? bounds
                                       : site.kind == code::SiteKind::index_product ? index_overflow
                                                                                    : uninitialized,
                              .count = 1};
  if (access.error == uninitialized && access.width > 8) {
    access.address += 4 * std::countr_zero(record.site.source);
    access.width = 4;
  }
  // A load outside its buffer has a finding of its own.
  const auto is_inside = [&](uint64_t begin, uint64_t size) { return access.address - begin < size; };
  if (access.space != trace::CheckedSpace::global) {
    describe_window(access, launch, site);
    return access.error == bounds || is_inside(0, access.buffer.size) ? std::optional(access) : std::nullopt;
  }
  const uint64_t size = source.bounds.end - source.bounds.begin;
  if (access.error == index_overflow) {
    if (!source.is_certain || source.buffer.is_opaque_pool || !is_inside(0, size / site.scale)) return std::nullopt;
    access.width = site.scale;
  }
  if (source.is_certain) {
    if (access.error == uninitialized && !is_inside(source.bounds.begin, size)) return std::nullopt;
    access.buffer = source.buffer.allocation;
    access.variable = source.variable;
    access.argument = source.argument;
    access.is_origin_known = true;
    return access;
  }
  if (access.error == bounds)
    return describe_poisoning_buffer(access, source, can_call_driver) ? std::optional(access) : std::nullopt;
  if (get_state().buffers.find_poisoning_buffer(access.address, 1, launch.operation.time)) return std::nullopt;
  if (const auto buffer = get_state().buffers.find_buffer_at_time(access.address, launch.operation.time))
    access.buffer = buffer->allocation;
  return access;
}

}  // namespace cuwarden::agent::sanitize
