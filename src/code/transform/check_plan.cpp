#include "code/transform/check_plan.h"

#include <bit>

#include "code/sass/float_operands.h"

namespace cuwarden::code {
namespace {

// Each takes 16 bytes of every launch's parameters.
constexpr size_t kMaxExactRangeCount = 96;

std::vector<PointerSource> select_sources(std::vector<PointerSource> sources, bool is_shared) {
  std::erase_if(sources,
                [&](PointerSource source) { return (source.kind == PointerSource::Kind::shared_array) != is_shared; });
  return sources;
}

// Returns nullopt if the access needs no check, or cannot have one.
std::optional<BoundsSource> find_bounds_source(const MemoryOperand& memory, const PointerOrigin& origin,
                                               const PointerOrigins& origins, const CheckPlanner::SectionFacts& facts) {
  if (memory.space == AddressSpace::local) {
    const bool is_frame_slot = memory.base == kStackPointer && memory.uniform == kZeroRegister && memory.offset >= 0;
    if (is_frame_slot || !facts.has_known_stack_size) return std::nullopt;
    return BoundsSource{.space = AddressSpace::local};
  }
  if (memory.space != AddressSpace::shared) {
    return BoundsSource{.certain = select_sources(origin.certain, false),
                        .possible = select_sources(origin.possible, false),
                        .has_difference = origin.has_difference && !origin.certain.empty()};
  }
  BoundsSource source{.space = AddressSpace::shared};
  const std::vector<PointerSource> arrays = select_sources(origin.certain, true);
  if (arrays.size() == 1 && select_sources(origin.possible, true) == arrays && !origin.has_difference) {
    source.array_begin = arrays[0].offset;
    const auto next = origins.shared_array_offsets.upper_bound(source.array_begin);
    // The compiler also reaches a later variable by adding a constant to this array's address.
    const int64_t constant = int64_t{std::max(memory.offset, 0)} + origin.largest_constant;
    if (next != origins.shared_array_offsets.end() && source.array_begin + constant < *next) source.array_end = *next;
  }
  return source;
}

// The compiler may widen a load past the bytes that the program reads.
MemoryOperand trim_unused_bytes(MemoryOperand memory, uint32_t used_mask) {
  used_mask &= (uint64_t{1} << memory.width) - 1;
  if (used_mask == 0) return memory;
  memory.offset += std::countr_zero(used_mask);
  memory.width = std::bit_width(used_mask) - std::countr_zero(used_mask);
  return memory;
}

RegisterSet get_input_registers(const PlannedAccess& access) {
  const MemoryOperand& memory = access.memory;
  RegisterSet registers;
  for (const Register reg : {memory.base, memory.uniform, memory.enabled.reg, access.guard.reg}) registers.set(reg);
  if (memory.wide && memory.base != kZeroRegister) registers.set(memory.base + 1);
  if (memory.space <= AddressSpace::global && memory.uniform != kZeroRegister) registers.set(memory.uniform + 1);
  return registers.reset(kZeroRegister).reset(kTruePredicate);
}

void widen_range(GroupRange& range, const GroupRange& other) {
  range.first_offset = std::min(range.first_offset, other.first_offset);
  range.end_offset = std::max(range.end_offset, other.end_offset);
}

std::vector<AccessGroup*> list_groups(std::span<ProbePlan> plans) {
  std::vector<AccessGroup*> groups;
  for (ProbePlan& plan : plans) {
    for (auto& [index, probe] : plan.bounds) {
      for (AccessGroup& group : probe) groups.push_back(&group);
    }
  }
  return groups;
}

void add_to_group(std::vector<AccessGroup>& groups, const PlannedAccess& access) {
  const MemoryOperand& memory = access.memory;
  const auto group = std::ranges::find_if(groups, [&](const AccessGroup& candidate) {
    const PlannedAccess& first = candidate.accesses.front();
    return first.source == access.source && first.guard == access.guard && first.memory.enabled == memory.enabled &&
           first.memory.base == memory.base && first.memory.uniform == memory.uniform &&
           first.memory.wide == memory.wide && first.memory.scale == memory.scale;
  });
  const GroupRange range{access.source, memory.offset, memory.offset + memory.width};
  if (group == groups.end()) {
    groups.push_back({{access}, range});
  } else {
    group->accesses.push_back(access);
    widen_range(group->range, range);
  }
}

// A probe also checks later accesses that certainly follow it, if their inputs are ready and do not change until then.
class ProbeRun {
 public:
  explicit ProbeRun(const Liveness& liveness) : liveness_(liveness) {}

  // Returns the index of the probe that checks `accesses`, which are those of instruction `index`.
  size_t select_probe(size_t index, std::span<const PlannedAccess> accesses) {
    RegisterSet inputs;
    for (const PlannedAccess& access : accesses) inputs |= get_input_registers(access);
    if (!probe_ || (inputs & unavailable_).any()) {
      probe_ = index;
      unavailable_ = liveness_.get_pending_writes(index) & ~inputs;
    }
    return *probe_;
  }
  void add_writes(const Instruction& instruction) { unavailable_ |= instruction.writes; }
  void end_run() { probe_.reset(); }

 private:
  const Liveness& liveness_;
  std::optional<size_t> probe_;
  RegisterSet unavailable_;
};

// Whether a later load would find the same memory before the instruction as after it.
bool is_load_movable_across(const Instruction& instruction, InstructionWord word, int sm) {
  if (instruction.memory) return instruction.memory->access == AccessType::read && !instruction.memory->coherent;
  return (instruction.op > Op::memory && instruction.op < Op::branch) || instruction.mnemonic.ends_with("MMA") ||
         decode_float_operands(get_object_bytes(word), sm, instruction);
}

// A probe repeats the load. A byte cannot be told from data, and a coherent load may be polling.
bool can_check_pattern(const MemoryOperand& memory, Operand guard) {
  const bool is_read = memory.access == AccessType::read ? !memory.coherent : memory.accumulates;
  return is_read && memory.space != AddressSpace::local && memory.width >= 2 && memory.width <= 16 &&
         !memory.has_skip_count && (guard == kAlways || memory.enabled == kAlways) &&
         guard.reg < kFirstUniformPredicate;
}

}  // namespace

// Shared and local addresses have 24 bits, so their probes shift them left by 8, add `begin`, and compare the sum with
// `end`.
Bounds compute_group_bounds(const GroupRange& range, AddressSpace space, Bounds bounds) {
  const uint64_t extent = int64_t{range.end_offset} - range.first_offset;
  const bool can_fit = bounds.begin < bounds.end && extent <= bounds.end - bounds.begin;
  if (space == AddressSpace::global)
    return can_fit ? Bounds{bounds.begin - range.first_offset, bounds.end - range.end_offset} : Bounds{UINT64_MAX, 0};
  if (!can_fit) return {1, 0};
  return {static_cast<uint32_t>((range.first_offset - bounds.begin) << 8),
          static_cast<uint32_t>((bounds.end - bounds.begin - extent) << 8)};
}

uint32_t CheckPlanner::intern_source(const BoundsSource& source) {
  const auto found = std::ranges::find(sources, source);
  if (found != sources.end()) return found - sources.begin();
  // The last entries are left for the whole of shared memory and for the stack.
  const BoundsSource coarse{.space = source.space};
  if (sources.size() + 2 >= SiteWord::kMaxSourceCount && source != coarse) return intern_source(coarse);
  sources.push_back(source);
  return sources.size() - 1;
}

uint32_t CheckPlanner::add_site(const AccessSite& site) {
  sites.push_back(site);
  return sites.size() - 1;
}

std::vector<PatternCheck> CheckPlanner::plan_pattern_checks(const PlannedAccess& access, AccessSite site, LoadUse use) {
  std::vector<PatternCheck> checks;
  const auto add_check = [&](SiteKind kind, uint8_t word_mask, bool needs_neighbor) {
    if (word_mask == 0) return;
    site.kind = kind;
    checks.push_back({access, word_mask, needs_neighbor});
    checks.back().access.site = add_site(site);
  };
  add_check(SiteKind::uninitialized_use, use.used_words, (use.used_words & ~use.float_words) != 0);
  add_check(SiteKind::uninitialized_float, use.float_words & ~use.used_words, false);
  if (!nan_site && site.kind == SiteKind::uninitialized_float) nan_site = add_site({.kind = SiteKind::stored_nan});
  return checks;
}

void CheckPlanner::plan_product_checks(ProbePlan& plan, const ControlFlowGraph& graph, size_t index, AccessSite site) {
  const auto is_readable = [](const Operand& factor) {
    return !factor.negated && (factor.kind != Operand::Kind::constant || factor.bank == 0);
  };
  for (const IndexProduct& product : find_index_products(graph, index)) {
    if (!is_readable(product.left) || !is_readable(product.right) ||
        graph[product.index].guard.reg >= kFirstUniformPredicate)
      continue;
    std::vector<ProductCheck>& checks = plan.products[product.index];
    if (std::ranges::contains(checks, site.source, [&](const ProductCheck& check) { return sites[check.site].source; }))
      continue;
    site.offset = product.index * kInstructionSize, site.kind = SiteKind::index_product, site.scale = product.scale;
    checks.push_back({product, add_site(site)});
  }
}

ProbePlan CheckPlanner::plan_section(const CodeEditor& editor, const SectionFacts& facts) {
  const ControlFlowGraph& graph = editor.get_graph();
  const PointerOrigins origins = find_pointer_origins(graph);
  std::map<uint32_t, uint32_t> used_masks;
  for (size_t index = 0; index + 1 < facts.used_load_bytes.size(); index += 2)
    used_masks[facts.used_load_bytes[index]] = facts.used_load_bytes[index + 1];
  ValueUses uses = checks_.uninit ? find_value_uses(graph, editor.get_words(), sm_) : ValueUses();
  has_double_arithmetic |= uses.has_double_arithmetic;

  ProbePlan plan;
  ProbeRun bounds_run(editor.get_liveness()), pattern_run(editor.get_liveness());
  for (size_t index = 0; index < graph.size(); ++index) {
    const Instruction& instruction = graph[index];
    const uint32_t offset = index * kInstructionSize;
    std::vector<PlannedAccess> accesses;
    std::vector<PatternCheck> pattern_checks;
    const auto add_access = [&](const std::optional<MemoryOperand>& memory,
                                const std::map<size_t, PointerOrigin>& origin_map) {
      const auto origin = origin_map.find(index);
      const auto source =
          origin != origin_map.end() ? find_bounds_source(*memory, origin->second, origins, facts) : std::nullopt;
      // The compiler uses loads that never execute to order others.
      if (!source || instruction.guard == kNever) return;
      PlannedAccess access{*memory, instruction.guard, 0, intern_source(*source), origin->second.load_id};
      const AccessSite site{facts.section, offset, memory->access, memory->space, access.source};
      if (checks_.uninit && can_check_pattern(*memory, instruction.guard) && instruction.mnemonic != "LDSM") {
        // Only the upper half of a double is certain to differ from the pattern.
        const uint8_t atomic_words = memory->width == 8 ? 0b10 : 1;
        pattern_checks =
            plan_pattern_checks(access, site, memory->accumulates ? LoadUse{atomic_words} : uses.of_load[index]);
        // Its own probe, because a fault there is reported at the probe's instruction.
        if (source->space == AddressSpace::global && source->certain.empty()) pattern_run.end_run();
      }
      if (checks_.index_overflow && !source->certain.empty()) plan_product_checks(plan, graph, index, site);
      if (!checks_.bounds) return;
      if (used_masks.contains(offset)) access.memory = trim_unused_bytes(*memory, used_masks[offset]);
      access.site = add_site(site);
      accesses.push_back(access);
    };
    add_access(instruction.memory, origins.of_access);
    add_access(instruction.copy_target, origins.of_copy_target);

    if (!accesses.empty()) {
      const size_t probe = bounds_run.select_probe(index, accesses);
      for (const PlannedAccess& access : accesses) add_to_group(plan.bounds[probe], access);
      // An address is checked before a probe loads from it.
      if (probe == index) pattern_run.end_run();
    }
    for (const PatternCheck& check : pattern_checks)
      plan.patterns[pattern_run.select_probe(index, std::span(&check.access, 1))].push_back(check);
    bounds_run.add_writes(instruction);
    pattern_run.add_writes(instruction);
    const bool may_end_run = instruction.op == Op::unknown ||
                             (instruction.op >= Op::branch && instruction.op <= Op::trap) ||
                             instruction.op == Op::warp_sync || !graph.has_single_fallthrough(index);
    if (may_end_run) bounds_run.end_run();
    if (checks_.uninit && (may_end_run || !is_load_movable_across(instruction, editor.get_word(index), sm_)))
      pattern_run.end_run();
  }
  return plan;
}

// Past the limit, groups share the widest range of their source. Near a buffer's ends they then call the routine
// needlessly.
void CheckPlanner::assign_ranges(std::span<ProbePlan> plans, size_t max_range_count) {
  const size_t exact_count = std::min(kMaxExactRangeCount, max_range_count - std::min(max_range_count, sources.size()));
  std::map<GroupRange, uint32_t> indices;
  std::map<uint32_t, uint32_t> shared_indices;  // by source
  for (AccessGroup* group : list_groups(plans)) {
    const GroupRange& range = group->range;
    if (sources[range.source].space == AddressSpace::global && sources[range.source].possible.empty()) continue;
    if (indices.contains(range) || indices.size() < exact_count) {
      group->range_index = indices.try_emplace(range, ranges.size()).first->second;
    } else {
      group->range_index = shared_indices.try_emplace(range.source, ranges.size()).first->second;
    }
    if (group->range_index == ranges.size()) ranges.push_back(range);
    widen_range(ranges[*group->range_index], range);
  }
}

void CheckPlanner::assign_caches(std::span<ProbePlan> plans, size_t max_cache_count) {
  std::map<std::pair<uint32_t, uint16_t>, uint32_t> indices;  // by source and load
  std::map<uint32_t, std::vector<uint32_t>> indices_by_source;
  // Groups that have no other comparison come first.
  std::vector<AccessGroup*> groups = list_groups(plans);
  std::ranges::stable_sort(groups, {}, [](const AccessGroup* group) { return group->range_index.has_value(); });
  for (AccessGroup* group : groups) {
    const GroupRange& range = group->range;
    const BoundsSource& source = sources[range.source];
    const uint16_t load_id = group->accesses.front().load_id;
    if (source.space != AddressSpace::global || (group->range_index && load_id == 0)) continue;
    const std::pair key(range.source, load_id);
    std::vector<uint32_t>& own_indices = indices_by_source[range.source];
    if (!indices.contains(key) && cache_ranges.size() < max_cache_count) {
      own_indices.push_back(indices[key] = cache_ranges.size());
      cache_ranges.push_back(range);
    }
    // Sources share none, because a cached range must not stand in for certain bounds. Loads that are near each other,
    // and so probably in one loop, get different ones.
    if (own_indices.empty()) continue;
    group->cache_index = indices.try_emplace(key, own_indices[indices.size() % own_indices.size()]).first->second;
    widen_range(cache_ranges[*group->cache_index], range);
  }
}

}  // namespace cuwarden::code
