// Decides how each memory access is checked, and groups the checks into probes.
//
// A bounds probe compares base registers with ranges that the host has computed for the launch, and has no effect if
// they pass. Otherwise it calls the check routine for each of its accesses. Accesses that differ only in their offset
// share one comparison.
#pragma once

#include "code/analysis/index_products.h"
#include "code/analysis/pointer_origin.h"
#include "code/analysis/value_use.h"
#include "code/transform/code_editor.h"
#include "code/transform/kernel_extraction.h"
#include "code/transform/probe_data.h"

namespace cuwarden::code {

// What a site's record means.
enum class SiteKind : uint8_t {
  bounds,
  uninitialized_use,    // a word with the fill pattern is certainly used
  uninitialized_float,  // such a word may reach floating-point arithmetic
  stored_nan,           // the kernel stored a NaN to global memory, so such a word was used. A kernel has one such site
  index_product,        // a 32-bit product exceeds 32 bits. The record has the product in place of an address
};

struct AccessSite {
  uint32_t section = 0;  // in the original cubin
  uint32_t offset = 0;
  AccessType access = AccessType::read;
  AddressSpace space = AddressSpace::global;
  uint32_t source = 0;  // an index into the BoundsSources
  SiteKind kind = SiteKind::bounds;
  uint32_t scale = 0;  // see IndexProduct
};

// Tells the host how to find the bounds of some accesses.
struct BoundsSource {
  AddressSpace space = AddressSpace::global;  // or shared, or local
  // In global memory. Parameters have their offset in the constant bank.
  std::vector<PointerSource> certain, possible;
  bool has_difference = false;
  // In shared memory: the array's offsets. An `array_end` of 0 is the end of the block's shared memory.
  uint32_t array_begin = 0, array_end = 0;

  auto operator<=>(const BoundsSource&) const = default;
};

// A base register is valid if the bytes from `first_offset` to `end_offset` after it are within the source's bounds.
struct GroupRange {
  uint32_t source = 0;
  int32_t first_offset = 0, end_offset = 0;

  auto operator<=>(const GroupRange&) const = default;
};

// Returns what the probes compare a base register with. With empty `bounds`, none passes.
Bounds compute_group_bounds(const GroupRange& range, AddressSpace space, Bounds bounds);

struct PlannedAccess {
  MemoryOperand memory;
  Operand guard;
  uint32_t site = 0;
  uint32_t source = 0;
  uint16_t load_id = 0;  // see PointerOrigin
};

struct AccessGroup {
  std::vector<PlannedAccess> accesses;
  GroupRange range;
  std::optional<uint32_t> range_index;  // none if there is nothing to compare with
  std::optional<uint32_t> cache_index;
};

struct PatternCheck {
  PlannedAccess access;
  uint8_t word_mask = 0;
  bool needs_neighbor = false;  // a word with the pattern may be a random integer
};

struct ProductCheck {
  IndexProduct product;
  uint32_t site = 0;
};

// Each by the index of the instruction that its probe precedes.
struct ProbePlan {
  std::map<size_t, std::vector<AccessGroup>> bounds;
  std::map<size_t, std::vector<PatternCheck>> patterns;
  std::map<size_t, std::vector<ProductCheck>> products;
};

struct CheckSet {
  bool bounds = true;
  bool uninit = false;
  bool index_overflow = false;
};

// Collects the tables of one kernel and its callees.
class CheckPlanner {
 public:
  struct SectionFacts {
    uint32_t section = 0;
    bool has_known_stack_size = false;
    std::vector<uint32_t> used_load_bytes;  // the attribute
  };

  CheckPlanner(CheckSet checks, int sm) : checks_(checks), sm_(sm) {}

  ProbePlan plan_section(const CodeEditor& editor, const SectionFacts& facts);
  // Call once for all plans. It fills in `range_index`. Each source gets a range even above `max_range_count`.
  void assign_ranges(std::span<ProbePlan> plans, size_t max_range_count);

  // A pointer that the kernel loads has no bounds at the launch. Four uniform registers then cache the range without
  // poison that the warp last found it in. This fills in `cache_index`.
  void assign_caches(std::span<ProbePlan> plans, size_t max_cache_count);

  std::vector<AccessSite> sites;
  std::vector<BoundsSource> sources = {{}};  // the first has no candidate, so its accesses are looked up
  std::vector<GroupRange> ranges;
  std::vector<GroupRange> cache_ranges;
  std::optional<uint32_t> nan_site;  // exists if any site has SiteKind::uninitialized_float
  bool has_double_arithmetic = false;

 private:
  uint32_t add_site(const AccessSite& site);
  std::vector<PatternCheck> plan_pattern_checks(const PlannedAccess& access, AccessSite site, LoadUse use);
  void plan_product_checks(ProbePlan& plan, const ControlFlowGraph& graph, size_t index, AccessSite site);
  uint32_t intern_source(const BoundsSource& source);

  CheckSet checks_;
  int sm_;
};

}  // namespace cuwarden::code
