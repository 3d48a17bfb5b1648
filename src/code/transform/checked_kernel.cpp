#include "code/transform/checked_kernel.h"

#include <deque>
#include <utility>

#include "code/sass/instruction_bits.h"
#include "code/transform/bounds_probes.h"
#include "code/transform/overflow_probes.h"
#include "code/transform/uninit_probes.h"
#include "core/round_up.h"

namespace cuwarden::code {
namespace {

constexpr uint32_t kMaxRegisterCount = 255;
constexpr uint32_t kReservedRegisterCount = 2;         // the highest two of the declared count
constexpr uint32_t kMinReallocatedRegisterCount = 24;  // that setmaxnreg can leave a warp
constexpr uint32_t kReservedSharedSize = 1024;
constexpr uint32_t kUnknownStackSize = UINT32_MAX;

RegisterSet make_register_range(unsigned first, unsigned end) {
  RegisterSet registers;
  add_registers(registers, first, std::max(first, end) - first);
  return registers;
}

// Each entry is the branch's offset, a word of flags, the number of targets, and those.
std::vector<uint32_t> list_indirect_targets(CubinEditor& editor, uint32_t section) {
  std::vector<uint32_t> targets;
  const std::vector<uint32_t> words = editor.read_attribute(section, attribute::kIndirectBranchTargets);
  for (size_t index = 0; index + 3 <= words.size();) {
    const size_t end = std::min(index + 3 + words[index + 2], words.size());
    for (index += 3; index < end; ++index) targets.push_back(words[index] / kInstructionSize);
  }
  std::ranges::sort(targets);
  targets.erase(std::ranges::unique(targets).begin(), targets.end());
  return targets;
}

bool is_stack_pointer_load(const Instruction& instruction, int sm) {
  const uint32_t top = get_stack_top_offset(sm);
  if (instruction.destination != kStackPointer || instruction.guard != kAlways) return false;
  if (instruction.memory)
    return instruction.memory->space == AddressSpace::constant && instruction.memory->bank == 0 &&
           std::cmp_equal(instruction.memory->offset, top);
  return (instruction.op == Op::move && instruction.b == make_constant(top)) ||
         (instruction.op == Op::multiply_add && instruction.a.reg == kZeroRegister &&
          instruction.c == make_constant(top));
}

bool can_displace(const Instruction& instruction) {
  return instruction.op >= Op::memory && instruction.op < Op::branch;
}

// How the kernel and its callees use registers.
struct RegisterSummary {
  RegisterSet written;  // but for calls to other sections
  RegisterSet queued_predicates;
  RegisterSet warpgroup_registers;
  std::optional<size_t> stack_pointer_load;  // in the kernel's section
  bool reads_stack_pointer = false;
  bool has_dynamic_stack = false;
  bool has_callee_frames = false;  // the declared stack size then omits any recursion
  bool reallocates_registers = false;
  bool reads_constant_variables = false;
  size_t bulk_copy_count = 0;

  void add_section(const CodeEditor& editor, int sm, bool is_kernel) {
    const ControlFlowGraph& graph = editor.get_graph();
    for (size_t index = 0; index < graph.size(); ++index) {
      const Instruction& instruction = graph[index];
      const RegisterUsage& usage = editor.get_liveness().get_usage(index);
      const bool is_opaque = instruction.op == Op::unknown || (instruction.op == Op::call && !instruction.target);
      const InstructionBits bits(get_object_bytes(editor.get_word(index)), sm);
      const bool has_constant_operand = bits.get_form() == 3 || bits.get_form() == 5;
      reads_constant_variables |=
          (is_opaque && instruction.op == Op::call) || (has_constant_operand && bits.get_bits(54, 5) == 3);
      reads_stack_pointer |= is_opaque || is_source(instruction, kStackPointer);
      reallocates_registers |= instruction.mnemonic == "USETMAXREG";
      bulk_copy_count += instruction.mnemonic == "UTMALDG" || instruction.mnemonic == "UTMASTG" ||
                         instruction.mnemonic == "UTMAREDG" || instruction.mnemonic == "UBLKCP";
      if (instruction.op == Op::unknown) written |= instruction.writes;
      if (is_opaque) continue;
      written |= instruction.writes;
      if (usage.unit == ExecutionUnit::queued)
        queued_predicates |= instruction.writes & make_register_range(kFirstPredicate, kTruePredicate);
      if (usage.unit == ExecutionUnit::warpgroup_matrix) warpgroup_registers |= usage.reads;
      if (!usage.kills[kStackPointer]) continue;
      if (is_kernel && !stack_pointer_load && is_stack_pointer_load(instruction, sm)) {
        stack_pointer_load = index;
      } else {
        reads_stack_pointer = true;
        has_callee_frames |= instruction.b.value > 0;  // a kernel exits without releasing its own frame
        has_dynamic_stack |= instruction.op != Op::add || instruction.a.reg != kStackPointer ||
                             instruction.b.kind != Operand::Kind::immediate;
      }
    }
  }

  // RegisterUsage::reads has R1 wherever a wide field is unused. R1 is the stack pointer, and only addresses and
  // integer arithmetic read that.
  static bool is_source(const Instruction& instruction, Register reg) {
    if (instruction.memory) return instruction.memory->base == reg;
    return std::ranges::contains(std::array{instruction.a.reg, instruction.b.reg, instruction.c.reg}, reg);
  }
};

class CheckedKernelBuilder {
 public:
  CheckedKernelBuilder(const Cubin& cubin, const Function& kernel, const CheckOptions& options)
      : editor_(cubin), kernel_(kernel), options_(options), sm_(cubin.get_sm()), planner_(options.checks, sm_) {}

  std::expected<CheckedKernel, RewriteError> build_kernel(const VariableResolver& resolve_variable) {
    auto extracted = extract_kernel(editor_, kernel_, resolve_variable);
    if (!extracted) return std::unexpected(extracted.error());
    sections_ = std::move(extracted->code_sections);
    result_.bank_variables = std::move(extracted->bank_variables);
    return analyze_sections()
        .and_then([&] { return plan_probes(); })
        .and_then([&] { return allocate_registers(); })
        .transform([&] { return rewrite_sections(); });
  }

 private:
  using Status = std::expected<void, RewriteError>;

  Status analyze_sections() {
    for (const uint32_t section : sections_) {
      const bool is_kernel = section == kernel_.section;
      const Buffer& code = editor_.get_sections()[section].bytes;
      if (code.empty() || code.size() % kInstructionSize != 0) return std::unexpected(RewriteError::unsupported_format);
      std::vector<uint32_t> targets = list_indirect_targets(editor_, section);
      const bool has_branch_table = !targets.empty();
      const bool has_local_indirect_call = add_indirect_callees(section, targets);
      const CodeEditor& editor = code_editors_.emplace_back(code, sm_, targets, !is_kernel || has_local_indirect_call);
      for (size_t index = 0; index < editor.get_graph().size(); ++index) {
        if (editor.get_graph()[index].op == Op::indirect_branch && !has_branch_table)
          return std::unexpected(RewriteError::indirect_branch);
      }
      if (editor.get_graph().is_approximate()) return std::unexpected(RewriteError::indirect_branch);
      if (!editor.can_wait_for_all()) return std::unexpected(RewriteError::unsupported_format);
      register_summary_.add_section(editor, sm_, is_kernel);
    }
    return {};
  }

  // Adds the section's subroutines to `targets`, if it calls them through pointers.
  bool add_indirect_callees(uint32_t section, std::vector<uint32_t>& targets) {
    constexpr unsigned kRelativeCall = 0x144;
    const Bytes code = editor_.get_sections()[section].bytes;
    bool has_call = false;
    for (size_t offset = 0; offset < code.size() && !has_call; offset += kInstructionSize)
      has_call = InstructionBits(code.subspan(offset), sm_).get_opcode() == kRelativeCall &&
                 !decode_instruction(code.subspan(offset), sm_).target;
    if (!has_call) return false;
    for (const Function& function : editor_.get_cubin().list_functions()) {
      if (function.section == section && function.address != 0) targets.push_back(function.address / kInstructionSize);
    }
    return true;
  }

  Status plan_probes() {
    const uint32_t stack_size =
        editor_.get_symbol_attribute(kernel_.symbol, attribute::kStackSize).value_or(kUnknownStackSize);
    const bool has_known_stack_size = stack_size != kUnknownStackSize && register_summary_.stack_pointer_load &&
                                      !register_summary_.has_dynamic_stack && !register_summary_.has_callee_frames;
    resources_.stack_size = result_.stack_size = stack_size;
    for (size_t index = 0; index < sections_.size(); ++index)
      plans_.push_back(planner_.plan_section(code_editors_[index],
                                             {sections_[index], has_known_stack_size,
                                              editor_.read_attribute(sections_[index], attribute::kUsedLoadBytes)}));
    if (planner_.sites.size() > SiteWord::kMaxSiteCount) return std::unexpected(RewriteError::no_parameter_space);

    const uint32_t ranges_offset = sizeof(ProbeParameters) + planner_.sources.size() * sizeof(Bounds);
    const uint32_t capacity = editor_.get_parameter_capacity(kernel_);
    planner_.assign_ranges(plans_, (capacity - std::min(capacity, ranges_offset)) / sizeof(Bounds));
    const uint32_t size = ranges_offset + planner_.ranges.size() * sizeof(Bounds);
    const auto parameter = editor_.append_parameter(kernel_, size);
    if (!parameter) return std::unexpected(RewriteError::no_parameter_space);
    result_.parameters = editor_.get_cubin().list_parameters(kernel_);
    result_.parameters.push_back({parameter->offset, size});
    result_.parameters_offset = parameter->bank_offset - parameter->offset;
    resources_.parameters_offset = parameter->bank_offset;
    resources_.ranges_offset = parameter->bank_offset + ranges_offset;
    return {};
  }

  Status allocate_registers() {
    const uint32_t old_count = editor_.get_register_count(kernel_);
    if (old_count == 0 || old_count > kMaxRegisterCount) return std::unexpected(RewriteError::unsupported_format);
    const uint32_t first_unused = std::max(old_count, kReservedRegisterCount + 2) - kReservedRegisterCount;
    const uint32_t first_pair = round_up(first_unused, 2);
    const uint32_t count_without_spills = first_pair + RoutineRegisters::kCount + kReservedRegisterCount;
    result_.has_lookups = std::ranges::any_of(
        planner_.sites, [](const AccessSite& site) { return site.kind == SiteKind::bounds && site.source == 0; });
    const uint32_t free_count = std::min(options_.max_register_count, kMaxRegisterCount);

    // With setmaxnreg, the code itself sets how many registers each warp has.
    const bool has_own_registers = !register_summary_.reallocates_registers && count_without_spills <= free_count;
    constexpr uint32_t kMaxTemporaryCount = 3;
    result_.register_count = has_own_registers ? count_without_spills
                             : register_summary_.reallocates_registers
                                 ? old_count
                                 : std::max(old_count, std::min(old_count + kMaxTemporaryCount, free_count));
    const uint32_t usable_count =
        (register_summary_.reallocates_registers ? kMinReallocatedRegisterCount : result_.register_count) -
        kReservedRegisterCount;
    resources_.unused_registers = make_register_range(first_unused, usable_count);
    resources_.scratch_registers = make_register_range(0, usable_count).reset(kStackPointer) |
                                   make_register_range(kFirstPredicate, kTruePredicate);
    resources_.reallocates_registers = register_summary_.reallocates_registers;
    resources_.is_stack_pointer_unused = !register_summary_.reads_stack_pointer && result_.stack_size == 0;
    resources_.unused_registers[kStackPointer] = resources_.is_stack_pointer_unused;
    select_routine_predicates();
    select_uniform_registers();

    resources_.routine.first = first_pair;
    if (has_own_registers) return {};
    const bool has_stack = has_stack_pointer() || resources_.spill_base != kStackPointer;
    for (Register first = 2; has_stack && first + RoutineRegisters::kCount <= usable_count; first += 2) {
      resources_.routine.first = first;
      if ((make_register_range(first, first + RoutineRegisters::kCount) & register_summary_.warpgroup_registers).none())
        return {};
    }
    return std::unexpected(RewriteError::no_registers);
  }

  // Hand-written code may use R1 as an ordinary register.
  bool has_stack_pointer() const {
    const bool is_reused = register_summary_.has_dynamic_stack && result_.stack_size == 0;
    return (register_summary_.stack_pointer_load && !is_reused) || resources_.is_stack_pointer_unused;
  }

  void select_routine_predicates() {
    std::vector<Register> predicates;
    for (Register reg = kFirstPredicate; reg < kTruePredicate; ++reg) predicates.push_back(reg);
    std::ranges::stable_sort(predicates, {}, [&](Register reg) { return register_summary_.queued_predicates[reg]; });
    resources_.routine.predicates = {predicates[0], predicates[1]};
  }

  void select_uniform_registers() {
    const Register end = kFirstUniformRegister + (sm_ >= 100 ? 80 : 63);
    std::vector<Register>& quads = resources_.cache_quads;
    for (Register first = kFirstUniformRegister + 4; first + 4 <= end; first += 4) {
      if ((make_register_range(first, first + 4) & register_summary_.written).none()) quads.push_back(first);
    }
    if (sm_ >= 100 && !quads.empty()) {
      resources_.uniform_quad = quads.back();
      quads.pop_back();
    } else if (!quads.empty() && !has_stack_pointer() && result_.stack_size == 0) {
      resources_.spill_base = quads.back();
      quads.pop_back();
    }
    planner_.assign_caches(plans_,
                           list_cache_resets().transform([&](const auto&) { return quads.size(); }).value_or(0));
    resources_.cache_ranges = planner_.cache_ranges;
    quads.resize(resources_.cache_ranges.size());
  }

  // The caches must be emptied at the kernel's entry, and after each call to code that is not instrumented. Returns the
  // sections and instructions to do that before, or nullopt if one of them cannot be displaced.
  std::optional<std::vector<std::pair<size_t, size_t>>> list_cache_resets() const {
    std::vector<std::pair<size_t, size_t>> resets;
    for (size_t section = 0; section < sections_.size(); ++section) {
      const ControlFlowGraph& graph = code_editors_[section].get_graph();
      for (size_t index = 0; index < graph.size(); ++index) {
        const bool needs_reset =
            index == 0 ? section == 0 : graph[index - 1].op == Op::call && !graph[index - 1].target;
        if (!needs_reset) continue;
        size_t position = index;
        while (position + 1 < graph.size() && !can_displace(graph[position]) &&
               graph.has_single_fallthrough(position) && graph[position].op != Op::call)
          ++position;
        if (graph[position].op == Op::exit || graph[position].op == Op::trap) {
          if (graph[position].guard == kAlways && graph[position].p == kAlways) continue;
        }
        if (!can_displace(graph[position])) return std::nullopt;
        resets.emplace_back(section, position);
      }
    }
    return resets;
  }

  void reserve_spill_area() {
    for (const uint8_t id : {attribute::kStackSize, attribute::kFrameSize}) {
      const uint32_t size = editor_.get_symbol_attribute(kernel_.symbol, id).value_or(kUnknownStackSize);
      if (size != kUnknownStackSize) editor_.set_symbol_attribute(kernel_.symbol, id, size + kSpillSize);
    }
  }

  // Returns false if the kernel has no block barrier, and the cubin's format is too old to add one.
  bool reserve_block_barrier() {
    constexpr uint64_t kBarrierCountFlags = 0x7f << 20;
    constexpr uint8_t kFirstVersionWithAttribute = 8;
    EditedSection* info = editor_.find_dependent_section(kernel_.section, ".nv.info");
    if (info == nullptr) return false;
    if ((editor_.get_sections()[kernel_.section].header.sh_flags & kBarrierCountFlags) != 0 ||
        std::ranges::contains(info->attributes, attribute::kBarrierCount, &EditedAttribute::id))
      return true;
    if (editor_.get_cubin().get_header().e_ident[EI_ABIVERSION] < kFirstVersionWithAttribute) return false;
    info->attributes.push_back({attribute::kBarrierCount, AttributeFormat::byte, {std::byte{1}, std::byte{0}}});
    return true;
  }

  bool needs_shared_fill(bool has_shared_section) const {
    constexpr uint32_t kMinRegisterCount = 12 + kReservedRegisterCount;
    const ControlFlowGraph& graph = code_editors_[0].get_graph();
    const auto reads_shared_memory = [&](const AccessSite& site) {
      return (site.kind == SiteKind::uninitialized_use || site.kind == SiteKind::uninitialized_float) &&
             (site.space == AddressSpace::shared || (site.space == AddressSpace::generic && has_shared_section));
    };
    return std::ranges::any_of(planner_.sites, reads_shared_memory) && result_.register_count >= kMinRegisterCount &&
           graph.get_predecessors(0).empty() && (can_displace(graph[0]) || graph[0].mnemonic == "NOP");
  }

  void insert_probes(CodeEditor& editor, const ProbePlan& plan, RoutineEntries& entries) {
    result_.called_site_count += insert_bounds_probes(editor, plan, resources_, entries);
    result_.skipped_site_count += insert_pattern_probes(editor, plan, resources_, entries);
    if (planner_.nan_site)
      insert_nan_probes(editor, *planner_.nan_site, planner_.has_double_arithmetic, resources_, entries);
    insert_overflow_probes(editor, plan, resources_, entries);
    entries.has_generic_accesses = std::ranges::contains(planner_.sites, AddressSpace::generic, &AccessSite::space);
    if (entries.bounds || entries.global_pattern || entries.shared_pattern || entries.large_value)
      emit_check_routine(editor.get_cold_code(), resources_.routine, resources_.parameters_offset, entries);
  }

  CheckedKernel rewrite_sections() {
    const Register first = resources_.routine.first;
    const EditedSection* shared = editor_.find_dependent_section(kernel_.section, ".nv.shared");
    result_.reserved_shared_size = sm_ >= 90 ? kReservedSharedSize : 0;
    result_.static_shared_size =
        std::max<uint64_t>(shared != nullptr ? shared->header.sh_size : 0, result_.reserved_shared_size);
    if (needs_shared_fill(shared != nullptr) && reserve_block_barrier())
      insert_shared_fill(code_editors_[0], result_.reserved_shared_size, resources_);
    // That load has no scoreboard, so it could overwrite a probe's value.
    if (resources_.is_stack_pointer_unused && register_summary_.stack_pointer_load)
      code_editors_[0].replace_with_nop(*register_summary_.stack_pointer_load);
    if (resources_.needs_spills()) reserve_spill_area();
    editor_.set_register_count(kernel_, result_.register_count);
    if (!resources_.cache_quads.empty()) {
      const auto resets = list_cache_resets();
      for (const auto& [section, index] : *resets) insert_cache_reset(code_editors_[section], index, resources_);
    }
    for (size_t index = 0; index < sections_.size(); ++index) {
      CodeEditor& editor = code_editors_[index];
      RegisterSet awaited = register_summary_.queued_predicates &
                            RegisterSet().set(resources_.routine.predicates[0]).set(resources_.routine.predicates[1]);
      if (resources_.needs_spills())
        awaited |= make_register_range(first, first + RoutineRegisters::kCount)
                       .set(kStackPointer, !resources_.is_spill_base_loaded());
      editor.add_missing_scoreboards(awaited);
      RoutineEntries entries;
      insert_probes(editor, plans_[index], entries);
      const auto [code, moved_offsets] = editor.build_code();
      editor_.replace_code(sections_[index], std::as_bytes(std::span(code)), moved_offsets);
    }

    result_.reads_constant_variables =
        register_summary_.reads_constant_variables && editor_.find_section(".nv.constant3") != nullptr;
    result_.bulk_copy_count = register_summary_.bulk_copy_count;
    result_.sites = std::move(planner_.sites);
    result_.sources = std::move(planner_.sources);
    result_.ranges = std::move(planner_.ranges);
    result_.cubin = editor_.build_cubin();
    return std::move(result_);
  }

  CubinEditor editor_;
  const Function& kernel_;
  const CheckOptions& options_;
  const int sm_;
  std::vector<uint32_t> sections_;
  std::deque<CodeEditor> code_editors_;  // for each of `sections_`, as are `plans_`
  std::vector<ProbePlan> plans_;
  RegisterSummary register_summary_;
  CheckPlanner planner_;
  ProbeResources resources_;
  CheckedKernel result_;
};

}  // namespace

std::expected<CheckedKernel, RewriteError> build_checked_kernel(const Cubin& cubin, const Function& kernel,
                                                                const CheckOptions& options,
                                                                const VariableResolver& resolve_variable) {
  // For another GPU of the family, the driver generates new code from a capsule that describes the old.
  const bool is_regenerated = cubin.get_sm() >= 100 && cubin.get_sm() != options.gpu_sm;
  if (!can_decode(cubin.get_sm()) || is_regenerated) return std::unexpected(RewriteError::unsupported_architecture);
  return CheckedKernelBuilder(cubin, kernel, options).build_kernel(resolve_variable);
}

}  // namespace cuwarden::code
