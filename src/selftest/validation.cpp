#include "selftest/validation.h"

#include <algorithm>
#include <bit>
#include <format>

#include "base/text.h"

namespace cuwarden::selftest {
namespace {

// Boyer-Moore majority vote: correct whenever more than half of `reports` agree.
uint64_t find_majority_value(std::span<const BlockReport> reports, uint32_t thread, uint64_t mask) {
  uint64_t candidate = 0;
  size_t vote_count = 0;
  for (const BlockReport& report : reports) {
    if (vote_count == 0) candidate = report.digests[thread] & mask;
    vote_count += (report.digests[thread] & mask) == candidate ? 1 : -1;
  }
  return candidate;
}

std::optional<uint32_t> get_single_sm(const BlockReport& report) {
  if (report.first_sm != report.last_sm || report.last_sm == kNoSm) return std::nullopt;
  return report.last_sm;
}

std::optional<Failure> validate_block(const Unit& unit, const ThreadDigests& expected, const BlockReport& report) {
  Failure failure{.unit = std::string(unit.name), .sm = get_single_sm(report), .count = 0};
  for (uint32_t thread = 0; thread < kThreads; ++thread) failure.count += report.digests[thread] != expected[thread];
  if (failure.count == 0 && report.last_sm != kNoSm) return std::nullopt;
  failure.summary = report.last_sm == kNoSm ? std::format("a block of the {} test returned no result", unit.name)
                                            : std::format("{} gave wrong {} results, in {} of {} threads",
                                                          failure.sm ? std::format("SM {}", *failure.sm) : "an SM",
                                                          unit.name, failure.count, kThreads);
  return failure;
}

// Returns the address in `memory` at which `pattern` has `word`. Only random patterns qualify: under the others, a
// flipped bit would look like an adjacent address's word.
std::optional<uint64_t> find_aliased_address(uint64_t word, const Pattern& pattern,
                                             std::span<const AddressRange> memory) {
  if (pattern.multiplier <= 1) return std::nullopt;
  uint64_t inverse = pattern.multiplier;
  while (inverse * pattern.multiplier != 1) inverse *= 2 - inverse * pattern.multiplier;  // Newton's method
  const uint64_t folded = word ^ pattern.mask;
  const uint64_t address = (folded ^ folded >> 32) * inverse;
  const auto contains_address = [&](const AddressRange& range) { return address - range.address < range.size; };
  return address % 8 == 0 && std::ranges::any_of(memory, contains_address) ? std::optional(address) : std::nullopt;
}

std::string describe_bits(uint64_t bits) {
  if (std::has_single_bit(bits)) return std::format("bit {} is wrong", std::countr_zero(bits));
  return std::format("{} bits are wrong (mask {:#018x})", std::popcount(bits), bits);
}

}  // namespace

UnitValidation validate_unit(const Unit& unit, ThreadDigests expected, std::span<const BlockReport> reports) {
  if (unit.consensus_mask != 0) {
    for (uint32_t thread = 0; thread < kThreads; ++thread)
      expected[thread] |= find_majority_value(reports, thread, unit.consensus_mask);
  }
  UnitValidation validation;
  for (const BlockReport& report : reports) {
    if (const auto sm = get_single_sm(report)) validation.sms.insert(*sm);
    if (auto failure = validate_block(unit, expected, report)) validation.failures.push_back(std::move(*failure));
  }
  if (validation.failures.size() == reports.size() && reports.size() > 1) {
    validation.failures = {{.unit = std::string(unit.name),
                            .summary = std::format("every SM failed the {} test", unit.name),
                            .count = reports.size()}};
  }
  return validation;
}

std::vector<Failure> validate_sweep(std::string_view unit, const Sweep& sweep, const SweepLog& log,
                                    std::span<const AddressRange> memory) {
  std::vector<Failure> failures;
  for (const WordMismatch& word :
       std::span(log.mismatches, std::min<uint64_t>(log.mismatch_count, SweepLog::kMaxMismatches))) {
    Failure failure{.unit = std::string(unit), .address = word.address, .expected = word.expected, .found = word.found};
    failure.aliased_address = find_aliased_address(word.found, sweep.checked_pattern, memory);
    if (!failure.aliased_address && sweep.writes)
      failure.aliased_address = find_aliased_address(word.found, sweep.written_pattern, memory);
    failure.summary =
        std::format("{} at {:#x}: ", unit, word.address) +
        (failure.aliased_address ? std::format("it holds what was written to {:#x}", *failure.aliased_address)
                                 : describe_bits(word.expected ^ word.found));
    failures.push_back(std::move(failure));
    if (log.mismatch_count > SweepLog::kMaxMismatches) {
      failures.back().count = log.mismatch_count;
      failures.back().summary += std::format(", the first of {} wrong words", format_count(log.mismatch_count));
      break;
    }
  }
  return failures;
}

}  // namespace cuwarden::selftest
