#include "worker.h"

#include <cstring>
#include <random>
#include <thread>
#include <utility>

namespace cuwarden::differential {
namespace {

constexpr CUdeviceptr kUnmappedOffset = CUdeviceptr{1} << 36;  // from a buffer

class Worker {
 public:
  Worker(Program& program, size_t index, uint64_t seed, bool kernels_write_host_memory)
      : program_(program),
        checker_(*program.checker),
        index_(index),
        random_(seed * kThreadCount + index),
        kernels_write_host_memory_(kernels_write_host_memory) {}

  void run_step() {
    // Consecutive steps mostly stay on one stream, as a program's do.
    if (generate_random_index(4) == 0) stream_ = generate_random_index(kStreamCount);
    if (stream_ >= 1 && stream_ <= kThreadCount) stream_ = 1 + index_;
    static constexpr std::array<std::pair<int, void (Worker::*)()>, 16> kSteps{{
        {250, &Worker::launch_kernel},
        {60, &Worker::copy_to_pinned},
        {30, &Worker::write_value},
        {10, &Worker::call_host_function},
        {8, &Worker::launch_graph},
        {20, &Worker::use_temporary_buffer},
        {110, &Worker::record_event},
        {5, &Worker::record_context_event},
        {50, &Worker::make_stream_wait},
        {170, &Worker::query_event},
        {150, &Worker::query_stream},
        {40, &Worker::wait_for_event},
        {50, &Worker::wait_for_stream},
        {20, &Worker::wait_for_context},
        {12, &Worker::copy_to_pageable},
        {15, &Worker::sleep_randomly},
    }};
    int choice = generate_random_index(1000);
    (this->*std::ranges::find_if(kSteps, [&](const auto& step) { return (choice -= step.first) < 0; })->second)();
  }

  void inject_fault(Fault fault) {
    if (generate_random_index(4) == 0) return launch_graph(fault);
    const std::lock_guard lock(program_.mutex);
    checker_.add_fault(stream_);
    launch_step(get_stream(), program_.scratch, 0, fault);
  }

 private:
  int generate_random_index(size_t count) { return random_() % count; }
  CUstream get_stream() const { return program_.streams[stream_]; }
  CUdeviceptr get_word(Channel channel) const {
    return reinterpret_cast<CUdeviceptr>(&(*Program::words)[stream_][channel]);
  }

  // Requires `program_.mutex`.
  void check_call(const char* call, CUresult result) {
    ++program_.call_count;
    checker_.check_status(call, result);
    if (result != CUDA_SUCCESS) program_.has_error = true;
  }

  void launch_step(CUstream stream, CUdeviceptr destination, uint32_t value, Fault fault = Fault::none) {
    CUdeviceptr source = fault == Fault::load ? program_.scratch + kUnmappedOffset : 0;
    if (fault == Fault::store) destination = program_.scratch + kUnmappedOffset;
    uint64_t nanoseconds = generate_random_index(100) == 0 ? 700'000 : generate_random_index(2) * 3'000;
    std::array<void*, 4> arguments{&destination, &source, &nanoseconds, &value};
    check_call("launch", cuLaunchKernel(program_.kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr));
  }

  void queue_copy(CUstream stream) {
    const CUdeviceptr source = program_.positions + checker_.add_write(stream_, kCopy) * sizeof(uint32_t);
    check_call("copy", cuMemcpyDtoHAsync(reinterpret_cast<void*>(get_word(kCopy)), source, sizeof(uint32_t), stream));
  }

  void queue_host_function(CUstream stream) {
    const auto write_position = [](void* data) {
      const auto packed = reinterpret_cast<uintptr_t>(data);
      (*Program::words)[packed % kStreamCount][kHostFunction] = packed / kStreamCount;
    };
    const uintptr_t packed = checker_.add_write(stream_, kHostFunction) * kStreamCount + stream_;
    check_call("host function", cuLaunchHostFunc(stream, write_position, reinterpret_cast<void*>(packed)));
  }

  void launch_kernel() {
    const std::lock_guard lock(program_.mutex);
    if (kernels_write_host_memory_ && generate_random_index(3) == 0) {
      return launch_step(get_stream(), get_word(kKernelWrite), checker_.add_write(stream_, kKernelWrite));
    }
    launch_step(get_stream(), program_.scratch, checker_.model.add_operation(stream_));
  }

  void copy_to_pinned() {
    const std::lock_guard lock(program_.mutex);
    queue_copy(get_stream());
  }

  void write_value() {
    const std::lock_guard lock(program_.mutex);
    const uint32_t position = checker_.add_write(stream_, kStreamWrite);
    check_call("stream write", cuStreamWriteValue32(get_stream(), get_word(kStreamWrite), position, 0));
  }

  void call_host_function() {
    const std::lock_guard lock(program_.mutex);
    queue_host_function(get_stream());
  }

  void launch_graph() { launch_graph(Fault::none); }

  // A kernel, a copy and a host function, in a new executable or an updated one.
  void launch_graph(Fault fault) {
    const std::scoped_lock lock(program_.capture_mutex, program_.mutex);
    CUgraph graph = nullptr;
    CUgraphExec& executable = program_.executables[stream_];
    check_call("begin capture", cuStreamBeginCapture(program_.capture_stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    fault != Fault::none ? checker_.add_fault(stream_) : void(checker_.model.add_operation(stream_));
    launch_step(program_.capture_stream, program_.scratch, 0, fault);
    queue_copy(program_.capture_stream);
    queue_host_function(program_.capture_stream);
    check_call("end capture", cuStreamEndCapture(program_.capture_stream, &graph));
    if (program_.has_error) return;
    if (executable != nullptr && generate_random_index(2) == 0) {
      CUgraphExecUpdateResultInfo info{};
      check_call("update graph", cuGraphExecUpdate(executable, graph, &info));
    } else {
      if (executable != nullptr)
        check_call("destroy executable", cuGraphExecDestroy(std::exchange(executable, nullptr)));
      check_call("instantiate", cuGraphInstantiate(&executable, graph, 0));
    }
    size_t node_count = 0;
    check_call("count nodes", cuGraphGetNodes(graph, nullptr, &node_count));
    if (program_.has_error) return;
    if (node_count != 3) checker_.report_violation("a graph's node count has changed");
    check_call("launch graph", cuGraphLaunch(executable, get_stream()));
    check_call("destroy graph", cuGraphDestroy(graph));
  }

  // The event gives the model an operation that is certain to end the stream.
  void use_temporary_buffer() {
    const std::lock_guard lock(program_.mutex);
    CUdeviceptr buffer = 0;
    check_call("allocate", cuMemAllocAsync(&buffer, 256 << generate_random_index(8), get_stream()));
    if (program_.has_error) return;
    launch_step(get_stream(), buffer, checker_.model.add_operation(stream_));
    check_call("free", cuMemFreeAsync(buffer, get_stream()));
    queue_record();
  }

  void queue_record() {
    Event& event = program_.events[generate_random_index(kEventCount)];
    event.clock = checker_.model.get_clock(stream_, checker_.model.add_operation(stream_));
    ++event.record_count;
    check_call("record", cuEventRecord(event.handle, get_stream()));
  }

  void record_event() {
    const std::lock_guard lock(program_.mutex);
    queue_record();
  }

  // The completion of a context event is not otherwise observable, so this waits for it immediately.
  void record_context_event() {
    const std::shared_lock no_capture(program_.capture_mutex);
    std::unique_lock lock(program_.mutex);
    if (context_event_ == nullptr) check_call("create event", cuEventCreate(&context_event_, CU_EVENT_DISABLE_TIMING));
    if (program_.has_error) return;
    const Clock clock = checker_.model.get_end_of_all();
    const CUresult result = cuCtxRecordEvent(program_.context, context_event_);
    check_call("record in context", result);
    if (result == CUDA_SUCCESS)
      run_wait(lock, "wait for context event", clock, [&] { return cuEventSynchronize(context_event_); });
  }

  void make_stream_wait() {
    const std::lock_guard lock(program_.mutex);
    const Event& event = program_.events[generate_random_index(kEventCount)];
    checker_.model.add_operation(stream_, event.clock);
    check_call("stream wait", cuStreamWaitEvent(get_stream(), event.handle, 0));
    // The driver may defer the wait until the stream has work, so a query need not see it before then.
    launch_step(get_stream(), program_.scratch, checker_.model.add_operation(stream_));
  }

  // Runs `call` without the lock. `is_unchanged` returns whether `clock` still describes the target of the call.
  CUresult run_wait(std::unique_lock<std::mutex>& lock, const char* name, const Clock& clock, const auto& call,
                    const auto& is_unchanged) {
    lock.unlock();
    const CUresult result = call();
    lock.lock();
    check_call(name, result == CUDA_ERROR_NOT_READY && std::strstr(name, "query") != nullptr ? CUDA_SUCCESS : result);
    if (result == CUDA_SUCCESS && is_unchanged()) checker_.check_completion(name, clock);
    return result;
  }

  CUresult run_wait(std::unique_lock<std::mutex>& lock, const char* name, const Clock& clock, const auto& call) {
    return run_wait(lock, name, clock, call, [] { return true; });
  }

  void report_not_ready(const char* name, const char* evidence) {
    if (evidence != nullptr)
      checker_.report_violation(std::string(name) + " was not ready, though complete by a " + evidence);
  }

  void run_event_call(const char* name, CUresult (*call)(CUevent)) {
    std::unique_lock lock(program_.mutex);
    const Event& event = program_.events[generate_random_index(kEventCount)];
    const Event before = event;
    if (before.record_count == 0) return;
    checker_.check_words();
    const char* evidence = checker_.get_evidence(before.clock);
    const auto is_unchanged = [&] { return event.record_count == before.record_count; };
    const CUresult result = run_wait(lock, name, before.clock, [&] { return call(before.handle); }, is_unchanged);
    if (result == CUDA_ERROR_NOT_READY && is_unchanged()) report_not_ready(name, evidence);
  }

  void query_event() {
    const auto get_elapsed_time = [](CUevent event) {
      float milliseconds = 0;
      return cuEventElapsedTime(&milliseconds, event, event);
    };
    generate_random_index(4) == 0 ? run_event_call("time query", get_elapsed_time)
                                  : run_event_call("event query", cuEventQuery);
  }

  void wait_for_event() { run_event_call("wait for event", cuEventSynchronize); }

  void query_stream() {
    std::unique_lock lock(program_.mutex);
    checker_.check_words();
    const Clock scope = checker_.model.get_end_with_implicit(stream_);
    const char* evidence = checker_.get_evidence(scope);
    const auto query_status = [&] { return cuStreamQuery(get_stream()); };
    const CUresult result = run_wait(lock, "stream query", checker_.model.get_end(stream_), query_status);
    if (result == CUDA_ERROR_NOT_READY && scope == checker_.model.get_end_with_implicit(stream_)) {
      report_not_ready("stream query", evidence);
    }
  }

  void wait_for_stream() {
    std::unique_lock lock(program_.mutex);
    run_wait(lock, "wait for stream", checker_.model.get_end(stream_),
             [&] { return cuStreamSynchronize(get_stream()); });
  }

  void wait_for_context() {
    const std::shared_lock no_capture(program_.capture_mutex);
    std::unique_lock lock(program_.mutex);
    run_wait(lock, "wait for context", checker_.model.get_end_of_all(), [] { return cuCtxSynchronize(); });
  }

  void copy_to_pageable() {
    const std::lock_guard lock(program_.mutex);
    const uint32_t position = checker_.model.add_operation(stream_);
    uint32_t value = 0;
    const CUresult result =
        cuMemcpyDtoHAsync(&value, program_.positions + position * sizeof value, sizeof value, get_stream());
    check_call("pageable copy", result);
    if (result != CUDA_SUCCESS) return;
    if (value != position) checker_.report_violation("a pageable copy delivered the wrong value");
    checker_.check_completion("pageable copy", checker_.model.get_end(stream_));
  }

  void sleep_randomly() { std::this_thread::sleep_for(std::chrono::microseconds(generate_random_index(1000))); }

  Program& program_;
  Checker& checker_;
  size_t index_;
  std::mt19937_64 random_;
  bool kernels_write_host_memory_;
  size_t stream_ = 0;
  CUevent context_event_ = nullptr;
};

}  // namespace

void run_worker(Program& program, size_t thread_index, const TestOptions& options) {
  constexpr uint64_t kMaxCallCount = kMaxPosition / 2;
  const uint64_t call_limit = std::min(options.call_limit, kMaxCallCount);
  // cuwarden may kill a process whose kernels write host memory behind a fault, which would end most runs early.
  const bool kernels_write_host_memory = options.fault == Fault::none || options.seed % 3 == 0;
  cuCtxSetCurrent(program.context);
  Worker worker(program, thread_index, options.seed, kernels_write_host_memory);
  const auto run_until = [&](uint64_t call_count) {
    while (program.call_count < call_count && !program.has_error &&
           std::chrono::steady_clock::now() < options.deadline) {
      worker.run_step();
    }
  };
  if (options.fault == Fault::none) return run_until(call_limit);
  if (thread_index == 0) {
    run_until(std::mt19937_64(options.seed)() % call_limit);
    worker.inject_fault(options.fault);
  }
  run_until(kMaxCallCount);
}

}  // namespace cuwarden::differential
