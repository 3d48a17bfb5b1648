// Every kind of memory, and its attribute queries.
#include "kernels.cuh"

// Responds to the host while it runs, so any added wait would stall both sides.
static __global__ void echo_values(volatile int* mailbox, int rounds) {
  const auto deadline = GPU_NANOSECONDS + 5'000'000'000;
  for (int round = 1; round <= rounds; ++round) {
    while (mailbox[0] != round && GPU_NANOSECONDS < deadline) {
    }
    mailbox[1] = mailbox[0];
  }
}

// expect nothing
CASE(managed_and_pinned) {
  unsigned* buffers[3];
  CHECK(cudaMallocManaged(&buffers[0], kCount * 4));
  CHECK(cudaMallocHost(&buffers[1], kCount * 4));
  buffers[2] = static_cast<unsigned*>(aligned_alloc(4096, kCount * 4));
  CHECK(cudaHostRegister(buffers[2], kCount * 4, cudaHostRegisterMapped));
  for (unsigned* values : buffers) {
    for (int i = 0; i < kCount; ++i) values[i] = i;
    launch_mix(nullptr, values, 1);
    wait_for_device();
    print_digest(values, kCount * 4);
  }
  CHECK(cudaFree(buffers[0]));
  CHECK(cudaFreeHost(buffers[1]));
  CHECK(cudaHostUnregister(buffers[2]));
}

// expect nothing
CASE(pinned_polling) {
  int* pinned = nullptr;
  CHECK(cudaMallocHost(&pinned, 8));
  volatile int* mailbox = pinned;
  pinned[0] = pinned[1] = 0;
  cudaStream_t stream = create_stream();
  echo_values<<<1, 1, 0, stream>>>(mailbox, 20);
  for (int round = 1; round <= 20; ++round) {
    NEW(char, 4096);
    mailbox[0] = round;
    while (mailbox[1] != round && cudaStreamQuery(stream) == cudaErrorNotReady) {
    }
  }
  printf("the last response was %d\n", mailbox[1]);
}

// Memory that one stream has freed must not be reused while that stream still works on it.
// expect nothing
CASE(pools) {
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, 0}};
  cudaMemPool_t pools[2];
  CHECK(cudaDeviceGetDefaultMemPool(&pools[0], 0));
  CHECK(cudaMemPoolCreate(&pools[1], &properties));
  cudaStream_t streams[] = {create_stream(), create_stream(), create_stream()};
  unsigned* results[] = {allocate_zeros(), allocate_zeros(), allocate_zeros()};
  for (unsigned i = 0; i < 300; ++i) {
    cudaStream_t stream = streams[i % 3];
    unsigned* scratch = nullptr;
    CHECK(i % 2 ? cudaMallocAsync(&scratch, kCount * 4, stream)
                : cudaMallocAsync(&scratch, kCount * 4, pools[i / 2 % 2], stream));
    CHECK(cudaMemcpyAsync(scratch, results[i % 3], kCount * 4, cudaMemcpyDefault, stream));
    for (unsigned step = 0; step < 4; ++step) launch_mix(stream, scratch, i);
    CHECK(cudaMemcpyAsync(results[i % 3], scratch, kCount * 4, cudaMemcpyDefault, stream));
    CHECK(cudaFreeAsync(scratch, stream));
  }
  for (unsigned* values : results) print_buffer_digest(values);
  CHECK(cudaMemPoolTrimTo(pools[0], 0));
  CHECK(cudaMemPoolDestroy(pools[1]));
}

// expect nothing
CASE(pool_statistics) {
  cudaMemPool_t pool = nullptr;
  CHECK(cudaDeviceGetDefaultMemPool(&pool, 0));
  const auto print_statistics = [&] {
    unsigned long long used = 0, used_high = 0, reserved = 0;
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used));
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &used_high));
    CHECK(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReservedMemCurrent, &reserved));
    printf("used %llu, at most %llu, reserved at least %d\n", used, used_high, reserved >= used);
  };
  void* buffers[2];
  for (void*& buffer : buffers) CHECK(cudaMallocAsync(&buffer, 4 << 20, nullptr));
  print_statistics();
  CHECK(cudaFreeAsync(buffers[0], nullptr));
  wait_for_device();
  print_statistics();
}

// expect nothing
CASE(odd_sizes_and_queries) {
  for (size_t bytes : {1, 3, 255, 257, 4097, (2 << 20) - 1, 2 << 20, (2 << 20) + 1, 40 << 20}) {
    char* buffer = NEW(char, bytes);
    CHECK(cudaMemset(buffer, 1, bytes));
    cudaPointerAttributes last;
    CHECK(cudaPointerGetAttributes(&last, buffer + bytes - 1));
    printf("%zu: type %d on %d, misaligned by %zu\n", bytes, last.type, last.device,
           reinterpret_cast<size_t>(buffer) % 256);
    CHECK(cudaFree(buffer));
  }
  char* rows = nullptr;
  size_t pitch = 0;
  CHECK(cudaMallocPitch(&rows, &pitch, 1000, 300));
  CHECK(cudaMemset2D(rows, pitch, 7, 1000, 300));
  unsigned* values = allocate_zeros();
  CHECK(cudaMemcpy2D(values, 800, rows, pitch, 800, 300, cudaMemcpyDefault));
  print_buffer_digest(values);
}

// expect nothing
CASE(device_reset) {
  for (unsigned round = 0; round < 2; ++round) {
    unsigned* values = allocate_zeros();
    launch_mix(create_stream(), values, round);
    print_buffer_digest(values);
    CHECK(cudaDeviceReset());
  }
}

// expect nothing
CASE(peer_access) {
  int reachable = 0;
  if (cudaDeviceCanAccessPeer(&reachable, 1, 0) != cudaSuccess || reachable == 0) skip_case("it needs two linked GPUs");
  unsigned* values = allocate_zeros();
  CHECK(cudaSetDevice(1));
  CHECK(cudaDeviceEnablePeerAccess(0, 0));
  launch_mix(nullptr, values, 1);
  print_buffer_digest(values);
}
