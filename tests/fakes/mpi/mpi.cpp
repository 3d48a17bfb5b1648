// A fake CUDA-aware MPI. It makes the driver calls with which UCX and Open MPI classify and share a buffer.
#include <cuda.h>

struct RemoteKey {
  CUipcMemHandle handle;
  size_t offset;
};

// Returns a CUresult, or -1 if the buffer lacks the attributes of a cuMemAlloc buffer.
extern "C" [[gnu::visibility("default")]] int pack_remote_key(RemoteKey* key, CUdeviceptr address) {
  CUmemGenericAllocationHandle memory = 0;
  CUcontext context = nullptr;
  int is_ipc_capable = 0;
  cuPointerGetAttribute(static_cast<void*>(&context), CU_POINTER_ATTRIBUTE_CONTEXT, address);
  cuPointerGetAttribute(&is_ipc_capable, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, address);
  const bool is_mapped = cuMemRetainAllocationHandle(&memory, reinterpret_cast<void*>(address)) == CUDA_SUCCESS;
  if (is_mapped || context == nullptr || is_ipc_capable == 0) return -1;

  const int enabled = 1;
  CUdeviceptr base = 0;
  CUresult result = cuPointerSetAttribute(&enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address);
  if (result == CUDA_SUCCESS) result = cuMemGetAddressRange(&base, nullptr, address);
  if (result == CUDA_SUCCESS) result = cuIpcGetMemHandle(&key->handle, base);
  key->offset = address - base;
  return result;
}

extern "C" [[gnu::visibility("default")]] int open_remote_key(CUdeviceptr* address, const RemoteKey* key) {
  const CUresult result = cuIpcOpenMemHandle(address, key->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  *address += key->offset;
  return result;
}

// As UCX does before it registers a buffer with a network card, when it has set CU_CTX_SYNC_MEMOPS for the context.
extern "C" [[gnu::visibility("default")]] int query_buffer(CUdeviceptr address) {
  CUmemorytype type{};
  return cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
}

extern "C" [[gnu::visibility("default")]] int allocate_staging_buffer(CUdeviceptr* address, size_t size) {
  return cuMemAlloc(address, size);
}
