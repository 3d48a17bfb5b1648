// Calls that share GPU memory or events with another process, GPU or network card. IPC memory handles are in
// memory.cpp.
#include "agent/runtime/peers.h"
#include "agent/hooks/hook.h"
#include "agent/hooks/registration.h"
#include "agent/record/events.h"

namespace cuwarden::agent {
namespace {

constexpr auto share_resource = [](Call& call, auto...) {
  const CUresult result = call.forward_to_driver();
  if (result == CUDA_SUCCESS) record_peers();
  return result;
};

// Parameter `index` of the call is an address in the memory.
template <size_t index>
constexpr auto share_address = [](Call& call, auto... arguments) {
  const CUresult result = call.forward_to_driver();
  if (result != CUDA_SUCCESS) return result;
  record_exported_allocation();
  record_registration(to_address(std::get<index>(std::tuple(arguments...))));
  return result;
};

CUresult open_shared_event(Call& call, CUevent* event, const CUipcEventHandle&) {
  const CUresult result = share_resource(call);
  if (result == CUDA_SUCCESS) register_event(*event, CU_EVENT_INTERPROCESS, call.get_context());
  return result;
}

using BindMemory = CUresult(uint64_t, CUdevice, size_t, CUmemGenericAllocationHandle, size_t, size_t,
                            unsigned long long);
using BindAddress = CUresult(uint64_t, CUdevice, size_t, CUdeviceptr, size_t, unsigned long long);
using ExportEndpoint = CUresult(void*, uint64_t, int);
using ImportEndpoint = CUresult(uint64_t, const void*, int);

}  // namespace

HOOK(cuIpcGetEventHandle, 2, share_resource)
HOOK(cuIpcOpenEventHandle, 2, open_shared_event)
HOOK(cuMemExportToShareableHandle, 4, share_resource)
HOOK(cuMemImportFromShareableHandle, 3, share_resource)
HOOK(cuMemPoolExportPointer, 2, share_address<1>)
HOOK(cuMemPoolImportPointer, 3, share_resource)
HOOK(cuMemGetHandleForAddressRange, 5, share_address<1>)
HOOK(cuMulticastBindAddr, 5, share_address<2>)
HOOK(cuMulticastBindMem, 6, share_resource)
HOOK(cuMemPoolExportToShareableHandle, 4, share_resource)

// Newer than CUDA 13.0.
HOOK_AS(cuMulticastBindAddr_v2, BindAddress, 6, share_address<3>)
HOOK_AS(cuMulticastBindMem_v2, BindMemory, 7, share_resource)
HOOK_AS(cuLogicalEndpointBindAddr, BindAddress, 6, share_address<3>)
HOOK_AS(cuLogicalEndpointBindMem, BindMemory, 7, share_resource)
HOOK_AS(cuLogicalEndpointExport, ExportEndpoint, 3, share_resource)
HOOK_AS(cuLogicalEndpointImport, ImportEndpoint, 3, share_resource)

}  // namespace cuwarden::agent
