// Support for every case. docs/testing.md explains the "expect" comments and the @marks, which case_parser.py reads.
#pragma once

#include <cstddef>
#include <type_traits>

struct Case {
  Case(const char* name, void (*body)());
};

#define CASE(name)                                    \
  static void case_##name();                          \
  static const Case entry_##name(#name, case_##name); \
  static void case_##name()

// Prints which call failed, and exits with 1.
#define CHECK(call) check_result(static_cast<int>(call), #call)
void check_result(int error, const char* call);

// These are macros so that a report names the caller's line.
#define NEW(type, count)                                 \
  ({                                                     \
    std::add_pointer_t<type> buffer_ = nullptr;          \
    CHECK(cudaMalloc(&buffer_, sizeof(type) * (count))); \
    buffer_;                                             \
  })
#define GPU_NANOSECONDS                                      \
  ({                                                         \
    unsigned long long now_;                                 \
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_)); \
    now_;                                                    \
  })

inline constexpr int kCount = 1 << 16;
inline constexpr int kFaultingThread = 777;        // block 6, thread 9 of <<<8, 128>>>
inline constexpr long long kFarIndex = 1LL << 34;  // elements

// Each prints the expected time, address or buffer for the runner. Call one just before the faulty launch.
void print_expected_fault();
void print_expected_fault(const void* address);
void print_expected_fault(const void* buffer, size_t bytes, long long offset);
void print_expected_offset(size_t bytes, long long offset);  // in shared memory or on the stack
template <typename Element>
void print_expected_fault_at(const Element* buffer, size_t count, long long index) {
  print_expected_fault(buffer, count * sizeof(Element), index * static_cast<long long>(sizeof(Element)));
}

// Reports an effect that must not be observable after a fault.
void report_leak(const char* description);

// Exits with 77, because this machine cannot run the case.
[[noreturn]] void skip_case(const char* reason);

// Runs another case of this program in a new process, and waits. It reads `message` with receive_message().
void run_child(const char* name, const void* message = nullptr, size_t bytes = 0);
void receive_message(void* message, size_t bytes);

void print_digest(const void* host, size_t bytes);
