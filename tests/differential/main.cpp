// Usage: differential SEED CALLS SECONDS [store|load]
//        differential busy SECONDS
//
// Makes a seeded random sequence of driver calls on several threads, until CALLS or SECONDS is reached, and prints each
// status or value that CUDA's ordering rules exclude. `store` or `load` injects one such fault at a random step.
// Exits with 0 if there was no violation. `busy` only keeps the GPU occupied, as a concurrent process.
#include <cstring>
#include <thread>

#include "worker.h"

namespace cuwarden::differential {
namespace {

using namespace std::chrono_literals;

int run_test(uint64_t seed, uint64_t call_limit, std::chrono::seconds timeout, Fault fault) {
  Program program;
  const TestOptions options{seed, call_limit, std::chrono::steady_clock::now() + timeout, fault};
  // With one thread, no other thread queries its streams, and cuwarden then orders its own work differently.
  const size_t thread_count = seed % 2 == 0 ? kThreadCount : 1;
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (size_t index = 0; index < thread_count; ++index)
    threads.emplace_back(run_worker, std::ref(program), index, options);
  threads.clear();

  Checker& checker = *program.checker;
  const CUresult result = cuCtxSynchronize();
  checker.check_status("last wait", result);
  if (result == CUDA_SUCCESS) checker.check_completion("last wait", checker.model.get_end_of_all());
  if (fault != Fault::none) std::this_thread::sleep_for(100ms);
  checker.check_words();
  for (const auto& [violation, count] : checker.violation_counts)
    std::printf("%d times: %s\n", count, violation.c_str());
  std::printf("calls: %lu, last status: %d\n", program.call_count.load(), result);
  return checker.violation_counts.empty() ? 0 : 1;
}

int occupy_gpu(std::chrono::seconds duration) {
  Program program;
  CUdeviceptr source = 0;
  uint64_t nanoseconds = 5'000'000;
  std::array<void*, 4> arguments{&program.scratch, &source, &nanoseconds, &source};
  std::puts("busy");
  for (const auto end = std::chrono::steady_clock::now() + duration; std::chrono::steady_clock::now() < end;) {
    for (int index = 0; index < 20; ++index) {
      require_success(cuLaunchKernel(program.kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments.data(), nullptr));
    }
    require_success(cuCtxSynchronize());
  }
  return 0;
}

}  // namespace
}  // namespace cuwarden::differential

int main(int argument_count, char** arguments) {
  using namespace cuwarden::differential;
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto get_number = [&](int index) { return std::strtoull(arguments[index], nullptr, 10); };
  if (argument_count == 3 && std::strcmp(arguments[1], "busy") == 0)
    return occupy_gpu(std::chrono::seconds(get_number(2)));
  if (argument_count < 4) {
    std::puts("usage: differential SEED CALLS SECONDS [store|load]");
    return 2;
  }
  Fault fault = Fault::none;
  if (argument_count > 4) fault = std::strcmp(arguments[4], "load") == 0 ? Fault::load : Fault::store;
  return run_test(get_number(1), get_number(2), std::chrono::seconds(get_number(3)), fault);
}
