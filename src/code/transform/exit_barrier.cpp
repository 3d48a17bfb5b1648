#include "code/transform/exit_barrier.h"

#include "code/analysis/exit_reachability.h"
#include "code/container/cubin_patcher.h"
#include "code/transform/code_editor.h"

namespace cuwarden::code {
namespace {

constexpr int kMinBarrierSm = 75;
constexpr int kMaxBarrierSm = 121;
constexpr uint8_t kTailBranchStall = 6;  // the minimum that is valid for any instruction after a branch
constexpr size_t kTailLength = 2, kTrampolineLength = 3;
constexpr Scheduling kTransferScheduling{.stall = Assembler::kBranchStall, .keeps_warp = true};

// Each is encoded once, because the encoder searches the opcode table.
struct BarrierWords {
  InstructionWord barrier = make_idle_word(encode_error_barrier());
  InstructionWord branch = make_idle_word(encode_branch());
  InstructionWord nop = make_idle_word(encode_nop());
};

const BarrierWords& get_barrier_words() {
  static const BarrierWords words;
  return words;
}

InstructionWord read_word(Bytes code, size_t index) {
  return read_value<InstructionWord>(code, index * kInstructionSize);
}

// True if the exit has no modifier and no second predicate, so that only its opcode differs from a branch's.
bool is_plain_exit(InstructionWord exit) {
  constexpr int kOpcodeBitCount = 9;
  return (make_idle_word(set_guard(exit, kAlways)) ^ get_barrier_words().branch) >> kOpcodeBitCount == 0;
}

// Code ends with a self-branch and unreachable NOPs. Returns the index of the first NOP, or else the code's length.
size_t find_padding(Bytes code, int sm) {
  const size_t length = code.size() / kInstructionSize;
  size_t first = length;
  while (first > 0 && read_word(code, first - 1) == get_barrier_words().nop) --first;
  if (first == 0) return length;
  const Instruction last = decode_instruction(code.subspan((first - 1) * kInstructionSize), sm);
  return last.op == Op::branch && last.target == 0 && last.guard == kAlways ? first : length;
}

// Adds the barriers to one kernel.
class ExitRewriter {
 public:
  ExitRewriter(CubinPatcher& patcher, const Section& text, int sm)
      : patcher_(patcher), text_(text), sm_(sm), start_index_(find_padding(text.bytes, sm)) {}

  // Returns true if every exit that can follow a store now has a barrier.
  bool rewrite_kernel(const Section& info) {
    if (!classify_exits(info)) return false;
    bool is_complete = true;
    for (const size_t index : tail_exits_) is_complete &= redirect_to_tail(index);
    for (const size_t index : trampoline_exits_) is_complete &= redirect_to_trampoline(index);
    if (added_code_.empty()) return is_complete;

    // As in compiled code, a self-branch follows a last exit. The section does not grow for that alone.
    if (added_code_.size() == kTailLength && get_end_index() != get_text_length())
      added_code_.push_back(set_target(words_.branch, 0, sm_));
    if (get_end_index() > get_text_length())
      added_code_.resize(get_padded_length(get_end_index()) - start_index_, words_.nop);
    patcher_.write_bytes(text_, start_index_ * kInstructionSize, std::as_bytes(std::span(added_code_)));
    std::ranges::sort(exit_offsets_);
    patcher_.replace_attribute(info, attribute::kExitOffsets, std::as_bytes(std::span(exit_offsets_)));
    return is_complete;
  }

 private:
  size_t get_text_length() const { return text_.bytes.size() / kInstructionSize; }
  size_t get_end_index() const { return start_index_ + added_code_.size(); }
  bool has_capacity(size_t length) {
    return get_end_index() + length <= get_text_length() || patcher_.can_grow_sections();
  }

  static int64_t get_distance(size_t from_index, size_t to_index) {
    return static_cast<int64_t>((to_index - from_index) * kInstructionSize);
  }

  void write_word(size_t index, InstructionWord word) {
    patcher_.write_bytes(text_, index * kInstructionSize, get_object_bytes(word));
  }

  // Returns false if `info` has no valid list of exits.
  bool classify_exits(const Section& info) {
    const std::vector<Attribute> attributes = parse_attributes(info.bytes);
    const auto exit_list = std::ranges::find(attributes, attribute::kExitOffsets, &Attribute::id);
    if (exit_list == attributes.end() || exit_list->format != AttributeFormat::sized || exit_list->value.empty() ||
        exit_list->value.size() % sizeof(uint32_t) != 0 || text_.bytes.size() % kInstructionSize != 0)
      return false;

    std::set<uint32_t> offsets;
    for (size_t list_offset = 0; list_offset < exit_list->value.size(); list_offset += sizeof(uint32_t))
      offsets.insert(read_value<uint32_t>(exit_list->value, list_offset));
    const ExitReachability reachability(text_.bytes, sm_);
    for (const uint32_t offset : offsets) {
      const size_t index = offset / kInstructionSize;
      const Instruction exit = decode_instruction(get_subrange(text_.bytes, offset, kInstructionSize), sm_);
      if (offset % kInstructionSize != 0 || exit.op != Op::exit) return false;
      if (!reachability.may_follow_store(index) || (index > 0 && read_word(text_.bytes, index - 1) == words_.barrier)) {
        exit_offsets_.push_back(offset);
      } else if (is_plain_exit(read_word(text_.bytes, index)) &&
                 (exit.guard == kAlways || !reachability.may_precede_barrier(index))) {
        tail_exits_.push_back(index);
      } else {
        trampoline_exits_.push_back(index);
      }
    }
    return true;
  }

  void append_barrier_and_exit(InstructionWord exit) {
    added_code_.push_back(words_.barrier);
    exit_offsets_.push_back(get_end_index() * kInstructionSize);
    added_code_.push_back(exit);
  }

  // Both return false, and leave the exit at `index` as it is, if the section cannot grow. The tail must be added
  // first.
  bool redirect_to_tail(size_t index) {
    const InstructionWord exit = read_word(text_.bytes, index);
    if (added_code_.empty()) {
      if (!has_capacity(kTailLength)) return keep_exit(index);
      append_barrier_and_exit(set_scheduling(set_guard(exit, kAlways), kTransferScheduling));
    }
    Scheduling scheduling = get_scheduling(exit);
    scheduling.stall = std::max(scheduling.stall, kTailBranchStall);
    const InstructionWord branch = set_guard(words_.branch, decode_instruction(get_object_bytes(exit), sm_).guard);
    write_word(index, set_scheduling(set_target(branch, get_distance(index, start_index_), sm_), scheduling));
    return true;
  }

  bool redirect_to_trampoline(size_t index) {
    if (!has_capacity(kTrampolineLength)) return keep_exit(index);
    const InstructionWord exit = read_word(text_.bytes, index);
    write_word(index, make_trampoline_branch(exit, get_distance(index, get_end_index()), sm_));
    if (index > 0) write_word(index - 1, clear_reuse_flags(read_word(text_.bytes, index - 1)));
    append_barrier_and_exit(clear_reuse_flags(exit));
    const InstructionWord branch_back = set_target(words_.branch, get_distance(get_end_index(), index + 1), sm_);
    added_code_.push_back(set_scheduling(branch_back, kTransferScheduling));
    return true;
  }

  bool keep_exit(size_t index) {
    exit_offsets_.push_back(index * kInstructionSize);
    return false;
  }

  CubinPatcher& patcher_;
  const Section text_;
  const int sm_;
  const size_t start_index_;  // of `added_code_`
  const BarrierWords& words_ = get_barrier_words();
  std::vector<size_t> tail_exits_, trampoline_exits_;
  std::vector<InstructionWord> added_code_;
  std::vector<uint32_t> exit_offsets_;  // in the rewritten code
};

}  // namespace

BarrierCounts add_exit_barriers(Buffer& bytes, int gpu_sm) {
  const auto cubin = Cubin::parse_image(bytes);
  if (!cubin) return {};
  bool is_supported =
      cubin->get_sm() >= kMinBarrierSm && cubin->get_sm() <= kMaxBarrierSm && cubin->get_header().e_type == ET_EXEC;
  for (uint32_t index = 1; index < cubin->get_section_count(); ++index) {
    const Section section = cubin->get_section(index);
    // For another GPU of the family, the driver generates new code from this capsule and the code that it describes.
    if (section.header.sh_type == kCapsuleSectionType && cubin->get_sm() != gpu_sm) is_supported = false;
  }

  auto info_sections = cubin->get_info_sections();
  CubinPatcher patcher(bytes, *cubin);
  BarrierCounts counts;
  for (const Function& function : cubin->list_functions()) {
    if (!function.is_kernel) continue;
    const auto info = info_sections.extract(function.section);
    const bool is_instrumented =
        is_supported && info &&
        ExitRewriter(patcher, cubin->get_section(function.section), cubin->get_sm()).rewrite_kernel(info.mapped());
    ++(is_instrumented ? counts.instrumented_count : counts.skipped_count);
  }
  patcher.grow_sections();
  return counts;
}

}  // namespace cuwarden::code
