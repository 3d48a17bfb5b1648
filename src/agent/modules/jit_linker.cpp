#include "agent/modules/jit_linker.h"

#include <memory>

namespace cuwarden::agent {

code::Buffer link_cubin(Bytes image, CUjitInputType type, const JitOptions& options) {
  std::vector<void*> values(options.values, options.values + options.count);  // the linker writes to them
  CUlinkState state = nullptr;
  if (DRIVER(cuLinkCreate)(options.count, options.names, values.data(), &state) != CUDA_SUCCESS) {
    return {};
  }
  const std::unique_ptr<CUlinkState_st, CUresult (*)(CUlinkState)> owner(state, DRIVER(cuLinkDestroy));
  void* output = nullptr;
  size_t size = 0;
  auto* input = const_cast<std::byte*>(image.data());
  if (DRIVER(cuLinkAddData)(state, type, input, image.size(), "", 0, nullptr, nullptr) != CUDA_SUCCESS ||
      DRIVER(cuLinkComplete)(state, &output, &size) != CUDA_SUCCESS) {
    return {};
  }
  const Bytes cubin(static_cast<const std::byte*>(output), size);
  return {cubin.begin(), cubin.end()};
}

const std::set<int>& get_architectures() {
  static const auto& all = *[] {
    auto* found = new std::set<int>;
    int devices = 0;
    DRIVER(cuDeviceGetCount)(&devices);
    for (CUdevice device = 0; device < devices; ++device) found->insert(query_architecture(device));
    return found;
  }();
  return all;
}

int query_architecture(CUdevice device) {
  return query_device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) * 10 +
         query_device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
}

}  // namespace cuwarden::agent
