#include "diagnose/queries/address_classifier.h"

#include <algorithm>
#include <format>
#include <span>

#include "base/text.h"
#include "diagnose/queries/arguments.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"

namespace cuwarden::diagnose {
namespace {

constexpr uint64_t kNullRegionSize = 1 << 20;
constexpr uint64_t kNearDistance = 2 << 20;              // one GPU page
constexpr uint64_t kMaxIndexOffset = uint64_t{1} << 36;  // a 32-bit index of 16-byte elements
constexpr uint64_t kMaxBufferDistance = uint64_t{1} << 40;

// The range of a program's data and heap on x86-64 Linux. The driver never allocates these addresses.
bool is_in_host_heap(uint64_t address) { return address >= 0x5500'0000'0000 && address < 0x6600'0000'0000; }

// The data of a program that is not position-independent, a block that malloc mapped by itself, or the main stack.
bool is_plausible_host_address(uint64_t address) {
  constexpr uint64_t kMallocHeaderSize = 16;
  const bool is_mapped_block = address >= 0x7000'0000'0000 && address % 4096 == kMallocHeaderSize;
  return (address >= kNullRegionSize && address < uint64_t{1} << 32) || is_mapped_block ||
         (address >= 0x7ffc'0000'0000 && address < 0x8000'0000'0000);
}

std::string format_negative_index_remark(int64_t index) {
  return std::format("Its index was {}: it may have wrapped around at 32 bits. Compute it in 64 bits.", index);
}

// One of the launch's pointers: an argument, or a member of one.
struct ArgumentPointer {
  int argument = 0;
  uint64_t value = 0;
  const Buffer* buffer = nullptr;
};

class AddressClassifier {
 public:
  AddressClassifier(const ProcessContext& process_context, const FaultSite& site,
                    const std::vector<Argument>& arguments, const LaunchTimes& launch_times)
      : process_context_(process_context), site_(site), arguments_(arguments), launch_times_(launch_times) {
    has_base_parameter_ = site.base_parameter && add_base_pointer(*site.base_parameter);
    for (const Argument& argument : has_base_parameter_ ? std::span<const Argument>() : arguments) {
      if (is_read_only(argument) && site.access == code::AccessType::write) continue;
      for (const Buffer& buffer : argument.buffers) add_pointer(argument, buffer.address + *buffer.offset);
      if (argument.pointer && argument.buffers.empty()) add_pointer(argument, *argument.pointer);
      are_pointers_complete_ &= argument.size < sizeof(uint64_t) || !argument.value.empty();
    }
  }

  AddressClassification classify_known_address(uint64_t address) const {
    if (site_.wrapped_index) return classify_wrapped_index(address);
    if (const Buffer* base = has_base_parameter_ && !pointers_.empty() ? pointers_.front().buffer : nullptr;
        base != nullptr && compute_distance(base->address, base->size, address) > 0) {
      return classify_outside_buffer(*base, address);
    }
    if (const trace::Allocation* allocation = find_allocation(process_context_.process, address, UINT64_MAX)) {
      if (std::optional<AddressClassification> classification = classify_inside_allocation(*allocation, address))
        return *classification;
    }
    if (std::optional<AddressClassification> classification = classify_invalid_pointer(address)) return *classification;
    AddressClassification classification = classify_by_nearest_buffer(address);
    if (const auto matching_pointer = std::ranges::find(pointers_, address, &ArgumentPointer::value);
        matching_pointer != pointers_.end()) {
      classification.remark = join_nonempty(
          {std::format("That is the pointer in argument {}.", matching_pointer->argument), classification.remark}, " ");
    } else if (!classification.buffer && has_base_parameter_ && !pointers_.empty()) {
      const ArgumentPointer& base = pointers_.front();
      classification.remark = std::format("That is {} {} the pointer in argument {}.",
                                          format_bytes(std::max(address, base.value) - std::min(address, base.value)),
                                          address < base.value ? "before" : "after", base.argument);
    }
    return classification;
  }

  // The warp has exited, so the only evidence is an argument that is itself invalid.
  AddressClassification classify_unknown_address() const {
    for (const ArgumentPointer& pointer : pointers_) {
      AddressClassification classification{.inferred = true};
      const std::string argument = std::format("Argument {}", pointer.argument);
      if (pointer.buffer != nullptr && (pointer.buffer->freed || !pointer.buffer->other_gpu.empty())) {
        classification.buffer = *pointer.buffer;
        classification.buffer->offset.reset();
        classification.buffer_inferred = true;
        if (pointer.buffer->freed) classification.kind = Kind::use_after_free;
        classification.remark = pointer.buffer->freed
                                    ? argument + " points into memory that had been freed."
                                    : argument + " points into " + format_peer_memory(*pointer.buffer) + ".";
      } else if (pointer.value == 0 && is_only_pointer(pointer)) {
        classification.kind = Kind::null_pointer;
        classification.remark = argument + " is a null pointer.";
      } else if (is_host_pointer(pointer) && (is_only_pointer(pointer) || is_known_host_address(pointer.value))) {
        classification.kind = Kind::host_pointer;
        classification.remark = format_host_pointer_remark(pointer);
      } else {
        continue;
      }
      return classification;
    }
    if (pointers_.size() != 1 || !is_only_pointer(pointers_.front()) || pointers_.front().buffer == nullptr) return {};
    return {.kind = Kind::out_of_bounds, .inferred = true};  // its only pointer was valid
  }

  AddressClassification classify_misaligned_address(uint64_t address) const {
    AddressClassification classification{Kind::misaligned};
    const trace::Allocation* allocation = find_allocation(process_context_.process, address, launch_times_.queued_time);
    if (allocation != nullptr) set_buffer(classification, build_argument_buffer(*allocation, address));
    return classification;
  }

 private:
  void add_pointer(const Argument& argument, uint64_t value) {
    const auto buffer = std::ranges::find(
        argument.buffers, value, [](const Buffer& candidate) { return candidate.address + *candidate.offset; });
    pointers_.push_back({static_cast<int>(&argument - arguments_.data()) + 1, value,
                         buffer == argument.buffers.end() ? nullptr : &*buffer});
  }

  // Adds the pointer at parameter `offset`, from which the code computes the address. Returns false if there is none.
  bool add_base_pointer(uint32_t offset) {
    for (const Argument& argument : arguments_) {
      if (offset < argument.offset || offset - argument.offset >= argument.size) continue;
      const size_t word_index = (offset - argument.offset) / sizeof(uint64_t);
      if (!argument.value.empty() && !argument.pointer && !argument.type.empty()) return false;  // only an index
      if (word_index < argument.words.size()) add_pointer(argument, argument.words[word_index]);
      return true;
    }
    return false;
  }

  bool is_in_device_variable(uint64_t address) const {
    if (!process_context_.process.state) return false;
    return std::ranges::any_of(process_context_.process.state->devices.at(site_.device).variables,
                               [&](const dump::Variable& variable) {
                                 return compute_distance(variable.address, variable.size, address) == 0;
                               });
  }

  bool is_near_argument_buffer(uint64_t address) const {
    return std::ranges::any_of(pointers_, [&](const ArgumentPointer& candidate) {
      return candidate.buffer != nullptr &&
             compute_distance(candidate.buffer->address, candidate.buffer->size, address) <= kNearDistance;
    });
  }

  bool is_only_pointer(const ArgumentPointer& pointer) const {
    return are_pointers_complete_ && std::ranges::all_of(pointers_, [&](const ArgumentPointer& candidate) {
             return candidate.value == pointer.value;
           });
  }

  bool is_known_host_address(uint64_t address) const {
    const auto next_mapping = process_context_.process.host_memory.upper_bound(address);
    return is_in_host_heap(address) ||
           (next_mapping != process_context_.process.host_memory.begin() && address < std::prev(next_mapping)->second);
  }

  bool is_host_pointer(const ArgumentPointer& pointer) const {
    if (pointer.buffer != nullptr || is_in_device_variable(pointer.value)) return false;
    return is_known_host_address(pointer.value) ||
           (is_plausible_host_address(pointer.value) && process_context_.process.has_all_allocations);
  }

  static std::string format_host_pointer_remark(const ArgumentPointer& pointer) {
    return std::format("Argument {} ({}) is in no memory that CUDA allocated: it looks like an ordinary host pointer.",
                       pointer.argument, format_hex(pointer.value));
  }

  static std::string format_peer_memory(const Buffer& buffer) {
    return std::format("the memory of {}, which this GPU cannot reach without peer access", buffer.other_gpu);
  }

  Buffer build_argument_buffer(const trace::Allocation& allocation, uint64_t address) const {
    Buffer buffer = build_buffer_info(process_context_, allocation, address, launch_times_);
    for (const ArgumentPointer& pointer : pointers_) {
      if (pointer.buffer == nullptr || pointer.buffer->address != buffer.address) continue;
      if (!buffer.argument) buffer.argument = pointer.argument;
    }
    return buffer;
  }

  void set_buffer(AddressClassification& classification, const Buffer& buffer) const {
    classification.location_text = format_buffer_offset(buffer, format_buffer_reference(buffer, arguments_));
    classification.buffer = buffer;
  }

  AddressClassification classify_outside_buffer(Buffer buffer, uint64_t address) const {
    AddressClassification classification{buffer.freed ? Kind::use_after_free : Kind::out_of_bounds};
    classification.remark = describe_wrapped_index(buffer, address, site_.width.value_or(1));
    buffer.offset = address - buffer.address;
    set_buffer(classification, buffer);
    return classification;
  }

  AddressClassification classify_wrapped_index(uint64_t address) const {
    AddressClassification classification{Kind::out_of_bounds};
    if (const trace::Allocation* base =
            find_allocation(process_context_.process, site_.wrapped_index->base, launch_times_.bound_time)) {
      set_buffer(classification, build_argument_buffer(*base, address));
    }
    classification.remark = format_negative_index_remark(site_.wrapped_index->index);
    return classification;
  }

  std::optional<AddressClassification> classify_inside_allocation(const trace::Allocation& allocation,
                                                                  uint64_t address) const {
    AddressClassification classification;
    LaunchTimes unbounded_times = launch_times_;
    unbounded_times.queued_time = UINT64_MAX;
    Buffer buffer = build_buffer_info(process_context_, allocation, address, unbounded_times);
    buffer.argument = build_argument_buffer(allocation, address).argument;
    const auto is_stale = [&](const ArgumentPointer& candidate) {
      return candidate.buffer != nullptr && candidate.buffer->freed &&
             compute_distance(candidate.buffer->address, candidate.buffer->size, address) == 0;
    };
    if (const auto pointer = std::ranges::find_if(pointers_, is_stale); pointer != pointers_.end()) {
      buffer = *pointer->buffer;  // the address may have been reallocated since
      buffer.offset = address - buffer.address;
    }
    if (!buffer.other_gpu.empty()) {
      classification.remark = std::format("That is {}.", format_peer_memory(buffer));
    } else if (buffer.freed) {
      // An overrun can reach the address range of an unrelated freed buffer.
      const bool is_uncertain = !buffer.argument && !process_context_.incident.job.guarded;
      if (is_uncertain && is_near_argument_buffer(address) && allocation.size < kNearDistance) return std::nullopt;
      classification.kind = Kind::use_after_free;
      classification.inferred = is_uncertain;
    } else if (allocation.size - *buffer.offset < site_.width.value_or(1)) {
      classification.kind = Kind::out_of_bounds;
      classification.remark = kPartialOverrunRemark;
    } else if (allocation.allocated_time > launch_times_.queued_time) {
      return std::nullopt;
    } else {
      classification.remark = "That memory is allocated, but this GPU may not access it in that way.";
    }
    set_buffer(classification, buffer);
    return classification;
  }

  std::optional<AddressClassification> classify_invalid_pointer(uint64_t address) const {
    const ArgumentPointer* base = nullptr;
    for (const ArgumentPointer& candidate : pointers_) {
      if (candidate.value <= address && (base == nullptr || candidate.value > base->value)) base = &candidate;
    }
    const uint64_t pointer_offset = base != nullptr && base->buffer == nullptr ? address - base->value : UINT64_MAX;
    if (pointer_offset < kMaxIndexOffset && base->value == 0) {
      return AddressClassification{.kind = Kind::null_pointer,
                                   .inferred = address >= kNullRegionSize,
                                   .remark = std::format("Argument {} is a null pointer.", base->argument)};
    }
    if (address < kNullRegionSize)
      return AddressClassification{.kind = Kind::null_pointer, .remark = "That is a null pointer, or near one."};
    if (pointer_offset < kMaxIndexOffset / 16 && is_host_pointer(*base)) {
      return AddressClassification{.kind = Kind::host_pointer,
                                   .inferred = !is_known_host_address(address),
                                   .remark = format_host_pointer_remark(*base)};
    }
    // An overrun can reach host memory too, and the guard allocator's address space may be anywhere.
    if (is_known_host_address(address) && !is_near_argument_buffer(address) && !process_context_.incident.job.guarded) {
      return AddressClassification{
          .kind = Kind::host_pointer, .inferred = true, .remark = "That looks like an ordinary host pointer."};
    }
    return std::nullopt;
  }

  // Unguarded buffers are adjacent, so the nearest one is not necessarily the intended one.
  AddressClassification classify_by_nearest_buffer(uint64_t address) const {
    std::vector<Buffer> candidates;
    const auto get_distance = [&](const Buffer& candidate) {
      return compute_distance(candidate.address, candidate.size, address);
    };
    const auto is_listed = [&](uint64_t start) { return std::ranges::contains(candidates, start, &Buffer::address); };
    for (const ArgumentPointer& candidate : pointers_) {
      if (candidate.buffer != nullptr && !is_listed(candidate.buffer->address)) candidates.push_back(*candidate.buffer);
    }
    const bool guarded = process_context_.incident.job.guarded;
    const trace::Allocation* nearest = process_context_.process.has_all_allocations
                                           ? find_nearest_allocation(process_context_.process, address)
                                           : nullptr;
    if (nearest != nullptr && (guarded || candidates.empty()) && !is_listed(nearest->address) &&
        compute_distance(nearest->address, nearest->size, address) <= kNearDistance) {
      candidates.push_back(build_buffer_info(process_context_, *nearest, address, launch_times_));
    }
    std::ranges::stable_sort(candidates, {}, get_distance);
    if (candidates.empty() || get_distance(candidates.front()) > kMaxBufferDistance) {
      return {.remark = process_context_.process.has_all_allocations ? "No allocation is near that address." : ""};
    }
    // Far from all buffers, prefer the one that the rest of the warp accessed, unless the kernel also has a pointer
    // that is in no buffer.
    const auto warp_buffer = std::ranges::find_if(candidates, [&](const Buffer& candidate) {
      return site_.neighbor_address &&
             compute_distance(candidate.address, candidate.size, *site_.neighbor_address) == 0;
    });
    if (get_distance(candidates.front()) > kNearDistance && warp_buffer != candidates.end() &&
        !std::ranges::contains(pointers_, nullptr, &ArgumentPointer::buffer)) {
      candidates = {Buffer(*warp_buffer)};
    }
    const Buffer& best = candidates.front();
    const bool is_close = get_distance(best) <= kNearDistance;
    AddressClassification classification{.kind = Kind::out_of_bounds, .inferred = !is_close};
    constexpr uint64_t kMinDistanceRatio = 16;
    if (candidates.size() > 1 && get_distance(candidates[1]) / kMinDistanceRatio < get_distance(best)) {
      classification.remark =
          std::format("That is {} from the nearest of the kernel's buffers. Which one it was meant for is not known.",
                      format_bytes(get_distance(best)));
      return classification;
    }
    classification = classify_outside_buffer(best, address);
    classification.inferred = !is_close;
    classification.buffer_inferred = !is_close || (!guarded && (candidates.size() > 1 || !best.argument));
    return classification;
  }

  const ProcessContext& process_context_;
  const FaultSite& site_;
  const std::vector<Argument>& arguments_;
  LaunchTimes launch_times_;
  std::vector<ArgumentPointer> pointers_;  // possible bases of the access
  bool has_base_parameter_ = false;        // code analysis identified the base
  bool are_pointers_complete_ = true;      // no argument can contain another pointer
};

}  // namespace

AddressClassification classify_address(const ProcessContext& process_context, const FaultSite& site,
                                       const std::vector<Argument>& arguments, const LaunchTimes& launch_times) {
  const AddressClassifier classifier(process_context, site, arguments, launch_times);
  if (site.fault == FaultClass::misaligned) {
    return site.address ? classifier.classify_misaligned_address(site.address->value)
                        : AddressClassification{Kind::misaligned};
  }
  return site.address ? classifier.classify_known_address(site.address->value) : classifier.classify_unknown_address();
}

std::string describe_wrapped_index(const Buffer& base, uint64_t address, uint32_t access_width) {
  constexpr uint64_t kIndexModulus = uint64_t{1} << 32;
  const uint64_t width = std::max(access_width, 1U);
  const uint64_t pointer_offset = address - base.address - *base.offset;
  if (pointer_offset % width != 0) return "";
  const int64_t index = static_cast<int64_t>(pointer_offset) / static_cast<int64_t>(width);
  const uint64_t element_count = base.size / width;
  // The buffer is so large that the intended index does not fit in an int.
  if (index < 0 && index >= INT32_MIN && kIndexModulus + index < element_count)
    return format_negative_index_remark(index);
  const uint64_t magnitude = kIndexModulus - index;
  if (index < 0 || magnitude == 0 || magnitude > std::min(element_count, kIndexModulus / 256)) return "";
  return std::format("It looks as if an unsigned 32-bit index went below zero, to -{}, and wrapped around.",
                     format_count(magnitude));
}

std::string format_buffer_offset(const Buffer& buffer, std::string_view name) {
  const int64_t offset = *buffer.offset;
  const uint64_t bytes_past_end = offset - buffer.size;
  if (offset < 0) return std::format("{} before the start of {}", format_bytes(-static_cast<uint64_t>(offset)), name);
  if (static_cast<uint64_t>(offset) < buffer.size) return std::format("at offset {} of {}", format_count(offset), name);
  return std::format("{} past the end of {}", bytes_past_end == 0 ? "just" : format_bytes(bytes_past_end), name);
}

std::string format_buffer_reference(const Buffer& buffer, const std::vector<Argument>& arguments) {
  if (!buffer.variable.empty()) return std::format("variable {} ({})", buffer.variable, format_buffer_size(buffer));
  if (!buffer.argument) return "a " + format_buffer_label(buffer);
  const size_t index = *buffer.argument - size_t{1};
  if (index >= arguments.size() || arguments[index].pointer != buffer.address || buffer.slab_owner) {
    return std::format("the {} that argument {} points into", format_buffer_label(buffer), *buffer.argument);
  }
  return std::format("argument {} ({}{})", *buffer.argument,
                     (buffer.memory == trace::MemoryKind::tensor ? "a tensor of " : "") + format_buffer_size(buffer),
                     buffer.freed ? ", freed" : "");
}

}  // namespace cuwarden::diagnose
