// A driver-API program that executes one step per argument. docs/testing.md lists the steps.
//   cuda-script "alloc a 1024" "repeat 3" "launch fill a 256" end sync "print a"
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <span>
#include <sstream>
#include <thread>

#include "script.h"

namespace {

using namespace std::chrono_literals;
using Script = std::span<char*>;
void run_script(Script script);

void sleep_for(long long milliseconds) { std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds)); }

const Steps kHostSteps = {
    {"say", [](const Arguments& arguments) { std::puts(arguments.get_text(0).c_str()); }},
    {"pid", [](const Arguments&) { std::printf("pid %d\n", getpid()); }},
    {"time",
     [](const Arguments&) {
       std::printf("truth time=%.6Lf\n", std::chrono::steady_clock::now().time_since_epoch() / 1.0s);
     }},
    {"sleep", [](const Arguments& arguments) { sleep_for(arguments.get_number(0)); }},
    {"touch", [](const Arguments& arguments) { std::ofstream(arguments.at(0)).flush(); }},
    {"await",
     [](const Arguments& arguments) {
       for (int i = 0; i < 3000 && !std::filesystem::exists(arguments.at(0)); ++i) sleep_for(10);
     }},
    {"ignore-errors", [](const Arguments&) { ignore_errors = true; }},
    {"per-thread", [](const Arguments&) { per_thread_stream = true; }},
    {"ignore-signal",
     [](const Arguments& arguments) { std::signal(static_cast<int>(arguments.get_number(0)), SIG_IGN); }},
    {"raise", [](const Arguments& arguments) { std::raise(static_cast<int>(arguments.get_number(0))); }},
    {"setsid", [](const Arguments&) { setsid(); }},
    {"wait",
     [](const Arguments&) {
       while (wait(nullptr) > 0) {
       }
     }},
    {"exit", [](const Arguments& arguments) { std::exit(static_cast<int>(arguments.get_number(0))); }},
    {"_exit", [](const Arguments& arguments) { _exit(static_cast<int>(arguments.get_number(0))); }},
};

// Each of these steps controls the block of steps up to its "end".
const std::map<std::string, void (*)(long long, Script)> kBlocks = {
    {"repeat",
     [](long long count, Script body) {
       while (count-- > 0) run_script(body);
     }},
    {"threads",
     [](long long count, Script body) {
       std::vector<std::jthread> threads;
       while (count-- > 0) threads.emplace_back(run_script, body);
     }},
    {"fork",
     [](long long, Script body) {
       if (fork() != 0) return;
       run_script(body);
       std::exit(0);
     }},
    {"at-exit",
     [](long long, Script body) {
       // The steps must outlive the handler, and it needs thread-local state that is still alive.
       get_cuda_steps();
       static const Script kExitScript = body;
       std::atexit([] { std::thread(run_script, kExitScript).join(); });
     }},
    {"spawn",
     [](long long, Script body) {
       std::string self = std::filesystem::read_symlink("/proc/self/exe");
       std::vector<char*> arguments{self.data()};
       arguments.insert(arguments.end(), body.begin(), body.end());
       arguments.push_back(nullptr);
       if (fork() == 0) _exit(execv(self.c_str(), arguments.data()));
     }},
};

std::string get_step_name(const std::string& step) { return step.substr(0, step.find(' ')); }

void run_script(Script script) {
  for (size_t i = 0; i < script.size(); ++i) {
    const std::string name = get_step_name(script[i]);
    std::istringstream rest(script[i] + name.size());
    const Arguments arguments(std::istream_iterator<std::string>{rest}, std::istream_iterator<std::string>{});
    if (kBlocks.contains(name)) {
      const size_t start = i + 1;
      for (int depth = 1; depth > 0 && ++i < script.size();) {
        depth +=
            static_cast<int>(kBlocks.count(get_step_name(script[i]))) - (get_step_name(script[i]) == "end" ? 1 : 0);
      }
      kBlocks.at(name)(arguments.get_number(0, 1), script.subspan(start, i - start));
      continue;
    }
    const Steps& steps = kHostSteps.contains(name) ? kHostSteps : get_cuda_steps();
    if (!steps.contains(name)) throw std::invalid_argument("unknown step: " + name);
    steps.at(name)(arguments);
  }
}

}  // namespace

CUresult check_result(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_READY) return result;
  std::printf("%s: error %d\n", call, result);
  if (!ignore_errors) std::exit(1);
  return result;
}

#ifdef LOOK_UP_DRIVER
// Resolves `name` as cudart does. At version 12.9 each name has the signature that cuda.h gives it.
void* find_driver_function(const char* name) {
  static const auto get_proc_address = [] {
    void* library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) throw std::runtime_error(dlerror());
    return reinterpret_cast<decltype(&cuGetProcAddress)>(dlsym(library, "cuGetProcAddress_v2"));
  }();
  void* entry = nullptr;
  get_proc_address(name, &entry, 12090, per_thread_stream ? CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM : 0, nullptr);
  if (entry == nullptr) throw std::runtime_error(std::string("the driver does not export ") + name);
  return entry;
}
#endif

int main(int count, char** arguments) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  run_script(Script(arguments + 1, count - 1));
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda-script: %s\n", error.what());
  return 2;
}
