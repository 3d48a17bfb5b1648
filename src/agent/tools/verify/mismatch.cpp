#include "agent/tools/verify/mismatch.h"

#include <ranges>
#include <set>

#include "agent/record/allocations.h"
#include "code/analysis/read_modify_write.h"

namespace cuwarden::agent::verify {
namespace {

using trace::NondeterminismSource;

constexpr size_t kMaxChunksRead = 64;
constexpr int kMaxDiagnosticsPerKind = 16;

NondeterminismSource classify_nondeterminism(const code::KernelProperties& properties) {
  if (properties.uses_atomics) return NondeterminismSource::atomics;
  if (properties.reads_clock) return NondeterminismSource::clock;
  if (properties.reads_sm_id) return NondeterminismSource::position;
  return properties.has_polling_loop ? NondeterminismSource::polling : NondeterminismSource::none;
}

// In words that are aligned as they are on the GPU. What lies outside the chunk is 0.
std::vector<uint32_t> read_words(StreamExecutor& executor, const AddressInterval& chunk, uint64_t source) {
  std::vector<uint32_t> words((chunk.end + 3) / 4 - chunk.begin / 4);
  executor.copy_to_host(std::as_writable_bytes(std::span(words)).subspan(chunk.begin % 4, chunk.end - chunk.begin),
                        source);
  return words;
}

void identify_buffer(trace::ResultMismatch& mismatch, const Region& region) {
  mismatch.buffer = {.address = region.begin, .size = region.end - region.begin};
  if (region.global != nullptr) {
    mismatch.variable = std::string_view(region.global->name);
  } else {
    mismatch.buffer = find_allocation(region.begin).value_or(mismatch.buffer);
  }
}

uint32_t find_argument_number(const trace::Allocation& buffer, const Launch& launch) {
  uint32_t number = 0;
  for (const auto [offset, size] : launch.kernel.parameters) {
    ++number;
    if (size == 8 && code::read_value<uint64_t>(launch.arguments, offset) - buffer.address < buffer.size) return number;
  }
  return 0;
}

void add_non_atomic_update(trace::ResultMismatch& mismatch, const KernelInfo& kernel_info, const Launch& launch,
                           const Context& context) {
  const std::shared_ptr<ModuleImage> source = kernel_info.module->module_image.lock();
  const std::optional<KernelCode> code = source ? find_kernel_code(*source, launch.kernel.name, context) : std::nullopt;
  const std::optional<code::ReadModifyWrite> update =
      code ? code::find_read_modify_write(code->module, code->function) : std::nullopt;
  if (!update) return;
  mismatch.update = {update->section, update->offset, update->overlap != code::AddressOverlap::possible};
  const code::Cubin& cubin = code->module.get_cubin();
  if (cubin.find_section(".debug_line")) save_kernel_cubin(cubin.get_bytes(), launch.kernel.id);
}

}  // namespace

std::optional<trace::ResultMismatch> locate_mismatch(StreamExecutor& executor, const MemoryMap& map,
                                                     const MemorySnapshot& snapshot, const ChunkCopy& first_results,
                                                     const ChunkIndices& chunks) {
  trace::ResultMismatch mismatch{.all_counted = chunks.size() <= kMaxChunksRead};
  for (const uint32_t index : chunks | std::views::take(kMaxChunksRead)) {
    const AddressInterval& chunk = snapshot.get_chunk(index).bytes;
    const std::optional<uint64_t> written = first_results.get_saved_address(index);
    const std::vector<uint32_t> first =
        read_words(executor, chunk, written ? *written : snapshot.get_saved_address(index));
    const std::vector<uint32_t> second = read_words(executor, chunk, chunk.begin);
    for (size_t offset = 0; offset < first.size(); ++offset) {
      if (first[offset] == second[offset] || mismatch.word_count++ != 0) continue;
      mismatch.address = std::max(chunk.begin, (chunk.begin / 4 + offset) * 4);
      mismatch.values = {first[offset], second[offset]};
      identify_buffer(mismatch, *map.find_region(chunk.begin));
    }
  }
  return mismatch.word_count != 0 ? std::optional(mismatch) : std::nullopt;
}

size_t count_distinct_results(const std::vector<Checksums>& runs) { return std::set(runs.begin(), runs.end()).size(); }

void report_mismatch(trace::ResultMismatch mismatch, const std::vector<Checksums>& runs, const KernelInfo& kernel_info,
                     const Launch& launch, const Context& context) {
  mismatch.launch = launch.operation;
  mismatch.argument = find_argument_number(mismatch.buffer, launch);
  mismatch.nondeterminism_source = classify_nondeterminism(kernel_info.properties);
  mismatch.run_count = runs.size();
  mismatch.distinct_result_count = count_distinct_results(runs);
  for (const Checksums& run : runs)
    mismatch.majority_count = std::max<uint32_t>(mismatch.majority_count, std::ranges::count(runs, run));

  // Counted separately, so that kernels which may differ cannot use up the limit of those which must not. The
  // ExclusiveApiLock is held.
  static std::array<int, 2> diagnostic_counts{};
  const bool unexplained = mismatch.nondeterminism_source == NondeterminismSource::none;
  if (++diagnostic_counts[unexplained ? 1 : 0] > kMaxDiagnosticsPerKind) return;
  if (unexplained) add_non_atomic_update(mismatch, kernel_info, launch, context);
  if (unexplained) ++std::atomic_ref(get_process().header.verification_counters.unexplained);
  add_diagnostic(mismatch);
}

}  // namespace cuwarden::agent::verify
