// Calls that give the program a pointer that no allocation returned. Only a MemoryMap needs them.
#include "agent/hooks/hook.h"
#include "agent/snapshot/memory_map.h"

namespace cuwarden::agent {
namespace {

constexpr auto track_unlisted_memory = [](Call& call, CUdeviceptr* address, size_t* size, auto...) {
  size_t queried_size = 0;
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS || address == nullptr || !is_memory_map_enabled) return result;
  if (size == nullptr) DRIVER(cuMemGetAddressRange)(nullptr, &queried_size, *address);
  record_unlisted_memory(*address, size != nullptr ? *size : queried_size);
  return result;
};

CUresult map_external_memory(Call& call, CUdeviceptr* address, CUexternalMemory,
                             const CUDA_EXTERNAL_MEMORY_BUFFER_DESC*) {
  return track_unlisted_memory(call, address, nullptr);
}

CUresult add_allocation_node(Call& call, CUgraphNode*, CUgraph, const CUgraphNode*, size_t,
                             CUDA_MEM_ALLOC_NODE_PARAMS* node) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_unlisted_memory(node->dptr, node->bytesize);
  return result;
}

}  // namespace

HOOK(cuModuleGetGlobal, 4, track_unlisted_memory)
HOOK(cuLibraryGetGlobal, 4, track_unlisted_memory)
HOOK(cuLibraryGetManaged, 4, track_unlisted_memory)
HOOK(cuGraphicsResourceGetMappedPointer, 3, track_unlisted_memory)
HOOK(cuExternalMemoryGetMappedBuffer, 3, map_external_memory)
HOOK(cuGraphAddMemAllocNode, 5, add_allocation_node)

}  // namespace cuwarden::agent
