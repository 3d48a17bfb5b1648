// Copies and memsets. A copy that has delivered its data by the time it returns is also a wait.
#include "agent/hooks/copy_shapes.h"
#include "agent/hooks/hook.h"
#include "agent/hooks/operations.h"
#include "agent/runtime/allocator.h"
#include "agent/wait/fence.h"
#include "agent/wait/synchronize.h"

namespace cuwarden::agent {
namespace {

enum class DestinationKind { device, host, unified };

struct Copy {
  DestinationKind destination_kind;
  uint64_t destination;  // 0 for an array
  uint64_t source;
  uint64_t bytes;
};

// 0 for pageable host memory.
uint64_t query_memory_type(uint64_t address) {
  return query_pointer_attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
}

trace::Operation to_operation(const Copy& copy) {
  return {
      .kind = trace::OperationKind::copy, .destination = copy.destination, .source = copy.source, .bytes = copy.bytes};
}

CUresult copy_to_host(Call& call, Stream* stream, const Copy& copy) {
  trace::Operation operation = to_operation(copy);
  const auto submit = [&] {
    return wait_for_stream(call, stream, WaitMode::blocking, [&] { return call.forward_to_driver(); });
  };
  return run_blocking_operation(call, stream, operation, submit);
}

CUresult run_sync_copy(Call& call, const Copy& copy) {
  Stream* stream = call.select_stream(nullptr);
  if (call.capturing || copy.bytes == 0) return call.forward_to_driver();
  if (copy.destination_kind == DestinationKind::host || (copy.destination_kind == DestinationKind::unified &&
                                                         query_memory_type(copy.destination) != CU_MEMORYTYPE_DEVICE)) {
    return copy_to_host(call, stream, copy);
  }
  fence_before_write(stream, copy.destination);
  return confirm_implicit_wait(call, stream, queue_operation(call, stream, to_operation(copy)));
}

CUresult queue_async_copy(Call& call, const Copy& copy, CUstream handle) {
  Stream* stream = call.select_stream(handle);
  if (call.capturing || copy.bytes == 0) return call.forward_to_driver();
  // An asynchronous copy into pageable memory is synchronous.
  if (copy.destination_kind != DestinationKind::device && query_memory_type(copy.destination) == 0)
    return copy_to_host(call, stream, copy);
  fence_before_write(stream, copy.destination);
  return queue_operation(call, stream, to_operation(copy));
}

// The same handler serves a copy's two forms, of which the asynchronous one has the stream last.
CUresult submit_copy(Call& call, const Copy& copy) { return run_sync_copy(call, copy); }
CUresult submit_copy(Call& call, const Copy& copy, CUstream stream) { return queue_async_copy(call, copy, stream); }

// Requires `tool_allocator`. Returns nullopt if the call is to be forwarded unchanged.
std::optional<CUresult> submit_tool_copy(Call& call, const Copy& copy, const CUDA_MEMCPY3D_PEER& shape,
                                         CUstream handle = nullptr) {
  if (overruns_buffer(shape)) return CUDA_ERROR_INVALID_VALUE;
  const auto peer_copy = to_peer_copy(shape);
  if (!peer_copy) return std::nullopt;
  trace::Operation operation = to_operation(copy);
  Stream* stream = call.select_stream(handle);
  fence_before_write(stream, copy.destination);
  return queue_operation(call, stream, operation, {},
                         [&] { return copy_between_peers(*peer_copy, call.resolve_default_stream(handle)); });
}

template <DestinationKind destination_kind>
constexpr auto copy_linear_memory = [](Call& call, auto destination, auto source, size_t bytes, auto... stream) {
  const Copy copy{destination_kind, to_address(destination), to_address(source), bytes};
  if (tool_allocator != nullptr) {
    const CUDA_MEMCPY3D_PEER shape = make_linear_shape(copy.destination, copy.source, bytes);
    if (const auto result = submit_tool_copy(call, copy, shape, stream...)) return *result;
  }
  return submit_copy(call, copy, stream...);
};

constexpr auto copy_peer_memory = [](Call& call, CUdeviceptr destination, CUcontext, CUdeviceptr source,
                                     CUcontext source_context, size_t bytes, auto... stream) {
  // The synchronous form follows all work of the source's context.
  if (sizeof...(stream) == 0 && are_dumps_enabled()) fence_context(find_context(source_context));
  if (overruns_buffer(destination, bytes) || overruns_buffer(source, bytes)) return CUDA_ERROR_INVALID_VALUE;
  return submit_copy(call, {DestinationKind::device, destination, source, bytes}, stream...);
};

constexpr auto copy_from_array = [](Call& call, void* destination, CUarray, size_t, size_t bytes, auto... stream) {
  return submit_copy(call, {DestinationKind::host, to_address(destination), 0, bytes}, stream...);
};

constexpr auto copy_to_array = [](Call& call, CUarray, size_t, auto source, size_t bytes, auto... stream) {
  return submit_copy(call, {DestinationKind::device, 0, to_address(source), bytes}, stream...);
};

CUresult copy_array_to_device(Call& call, CUdeviceptr destination, CUarray, size_t, size_t bytes) {
  return submit_copy(call, {DestinationKind::device, destination, 0, bytes});
}

CUresult copy_between_arrays(Call& call, CUarray, size_t, CUarray, size_t, size_t bytes) {
  return submit_copy(call, {DestinationKind::device, 0, 0, bytes});
}

// The recorded size is the destination's extent, including gaps between rows.
constexpr auto copy_pitched_memory = [](Call& call, const auto* parameters, auto... stream) {
  if (parameters == nullptr) return call.forward_to_driver();
  if constexpr (sizeof...(stream) == 0 && requires { parameters->srcContext; }) {
    if (are_dumps_enabled()) fence_context(find_context(parameters->srcContext));
  }
  const CUDA_MEMCPY3D_PEER shape = normalize_shape(*parameters);
  const Extent destination = get_destination_extent(shape);
  Copy copy{shape.dstMemoryType == CU_MEMORYTYPE_UNIFIED ? DestinationKind::unified : DestinationKind::device,
            destination.address, get_source_extent(shape).address,
            std::max(destination.size, shape.WidthInBytes * shape.Height * shape.Depth)};
  if (shape.dstMemoryType == CU_MEMORYTYPE_HOST) copy.destination_kind = DestinationKind::host;
  const auto result = tool_allocator != nullptr ? submit_tool_copy(call, copy, shape, stream...) : std::nullopt;
  return result ? *result : submit_copy(call, copy, stream...);
};

CUresult queue_memset(Call& call, CUdeviceptr destination, size_t bytes, CUstream handle = nullptr) {
  if (overruns_buffer(destination, bytes)) return CUDA_ERROR_INVALID_VALUE;
  Stream* stream = call.select_stream(handle);
  fence_before_write(stream, destination);
  return queue_operation(call, stream, {.kind = trace::OperationKind::set, .destination = destination, .bytes = bytes});
}

constexpr auto queue_linear_memset = [](Call& call, CUdeviceptr destination, auto value, size_t count, auto... stream) {
  return queue_memset(call, destination, sizeof value * count, stream...);
};

constexpr auto queue_2d_memset = [](Call& call, CUdeviceptr destination, size_t pitch, auto value, size_t width,
                                    size_t height, auto... stream) {
  return queue_memset(call, destination, width * height != 0 ? pitch * (height - 1) + sizeof value * width : 0,
                      stream...);
};

// A fence is always correct, so the destinations are not checked for observability.
CUresult queue_batch(Call& call, CUstream handle, const auto& copy_tool_memory) {
  Stream* stream = call.select_stream(handle);
  fence_stream(stream);
  trace::Operation operation{.kind = trace::OperationKind::copy};
  return queue_operation(call, stream, operation, {}, [&] {
    const std::optional<CUresult> result =
        tool_allocator != nullptr ? copy_tool_memory(call.resolve_default_stream(handle)) : std::nullopt;
    return result ? *result : call.forward_to_driver();
  });
}

CUstream get_last_argument(auto... arguments) { return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...)); }

constexpr auto copy_linear_batch = [](Call& call, CUdeviceptr* destinations, CUdeviceptr* sources, size_t* sizes,
                                      size_t count, CUmemcpyAttributes* attributes, size_t* indices,
                                      size_t attribute_count, auto... rest) {
  return queue_batch(call, get_last_argument(rest...), [&](CUstream stream) {
    return copy_batch(destinations, sources, sizes, count, attributes, indices, attribute_count, stream);
  });
};

constexpr auto copy_pitched_batch = [](Call& call, size_t count, CUDA_MEMCPY3D_BATCH_OP* operations, auto... rest) {
  return queue_batch(call, get_last_argument(rest...), [&](CUstream stream) {
    return copy_batch({operations, operations != nullptr ? count : 0}, stream);
  });
};

constexpr auto queue_opaque_batch = [](Call& call, auto... arguments) {
  return queue_batch(call, get_last_argument(arguments...), [](CUstream) { return std::optional<CUresult>(); });
};

CUresult copy_with_attributes(Call& call, CUdeviceptr destination, CUdeviceptr source, size_t bytes,
                              CUmemcpyAttributes* attributes, CUstream stream) {
  size_t first = 0;
  return copy_linear_batch(call, &destination, &source, &bytes, 1, attributes, &first, 1, stream);
}

CUresult copy_shape_with_attributes(Call& call, CUDA_MEMCPY3D_BATCH_OP* operation, unsigned long long,
                                    CUstream stream) {
  return copy_pitched_batch(call, 1, operation, stream);
}

using CopyWithAttributes = CUresult(CUdeviceptr, CUdeviceptr, size_t, CUmemcpyAttributes*, CUstream);
using Copy3dWithAttributes = CUresult(CUDA_MEMCPY3D_BATCH_OP*, unsigned long long, CUstream);
using FabricBatch = CUresult(size_t, void*, unsigned long long, CUstream);
using BatchV1 = CUresult(CUdeviceptr*, CUdeviceptr*, size_t*, size_t, CUmemcpyAttributes*, size_t*, size_t, size_t*,
                         CUstream);
using Batch3dV1 = CUresult(size_t, CUDA_MEMCPY3D_BATCH_OP*, size_t*, unsigned long long, CUstream);

}  // namespace

HOOK_SYNC(cuMemcpy, 3, copy_linear_memory<DestinationKind::unified>)
HOOK_SYNC(cuMemcpyHtoD, 3, copy_linear_memory<DestinationKind::device>)
HOOK_SYNC(cuMemcpyDtoH, 3, copy_linear_memory<DestinationKind::host>)
HOOK_SYNC(cuMemcpyDtoD, 3, copy_linear_memory<DestinationKind::device>)
HOOK_SYNC(cuMemcpyPeer, 5, copy_peer_memory)
HOOK_SYNC(cuMemcpyAtoH, 4, copy_from_array)
HOOK_SYNC(cuMemcpyHtoA, 4, copy_to_array)
HOOK_SYNC(cuMemcpyDtoA, 4, copy_to_array)
HOOK_SYNC(cuMemcpyAtoD, 4, copy_array_to_device)
HOOK_SYNC(cuMemcpyAtoA, 5, copy_between_arrays)
HOOK_SYNC(cuMemcpy2D, 1, copy_pitched_memory)
HOOK_SYNC(cuMemcpy2DUnaligned, 1, copy_pitched_memory)
HOOK_SYNC(cuMemcpy3D, 1, copy_pitched_memory)
HOOK_SYNC(cuMemcpy3DPeer, 1, copy_pitched_memory)

HOOK_ASYNC(cuMemcpyAsync, 4, copy_linear_memory<DestinationKind::unified>)
HOOK_ASYNC(cuMemcpyHtoDAsync, 4, copy_linear_memory<DestinationKind::device>)
HOOK_ASYNC(cuMemcpyDtoHAsync, 4, copy_linear_memory<DestinationKind::host>)
HOOK_ASYNC(cuMemcpyDtoDAsync, 4, copy_linear_memory<DestinationKind::device>)
HOOK_ASYNC(cuMemcpyPeerAsync, 6, copy_peer_memory)
HOOK_ASYNC(cuMemcpyAtoHAsync, 5, copy_from_array)
HOOK_ASYNC(cuMemcpyHtoAAsync, 5, copy_to_array)
HOOK_ASYNC(cuMemcpy2DAsync, 2, copy_pitched_memory)
HOOK_ASYNC(cuMemcpy3DAsync, 2, copy_pitched_memory)
HOOK_ASYNC(cuMemcpy3DPeerAsync, 2, copy_pitched_memory)
HOOK_ASYNC(cuMemcpyBatchAsync, 8, copy_linear_batch)
HOOK_ASYNC(cuMemcpy3DBatchAsync, 4, copy_pitched_batch)
HOOK_ASYNC(cuMemBatchDecompressAsync, 5, queue_opaque_batch)
HOOK_AS(cuMemcpyBatchAsync, BatchV1, 9, copy_linear_batch)
HOOK_AS(cuMemcpyBatchAsync_ptsz, BatchV1, 9, copy_linear_batch)
HOOK_AS(cuMemcpy3DBatchAsync, Batch3dV1, 5, copy_pitched_batch)
HOOK_AS(cuMemcpy3DBatchAsync_ptsz, Batch3dV1, 5, copy_pitched_batch)

// Newer than CUDA 13.0.
HOOK_STREAMED_AS(cuMemcpyWithAttributesAsync, _ptsz, CopyWithAttributes, 5, copy_with_attributes)
HOOK_STREAMED_AS(cuMemcpy3DWithAttributesAsync, _ptsz, Copy3dWithAttributes, 3, copy_shape_with_attributes)
HOOK_STREAMED_AS(cuFabricCpyBatchAsync, _ptsz, FabricBatch, 4, queue_opaque_batch)

HOOK_SYNC(cuMemsetD8, 3, queue_linear_memset)
HOOK_SYNC(cuMemsetD16, 3, queue_linear_memset)
HOOK_SYNC(cuMemsetD32, 3, queue_linear_memset)
HOOK_SYNC(cuMemsetD2D8, 5, queue_2d_memset)
HOOK_SYNC(cuMemsetD2D16, 5, queue_2d_memset)
HOOK_SYNC(cuMemsetD2D32, 5, queue_2d_memset)
HOOK_ASYNC(cuMemsetD8Async, 4, queue_linear_memset)
HOOK_ASYNC(cuMemsetD16Async, 4, queue_linear_memset)
HOOK_ASYNC(cuMemsetD32Async, 4, queue_linear_memset)
HOOK_ASYNC(cuMemsetD2D8Async, 6, queue_2d_memset)
HOOK_ASYNC(cuMemsetD2D16Async, 6, queue_2d_memset)
HOOK_ASYNC(cuMemsetD2D32Async, 6, queue_2d_memset)

}  // namespace cuwarden::agent
