// The self-test's kernels. They return the CPU reference results, unless the file $FAKE_SYSTEM/defect-N names a
// defect of GPU N, optionally followed by the only affected unit:
//
//   wrong [UNIT]       SM 2 returns a wrong result for one thread
//   hang [UNIT]        SM 2 never finishes
//   idle [UNIT]        the kernel does nothing
//   unscheduled [UNIT] SM 2 is never scheduled a block
//   flip [BYTES]       a sweep of at least this size finds bit 41 flipped, at offset 4 KiB
//   alias [BYTES]      such a sweep reads there the word that is 1 MiB higher
#include <algorithm>
#include <deque>
#include <fstream>

#include "fakes/driver/kernel.h"
#include "selftest/functional_units.h"
#include "selftest/kernels/sweep.h"

namespace cuwarden::fake {
namespace {

using namespace selftest;

constexpr uint32_t kFaultySm = 2;

struct Defect {
  std::string kind;
  std::string scope;

  explicit Defect(const Launch& launch) {
    const char* system_directory = std::getenv("FAKE_SYSTEM");
    if (system_directory != nullptr)
      std::ifstream(system_directory + ("/defect-" + std::to_string(launch.gpu))) >> kind >> scope;
  }
};

void run_unit(const Launch& launch, TestParameters work) {
  const Unit& unit = *std::ranges::find(list_units(), launch.kernel->name,
                                        [](auto& candidate) { return get_kernel_name(candidate.name); });
  const Defect defect(launch);
  const auto has_defect = [&](const char* kind) {
    return defect.kind == kind && (defect.scope.empty() || defect.scope == unit.name);
  };
  if (has_defect("idle")) return;
  const ThreadDigests digests = unit.compute_expected(work);
  for (uint32_t block = 0; block < launch.grid[0]; ++block) {
    BlockReport& report = work.reports[block];
    report.first_sm = report.last_sm = block == kFaultySm && has_defect("unscheduled") ? 0 : block;
    std::ranges::transform(digests, report.digests, [&](uint64_t digest) { return digest * work.repeats; });
  }
  if (has_defect("wrong")) work.reports[kFaultySm].digests[7] ^= uint64_t{1} << 40;
  if (has_defect("hang")) {
    work.reports[kFaultySm].last_sm = kNoSm;
    launch.run_for(std::chrono::seconds(15));
  }
}

void run_sweep(const Launch& launch, Sweep sweep) {
  auto* words = reinterpret_cast<uint64_t*>(sweep.address);
  const uint64_t bytes = uint64_t{launch.grid[0]} * Sweep::kBlockBytes;
  if (!launch.can_access(words, bytes)) std::abort();
  const Defect defect(launch);
  if (sweep.checks && bytes >= std::strtoull(defect.scope.c_str(), nullptr, 0)) {
    if (defect.kind == "flip") words[512] ^= uint64_t{1} << 41;
    if (defect.kind == "alias") words[512] = words[512 + (1 << 17)];
  }
  for (uint64_t offset = 0; offset < bytes; offset += 8) {
    uint64_t& word = words[offset / 8];
    const uint64_t expected = sweep.checked_pattern.get_word(sweep.origin + offset);
    if (sweep.checks && word != expected) sweep.log->add_mismatch({sweep.address + offset, expected, word});
    if (sweep.writes) word = sweep.written_pattern.get_word(sweep.address + offset);
  }
  sweep.log->block_count += launch.grid[0];
}

const bool kRegistered = [] {
  static std::deque<std::string> names;
  static std::deque<Kernel> kernels;
  for (const Unit& unit : list_units())
    kernels.emplace_back(names.emplace_back(get_kernel_name(unit.name)).c_str(), run_unit);
  kernels.emplace_back("selftest_sweep", run_sweep);
  // The first kernel of --sanitize's validation, which fails because it writes no output.
  kernels.emplace_back("validate_global_read", +[](const Launch&, void*, void*, void*, uint32_t) {});
  return true;
}();

}  // namespace
}  // namespace cuwarden::fake
