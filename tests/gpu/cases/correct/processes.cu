// Children, and memory shared with them.
#include <sys/wait.h>
#include <unistd.h>

#include "kernels.cuh"

CASE(ipc_child) {
  cudaIpcMemHandle_t handle;
  receive_message(&handle, sizeof handle);
  void* values = nullptr;
  CHECK(cudaIpcOpenMemHandle(&values, handle, cudaIpcMemLazyEnablePeerAccess));
  launch_mix(nullptr, static_cast<unsigned*>(values), 2);
  print_buffer_digest(values);
  CHECK(cudaIpcCloseMemHandle(values));
}

// expect nothing
CASE(ipc) {
  allocate_zeros();
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  wait_for_device();
  cudaIpcMemHandle_t handle;
  CHECK(cudaIpcGetMemHandle(&handle, values));
  run_child("ipc_child", &handle, sizeof handle);
  print_buffer_digest(values);
  CHECK(cudaFree(values));
}

// A child forked before CUDA starts may use it. One forked afterwards may only exit.
// expect nothing
CASE(forks) {
  if (fork() == 0) return print_buffer_digest(allocate_zeros());
  wait(nullptr);
  unsigned* values = allocate_zeros();
  launch_mix(nullptr, values, 1);
  if (fork() == 0) _exit(0);
  wait(nullptr);
  CHECK(system("echo a shell ran"));
  print_buffer_digest(values);
}
