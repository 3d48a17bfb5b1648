// Faults and core dumps, with the delays and the three reporting gaps measured on driver 580 (docs/testing.md).
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "fakes/driver/driver.h"

using namespace cuwarden::fake;

namespace {

struct DumpSettings {
  bool on_exception = false;
  bool on_trigger = false;
  bool abort_after_dump = true;
  unsigned flags = 0;
  std::string file = "core.cuda.%p";
  std::string pipe = "corepipe.cuda.%p";
};
DumpSettings& requested_settings = *new DumpSettings;
DumpSettings* frozen_settings = nullptr;  // set when the first context is created

// Attributes set by environment variables, which override the API.
std::set<CUcoredumpSettings>& overridden_attributes = *new std::set<CUcoredumpSettings>;

std::string expand_pid_pattern(std::string path) {
  if (const size_t position = path.find("%p"); position != std::string::npos)
    path.replace(position, 2, std::to_string(getpid()));
  return path;
}

// FAKE_SLOWDOWN multiplies every delay, for tests that must act during one phase on a loaded machine.
void sleep_unlocked(int milliseconds) {
  get_driver().state_changed.notify_all();
  get_driver().lock.unlock();
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds * get_setting("FAKE_SLOWDOWN", 1)));
  get_driver().lock.lock();
}

void write_dump(const std::string& name) {
  const char* override_path = std::getenv("FAKE_DUMP");
  const std::string path = override_path != nullptr ? override_path : FAKE_DUMPS "/" + name + ".core";
  get_driver().state_changed.notify_all();
  get_driver().lock.unlock();
  dprintf(STDERR_FILENO, "Starting GPU coredump generation...\n");
  std::ofstream(expand_pid_pattern(frozen_settings->file), std::ios::binary)
      << std::ifstream(path, std::ios::binary).rdbuf();
  if (frozen_settings->abort_after_dump && (frozen_settings->flags & CU_COREDUMP_SKIP_ABORT) == 0) std::abort();
  get_driver().lock.lock();
}

void dump_and_fail(Context& context, const Fault& fault) {
  context.phase = Phase::dumping;
  write_dump(fault.dump);
  context.phase = Phase::dumped;
  sleep_unlocked(3);
  context.phase = Phase::running_queued_work;
  sleep_unlocked(22);
  context.error = fault.error == CUDA_ERROR_ASSERT ? CUDA_ERROR_LAUNCH_FAILED : fault.error;
  get_driver().state_changed.notify_all();
}

void wait_for_triggers(int pipe) {
  for (char byte = 0; read(pipe, &byte, 1) == 1;) {
    const std::lock_guard guard(get_driver().lock);
    const auto healthy = std::ranges::find(get_driver().contexts, Phase::healthy, &Context::phase);
    if (healthy != get_driver().contexts.end()) dump_and_fail(**healthy, {CUDA_ERROR_LAUNCH_FAILED, "hang"});
  }
}

void set_dump_attribute(CUcoredumpSettings attribute, const void* value, size_t size) {
  const auto read_string = [&] {
    return std::string(static_cast<const char*>(value), strnlen(static_cast<const char*>(value), size));
  };
  if (overridden_attributes.contains(attribute)) return;
  switch (attribute) {
    case CU_COREDUMP_ENABLE_ON_EXCEPTION: requested_settings.on_exception = *static_cast<const bool*>(value); break;
    case CU_COREDUMP_ENABLE_USER_TRIGGER: requested_settings.on_trigger = *static_cast<const bool*>(value); break;
    case CU_COREDUMP_TRIGGER_HOST: requested_settings.abort_after_dump = *static_cast<const bool*>(value); break;
    case CU_COREDUMP_GENERATION_FLAGS: requested_settings.flags = *static_cast<const unsigned*>(value); break;
    case CU_COREDUMP_FILE: requested_settings.file = read_string(); break;
    case CU_COREDUMP_PIPE: requested_settings.pipe = read_string(); break;
    default: throw CUDA_ERROR_INVALID_VALUE;
  }
}

}  // namespace

namespace cuwarden::fake {

void read_dump_variables() {
  const auto read_variable = [](const char* name, CUcoredumpSettings attribute) {
    const char* value = std::getenv(name);
    if (value != nullptr) overridden_attributes.insert(attribute);
    return value;
  };
  if (const char* enabled = read_variable("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", CU_COREDUMP_ENABLE_ON_EXCEPTION)) {
    requested_settings.on_exception = *enabled == '1';
  }
  if (const char* enabled = read_variable("CUDA_ENABLE_USER_TRIGGERED_COREDUMP", CU_COREDUMP_ENABLE_USER_TRIGGER)) {
    requested_settings.on_trigger = *enabled == '1';
  }
  if (const char* flags = read_variable("CUDA_COREDUMP_GENERATION_FLAGS", CU_COREDUMP_GENERATION_FLAGS)) {
    requested_settings.flags = std::strstr(flags, "skip_abort") != nullptr ? CU_COREDUMP_SKIP_ABORT : 0;
  }
  if (const char* file = read_variable("CUDA_COREDUMP_FILE", CU_COREDUMP_FILE)) requested_settings.file = file;
  if (const char* pipe = read_variable("CUDA_COREDUMP_PIPE", CU_COREDUMP_PIPE)) requested_settings.pipe = pipe;
}

void freeze_dump_settings() {
  if (frozen_settings != nullptr) return;
  frozen_settings = new DumpSettings(requested_settings);
  if (!frozen_settings->on_trigger) return;
  mkfifo(expand_pid_pattern(frozen_settings->pipe).c_str(), 0600);
  detach_driver_thread(
      std::thread(wait_for_triggers, open(expand_pid_pattern(frozen_settings->pipe).c_str(), O_RDWR | O_CLOEXEC)));
}

void raise_fault(Context& context, const Fault& fault) {
  if (context.phase != Phase::healthy || context.error != CUDA_SUCCESS) return;
  if (!frozen_settings->on_exception || fault.dump.empty()) {
    context.error = fault.error;
    return;
  }
  context.phase = fault.is_last_store ? Phase::fault_pending : Phase::dumping;
  sleep_unlocked(5);
  std::thread([&context, fault] {
    const std::lock_guard guard(get_driver().lock);
    sleep_unlocked(50);
    dump_and_fail(context, fault);
  }).detach();
}

}  // namespace cuwarden::fake

CUresult cuCoredumpSetAttributeGlobal(CUcoredumpSettings attribute, void* value, size_t* size) {
  if (!is_initialized()) std::raise(SIGSEGV);
  return run_entry_point([&] { set_dump_attribute(attribute, value, *size); });
}

CUresult cuCoredumpSetAttribute(CUcoredumpSettings /*attribute*/, void* /*value*/, size_t* /*size*/) {
  return run_in_context([](Context&) {});
}

CUresult cuCoredumpGetAttributeGlobal(CUcoredumpSettings attribute, void* value, size_t* size) {
  const auto write_value = [&](const void* bytes, size_t count) {
    if (value != nullptr) std::memcpy(value, bytes, std::min(count, *size));
    *size = count;
  };
  return run_entry_point([&] {
    switch (attribute) {
      case CU_COREDUMP_ENABLE_ON_EXCEPTION: write_value(&requested_settings.on_exception, sizeof(bool)); break;
      case CU_COREDUMP_ENABLE_USER_TRIGGER: write_value(&requested_settings.on_trigger, sizeof(bool)); break;
      case CU_COREDUMP_GENERATION_FLAGS: write_value(&requested_settings.flags, sizeof(unsigned)); break;
      case CU_COREDUMP_FILE: write_value(requested_settings.file.c_str(), requested_settings.file.size() + 1); break;
      case CU_COREDUMP_PIPE: write_value(requested_settings.pipe.c_str(), requested_settings.pipe.size() + 1); break;
      default: throw CUDA_ERROR_INVALID_VALUE;
    }
  });
}
