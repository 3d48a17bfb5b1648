// Tests of device memory, and of copies to and from it.
#pragma once

#include "selftest/test_context.h"
#include "selftest/validation.h"

namespace cuwarden::selftest {

class MemoryTests {
 public:
  explicit MemoryTests(TestContext& context);

  void test_copies();

  // Copies to CUDA device 1 and back, if peer access is available.
  void test_peer(std::string_view peer_uuid);

  // Tests a sample at Level::quick; otherwise all free memory, or half of it on a shared GPU.
  void test_memory();

 private:
  Pattern generate_pattern();
  bool run_sweep(std::string_view unit, Sweep sweep, uint64_t bytes, std::span<const AddressRange> memory = {});
  void fill_buffer(std::string_view unit, CUdeviceptr address, Pattern pattern);
  bool verify_copy(std::string_view unit, CUdeviceptr address, CUdeviceptr origin, Pattern pattern);

  TestContext& context_;
  CUfunction kernel_;
  CUdeviceptr log_;
};

}  // namespace cuwarden::selftest
