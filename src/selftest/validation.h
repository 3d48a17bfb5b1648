// Compares the GPU's output with the expected values, and locates failures. Pure.
#pragma once

#include <set>

#include "core/address_range.h"
#include "selftest/functional_units.h"
#include "selftest/kernels/sweep.h"
#include "selftest/result.h"

namespace cuwarden::selftest {

struct UnitValidation {
  std::set<uint32_t> sms;  // those that ran a block from start to end
  std::vector<Failure> failures;
};

UnitValidation validate_unit(const Unit& unit, ThreadDigests expected, std::span<const BlockReport> reports);

// `memory` is all the memory under test. A wrong word that is expected elsewhere in it indicates an aliased address.
std::vector<Failure> validate_sweep(std::string_view unit, const Sweep& sweep, const SweepLog& log,
                                    std::span<const AddressRange> memory);

}  // namespace cuwarden::selftest
