// The instrumented copy of a kernel, loaded as a module of its own at the first launch that is to be checked.
#pragma once

#include <expected>

#include "agent/modules/module_registry.h"
#include "agent/runtime/kernels.h"
#include "code/transform/checked_kernel.h"

namespace cuwarden::agent::sanitize {

struct KernelVariant {
  struct ConstantCopy {
    CUdeviceptr destination = 0, source = 0;
    size_t size = 0;
  };

  // Call before each launch or replay, with the context current. Both return false if the driver fails.
  bool update_attributes();
  bool update_constants(CUstream stream) const;

  code::CheckedKernel code;            // without its `cubin`
  std::shared_ptr<ModuleImage> image;  // of the original
  Bytes original_cubin;
  Context* context = nullptr;
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  CUfunction original = nullptr;
  uint64_t site_counters = 0;
  std::vector<ConstantCopy> constant_copies;
  std::atomic<uint64_t> attributes_epoch = 0;
  // Under the state's lock.
  uint64_t exposed_bytes = 0;            // of the buffers of its launches so far
  bool has_uninitialized_input = false;  // a load from global memory has been reported
};

using VariantResult = std::expected<std::shared_ptr<KernelVariant>, trace::UncheckedReason>;

struct VariantRequest {
  const Kernel& kernel;
  CUfunction function;                 // or a CUkernel
  Context& context;                    // must be current
  bool checks_index_overflow = false;  // only a launch with a buffer of over 4 GiB needs that
};

// Call these without the state's lock.
VariantResult get_kernel_variant(const VariantRequest& request);
bool is_variant_cached(const VariantRequest& request);
// Before the originals are unloaded.
void unload_variants(std::span<const void* const> handles);
// After the context is destroyed.
void drop_variants(const Context& context);

}  // namespace cuwarden::agent::sanitize
