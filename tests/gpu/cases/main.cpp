// Usage: PROGRAM CASE. Without an argument, it lists the cases.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <string>

#include "test_case.h"

namespace {

std::map<std::string, void (*)()>& get_case_registry() {
  static std::map<std::string, void (*)()> registry;
  return registry;
}

}  // namespace

Case::Case(const char* name, void (*body)()) { get_case_registry()[name] = body; }

void check_result(int error, const char* call) {
  static thread_local int call_count = 0;
  ++call_count;
  if (error == 0) return;
  std::printf("error %d from call %d, %s\n", error, call_count, call);
  std::exit(1);
}

void print_expected_fault() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  std::printf("truth time=%ld.%09ld\n", now.tv_sec, now.tv_nsec);
}

void print_expected_fault(const void* address) {
  std::printf("truth address=%ju\n", reinterpret_cast<uintmax_t>(address));
  print_expected_fault();
}

void print_expected_offset(size_t bytes, long long offset) {
  std::printf("truth size=%zu offset=%lld\n", bytes, offset);
}

void print_expected_fault(const void* buffer, size_t bytes, long long offset) {
  print_expected_offset(bytes, offset);
  print_expected_fault(static_cast<const char*>(buffer) + offset);
}

void report_leak(const char* description) { std::printf("leaked: %s\n", description); }

void skip_case(const char* reason) {
  std::printf("skipped: %s\n", reason);
  std::exit(77);
}

void run_child(const char* name, const void* message, size_t bytes) {
  int pipe_fds[2];
  CHECK(pipe(pipe_fds));
  CHECK(write(pipe_fds[1], message, bytes) < 0);
  const pid_t child = fork();
  if (child == 0) {
    dup2(pipe_fds[0], STDIN_FILENO);
    _exit(execl("/proc/self/exe", "case", name, nullptr));
  }
  int status = 0;
  waitpid(child, &status, 0);
  std::printf("%s %s\n", name, status == 0 ? "succeeded" : "failed");
}

void receive_message(void* message, size_t bytes) {
  CHECK(read(STDIN_FILENO, message, bytes) != static_cast<ssize_t>(bytes));
}

void print_digest(const void* host, size_t bytes) {
  std::printf("digest %016zx\n", std::hash<std::string_view>()({static_cast<const char*>(host), bytes}));
}

int main(int count, char** arguments) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const auto found = get_case_registry().find(count == 2 ? arguments[1] : "");
  if (found == get_case_registry().end()) {
    for (const auto& [name, body] : get_case_registry()) std::puts(name.c_str());
    return count == 1 ? 0 : 2;
  }
  found->second();
}
