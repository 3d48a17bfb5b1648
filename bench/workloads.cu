// The CUDA workloads of overhead.py. Each line of input names one, and gets a line "result NUMBER...".
#include <sched.h>
#include <unistd.h>

#include <barrier>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) check_result(call, #call)

namespace {

using Clock = std::chrono::steady_clock;
using Result = std::vector<double>;

constexpr int kSide = 512;
constexpr int kCells = kSide * kSide * kSide;

cpu_set_t all_cores;

void check_result(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
  std::exit(1);
}

__global__ void increment_values(float* values) { values[threadIdx.x] += 1; }

__global__ void axpy(const float* x, float* y) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  y[i] += 2 * x[i];
}

__global__ void stencil(const float* in, float* out) {
  const int x = threadIdx.x, y = blockIdx.x, z = blockIdx.y;
  if (min(x, min(y, z)) == 0 || max(x, max(y, z)) == kSide - 1) return;
  const int i = (z * kSide + y) * kSide + x;
  out[i] =
      (in[i] + in[i - 1] + in[i + 1] + in[i - kSide] + in[i + kSide] + in[i - kSide * kSide] + in[i + kSide * kSide]) /
      7;
}

__global__ void spin_until_released(const volatile int* released) {
  for (int sleep_count = 0; *released == 0 && sleep_count < 3'000'000; ++sleep_count) __nanosleep(1000);
}

double get_seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

float* allocate_floats(size_t count) {
  float* values = nullptr;
  CHECK(cudaMalloc(&values, count * sizeof(float)));
  return values;
}

struct LaunchStream {
  cudaStream_t stream = nullptr;
  float* values = allocate_floats(32);

  LaunchStream() { CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
  void launch_kernel() const { increment_values<<<1, 32, 0, stream>>>(values); }
  void wait_for_stream() const { CHECK(cudaStreamSynchronize(stream)); }
};

const LaunchStream& get_launch_stream() {
  static const LaunchStream kLaunchStream;
  return kLaunchStream;
}

// Returns seconds per step, over batches that end in a wait. It runs long enough to include what cuwarden does every 50
// ms.
template <typename Step>
Result time_steps(int batch, Step step, const LaunchStream& launch_stream = get_launch_stream()) {
  const auto start = Clock::now();
  int steps = 0;
  do {
    for (int i = 0; i < batch; ++i, ++steps) step();
    launch_stream.wait_for_stream();
  } while (get_seconds_since(start) < 0.06);
  CHECK(cudaGetLastError());
  return {get_seconds_since(start) / steps};
}

Result launch_and_record() {
  static const cudaEvent_t kEvent = [] {
    cudaEvent_t event;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return event;
  }();
  return time_steps(1000, [] {
    get_launch_stream().launch_kernel();
    CHECK(cudaEventRecord(kEvent, get_launch_stream().stream));
  });
}

Result time_large_kernel(void (*kernel)(const float*, float*), dim3 grid) {
  static float* const kIn = allocate_floats(kCells);
  static float* const kOut = allocate_floats(kCells);
  return time_steps(5, [&] { kernel<<<grid, kSide, 0, get_launch_stream().stream>>>(kIn, kOut); });
}

Result replay_graph() {
  static const cudaGraphExec_t kGraph = [] {
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(get_launch_stream().stream, cudaStreamCaptureModeGlobal));
    for (int i = 0; i < 20; ++i) get_launch_stream().launch_kernel();
    CHECK(cudaStreamEndCapture(get_launch_stream().stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    return executable;
  }();
  return time_steps(50, [] { CHECK(cudaGraphLaunch(kGraph, get_launch_stream().stream)); });
}

// Allocates, uses and frees buffers of 1 KiB to 4 MiB.
Result time_allocations(bool stream_ordered) {
  cudaStream_t stream = get_launch_stream().stream;
  return time_steps(70, [=, iteration = 0]() mutable {
    const size_t bytes = size_t{1024} << (iteration++ % 7 * 2);
    float* values = nullptr;
    CHECK(stream_ordered ? cudaMallocAsync(&values, bytes, stream) : cudaMalloc(&values, bytes));
    increment_values<<<1, 32, 0, stream>>>(values);
    CHECK(stream_ordered ? cudaFreeAsync(values, stream) : cudaFree(values));
  });
}

// The threads persist between rounds, as in a real program.
Result launch_from_threads() {
  constexpr int kThreads = 8;
  static auto& barrier = *new std::barrier(kThreads + 1);
  static double rates[kThreads];
  static bool started = false;
  for (int i = 0; i < kThreads && !started; ++i) {
    std::thread([i] {
      sched_setaffinity(0, sizeof all_cores, &all_cores);
      for (const LaunchStream launch_stream;; barrier.arrive_and_wait()) {
        barrier.arrive_and_wait();
        rates[i] = 1 / time_steps(100, [&] { launch_stream.launch_kernel(); }, launch_stream)[0];
      }
    }).detach();
  }
  started = true;
  barrier.arrive_and_wait();
  barrier.arrive_and_wait();
  double total = 0;
  for (double rate : rates) total += rate;
  return {1 / total};
}

// The process's share of a core during a wait of a second, and the seconds from the kernel's release to the return.
Result measure_long_wait() {
  int* released = nullptr;
  CHECK(cudaMallocHost(&released, sizeof *released));
  *released = 0;
  spin_until_released<<<1, 1, 0, get_launch_stream().stream>>>(released);
  Clock::time_point release_time;
  std::thread timer([&] {
    sched_setaffinity(0, sizeof all_cores, &all_cores);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    release_time = Clock::now();
    __atomic_store_n(released, 1, __ATOMIC_SEQ_CST);
  });
  const auto start = Clock::now();
  const std::clock_t used = std::clock();
  get_launch_stream().wait_for_stream();
  const auto end = Clock::now();
  const double cpu_share = static_cast<double>(std::clock() - used) / CLOCKS_PER_SEC / get_seconds_since(start);
  timer.join();
  return {cpu_share, std::chrono::duration<double>(end - release_time).count()};
}

// Resident bytes after 100,000 more launches.
Result measure_resident_memory() {
  for (int i = 0; i < 100'000; ++i) get_launch_stream().launch_kernel();
  get_launch_stream().wait_for_stream();
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return {pages * getpagesize()};
}

// Seconds to allocate, use and free them, and the GPU memory that they took.
Result measure_tiny_buffers() {
  size_t before = 0, during = 0, total = 0;
  CHECK(cudaMemGetInfo(&before, &total));
  const auto start = Clock::now();
  std::vector<float*> buffers(100'000);
  for (float*& values : buffers)
    increment_values<<<1, 32, 0, get_launch_stream().stream>>>(values = allocate_floats(32));
  get_launch_stream().wait_for_stream();
  CHECK(cudaMemGetInfo(&during, &total));
  for (float* values : buffers) CHECK(cudaFree(values));
  return {get_seconds_since(start), static_cast<double>(before) - during};
}

const std::map<std::string, Result (*)()> kWorkloads = {
    {"launch", [] { return time_steps(1000, [] { get_launch_stream().launch_kernel(); }); }},
    {"launch+wait", [] { return time_steps(1, [] { get_launch_stream().launch_kernel(); }); }},
    {"launch+event", launch_and_record},
    {"streaming", [] { return time_large_kernel(axpy, kCells / kSide); }},
    {"stencil", [] { return time_large_kernel(stencil, {kSide, kSide}); }},
    {"graph", replay_graph},
    {"churn", [] { return time_allocations(false); }},
    {"churn-async", [] { return time_allocations(true); }},
    {"8-threads", launch_from_threads},
    {"long-wait", measure_long_wait},
    {"resident", measure_resident_memory},
    {"buffers", measure_tiny_buffers},
};

}  // namespace

int main() {
  get_launch_stream().launch_kernel();
  get_launch_stream().wait_for_stream();
  // Every mode gets the same core, since cores differ by more than the overhead.
  sched_getaffinity(0, sizeof all_cores, &all_cores);
  cpu_set_t last;
  CPU_ZERO(&last);
  for (int core = CPU_SETSIZE; core-- > 0 && CPU_COUNT(&last) == 0;) {
    if (CPU_ISSET(core, &all_cores)) CPU_SET(core, &last);
  }
  sched_setaffinity(0, sizeof last, &last);
  std::cout << "result" << std::endl;
  for (std::string name; std::cin >> name;) {
    const Result result = kWorkloads.at(name)();
    std::cout << "result";
    for (double value : result) std::cout << ' ' << value;
    std::cout << std::endl;
  }
}
