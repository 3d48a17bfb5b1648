// Inputs and expected results for the tensor cores. Their rounding and summation order are undocumented, so the inputs
// are integers, scaled by powers of two, for which every partial sum is exact.
#pragma once

#include "selftest/functional_units.h"

namespace cuwarden::selftest {

uint32_t get_line_length(Format format);  // in elements

// The sums stay exact when the product is added `passes` times.
Input generate_tiles(Format format, uint64_t seed, uint32_t passes);

double get_tile_element(Format format, const void* tiles, uint32_t line, uint32_t k);

ThreadDigests multiply_tiles(Format format, const void* tiles, uint32_t passes);

}  // namespace cuwarden::selftest
