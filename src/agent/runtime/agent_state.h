// The agent lives inside the user's process, under the name libcuda.so.1. Its rules:
//
//  - It records and never diagnoses, prints nothing, and starts no process.
//  - When anything of its own fails, the program's call goes to the driver unchanged.
//  - Its state is never destroyed, because programs call CUDA from exit handlers. See `make_immortal`.
//  - None of its locks is held across a call that the program made, since that call may block forever.
//  - Its threads block every signal.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <utility>

#include "trace/session.h"
#include "trace/writer.h"

namespace cuwarden::agent {

using trace::Id;
using trace::read_monotonic_clock;

inline constexpr uint64_t kMicrosecond = 1000;
inline constexpr uint64_t kMillisecond = 1000 * kMicrosecond;
inline constexpr uint64_t kSecond = 1000 * kMillisecond;

struct Process {
  trace::Writer& trace;
  trace::Header& header;
  trace::Settings settings;
  std::string session;
  std::string stem;        // this process's files are named by this and a suffix
  void (*exit_handler)();  // registered once a context exists, so that it runs before the driver's
};

// Null outside a session, until cuInit has succeeded, and in a forked child.
inline std::atomic<Process*> active_process = nullptr;

inline Process& get_process() { return *active_process.load(std::memory_order_relaxed); }

// Reads the session's settings and creates this process's trace. Returns null outside a session, or on failure.
Process* join_session(void (*exit_handler)());

// Records that the agent abandoned some work after an exception.
void record_internal_error();

void notify_monitor();
void add_diagnostic(const trace::Diagnostic& note);
void start_thread(const char* name, std::function<void()> body);
void sleep_for(uint64_t nanoseconds);

template <class T>
T& make_immortal() {
  return *new T();
}

inline uint64_t mix_hash(uint64_t hash, uint64_t value) {
  const __uint128_t product = static_cast<__uint128_t>(hash ^ value ^ 0x2545f4914f6cdd1d) * 0x9e3779b97f4a7c15;
  return static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product);
}

inline uint64_t to_address(uint64_t device_pointer) { return device_pointer; }
inline uint64_t to_address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace cuwarden::agent
