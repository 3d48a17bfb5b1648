// Built with --default-stream per-thread.
#include <thread>

#include "kernels.cuh"

// expect nothing
CASE(per_thread_default_stream) {
  unsigned* buffers[] = {allocate_zeros(), allocate_zeros()};
  const auto run_workload = [](unsigned* values) {
    for (unsigned i = 0; i < 100; ++i) launch_mix(nullptr, values, i);
    CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeThreadLocal));
    launch_mix(nullptr, values, 5);
    CHECK(cudaGraphLaunch(instantiate_graph(end_capture(nullptr)), nullptr));
    CHECK(cudaStreamSynchronize(nullptr));
  };
  std::thread other(run_workload, buffers[0]);
  run_workload(buffers[1]);
  other.join();
  for (unsigned* values : buffers) print_buffer_digest(values);
}
