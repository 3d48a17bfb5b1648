// Types and functions shared by the host and the kernels. All blocks of a unit's test, one per SM, compute the same
// test case, so the CPU computes the expected digests once. The GPU does not validate its own results: it writes each
// thread's digest to host memory.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define CUWARDEN_HOST_OR_DEVICE __device__ __forceinline__
#else
#define CUWARDEN_HOST_OR_DEVICE inline
#endif

namespace cuwarden::selftest {

inline constexpr uint32_t kThreads = 256;
inline constexpr uint32_t kNoSm = 0xffffffff;

struct BlockReport {
  uint32_t first_sm;  // the SM at the start; kNoSm until then
  uint32_t last_sm;   // the SM at the end; differs if the block was preempted and migrated
  uint64_t digests[kThreads];
};

struct TestParameters {
  uint64_t seed;
  const void* input;
  void* scratch;  // kThreads AtomicCells for each block
  BlockReport* reports;
  uint32_t shared_bytes;
  uint32_t passes;   // times that a tensor product is added to its accumulators
  uint32_t repeats;  // a reported digest is the sum of this many
  uint32_t zero;     // opaque to the compiler, which must therefore execute every repeat
};

template <class To, class From>
CUWARDEN_HOST_OR_DEVICE To cast_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Returns element `index` of the SplitMix64 sequence.
CUWARDEN_HOST_OR_DEVICE uint64_t get_random_value(uint64_t seed, uint64_t index) {
  uint64_t x = seed + index * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

// One thread's random numbers.
class Random {
 public:
  CUWARDEN_HOST_OR_DEVICE Random(uint64_t seed, uint32_t thread) : seed_(seed), index_(uint64_t{thread} << 32) {}
  CUWARDEN_HOST_OR_DEVICE uint64_t operator()() { return get_random_value(seed_, index_++); }

 private:
  uint64_t seed_;
  uint64_t index_;
};

// Each step is invertible, so one wrong value always changes the digest.
struct Digest {
  uint64_t value = 1;

  template <class T>
  CUWARDEN_HOST_OR_DEVICE void add_value(T item) {
    if constexpr (sizeof item == 8) {
      add_value(static_cast<uint32_t>(cast_bits<uint64_t>(item)));
      add_value(static_cast<uint32_t>(cast_bits<uint64_t>(item) >> 32));
    } else {
      value = (value ^ cast_bits<uint32_t>(item)) * 0xd1342543de82ef95;
    }
  }
};

// The atomics test makes kAtomicSteps updates from each thread, to random cells.
struct AtomicCell {
  uint64_t sum;
  uint32_t parity;
  uint32_t maximum;
  uint32_t product;  // by compare-and-swap
  float real;
};
inline constexpr uint32_t kAtomicSteps = 16;

CUWARDEN_HOST_OR_DEVICE void add_cell(Digest& digest, const volatile AtomicCell& cell) {
  digest.add_value(cell.sum);
  digest.add_value(cell.parity);
  digest.add_value(cell.maximum);
  digest.add_value(cell.product);
  digest.add_value(cell.real);
}

// Special functions have no unique correct result. The input is Sample[kSpecialSteps][kSpecialFunctions][kThreads]. The
// low half of a digest counts the results out of bounds, and its high half hashes them; all SMs must agree on it.
struct Sample {
  float x, lowest, highest;
};
inline constexpr uint32_t kSpecialFunctions = 8;
inline constexpr uint32_t kSpecialSteps = 32;

// The tensor tests multiply two square tiles. The input is A by rows and then B by columns, kLineBytes to each.
enum class Format { fp16, bf16, tf32, fp64, int8, e4m3, e5m2 };
inline constexpr uint32_t kTile = 128;
inline constexpr uint32_t kLineBytes = 128;

}  // namespace cuwarden::selftest
