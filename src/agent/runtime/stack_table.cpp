#include "agent/runtime/stack_table.h"

#include <link.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "agent/runtime/python_stack.h"

namespace cuwarden::agent {
namespace {

struct Module {
  uint64_t begin;
  std::string path;
  uint64_t unload_count;  // in the process, when it was last seen to be there
};

struct StackTable {
  std::mutex mutex;
  std::unordered_map<uint64_t, Id> by_hash;  // stacks and Python frames
  std::map<uint64_t, Module> modules;        // by end
  bool full = false;
};

auto& stack_table = make_immortal<StackTable>();

struct ModuleSearch {
  uint64_t address;
  trace::ModuleEntry entry;
  const char* path;
};

int match_module(dl_phdr_info* module, size_t, void* argument) {
  auto& search = *static_cast<ModuleSearch*>(argument);
  search.entry = {module->dlpi_addr, UINT64_MAX, 0};
  for (const auto& segment : std::span(module->dlpi_phdr, module->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD) continue;
    search.entry.begin = std::min(search.entry.begin, module->dlpi_addr + segment.p_vaddr);
    search.entry.end = std::max(search.entry.end, module->dlpi_addr + segment.p_vaddr + segment.p_memsz);
  }
  search.path = *module->dlpi_name != '\0' ? module->dlpi_name : "/proc/self/exe";
  return search.entry.begin <= search.address && search.address < search.entry.end ? 1 : 0;
}

Module* find_known_module(uint64_t address) {
  const auto known = stack_table.modules.upper_bound(address);
  return known != stack_table.modules.end() && known->second.begin <= address ? &known->second : nullptr;
}

uint64_t count_unloads() {
  uint64_t unload_count = 0;
  const auto copy_unload_count = [](dl_phdr_info* module, size_t, void* output) {
    *static_cast<uint64_t*>(output) = module->dlpi_subs;
    return 1;
  };
  dl_iterate_phdr(copy_unload_count, &unload_count);
  return unload_count;
}

// After an unload, another file may be mapped at a known address.
void define_module(uint64_t address, uint64_t unload_count) {
  Module* known = find_known_module(address);
  if (known != nullptr && known->unload_count == unload_count) return;
  ModuleSearch search{address};
  if (dl_iterate_phdr(match_module, &search) == 0) return;
  std::error_code error;
  std::string path = std::filesystem::canonical(search.path, error);
  if (error) path = search.path;
  if (known != nullptr && known->begin == search.entry.begin && known->path == path) {
    known->unload_count = unload_count;
    return;
  }
  std::erase_if(stack_table.modules, [&](const auto& entry) {
    return entry.first > search.entry.begin && entry.second.begin < search.entry.end;
  });
  stack_table.modules[search.entry.end] = {search.entry.begin, path, unload_count};
  get_process().trace.append_definition(trace::EntryKind::module,
                                        {get_object_bytes(search.entry), get_string_bytes(path)});
}

Id define_once(uint64_t hash, const auto& define) {
  if (const auto known = stack_table.by_hash.find(hash); known != stack_table.by_hash.end()) return known->second;
  const Id id = stack_table.full ? 0 : define();
  if (id != 0) stack_table.by_hash[hash] = id;
  stack_table.full = id == 0;
  return id;
}

Id define_stack(const NativeStack& native, const PythonStack& python) {
  std::vector<uint64_t> addresses;
  const uint64_t unload_count = count_unloads();
  for (const NativeStack::Frame& frame : native.frames) {
    define_module(frame.return_address, unload_count);
    addresses.push_back(frame.return_address);
  }
  std::vector<Id> frames;
  for (const PythonStack::Frame& frame : python.get_frames()) {
    if (frame.get_file_name() == "<cuwarden>") continue;  // see tools/guard/caller_policy.cpp
    frames.push_back(define_once(frame.hash, [&] {
      return get_process().trace.append_definition(
          trace::EntryKind::python_frame,
          {get_object_bytes(frame.get_line_number()), get_string_bytes(frame.get_function_name()),
           get_object_bytes('\0'), get_string_bytes(frame.get_file_name())});
    }));
  }
  const trace::StackEntry entry{static_cast<uint32_t>(addresses.size()), static_cast<uint32_t>(frames.size())};
  return get_process().trace.append_definition(
      trace::EntryKind::stack,
      {get_object_bytes(entry), std::as_bytes(std::span(addresses)), std::as_bytes(std::span(frames))});
}

}  // namespace

std::vector<std::string> list_libraries(const NativeStack& stack) {
  std::vector<std::string> paths;
  const std::lock_guard lock(stack_table.mutex);
  for (const NativeStack::Frame& frame : stack.frames) {
    const Module* module = find_known_module(frame.return_address);
    if (module != nullptr && (paths.empty() || paths.back() != module->path)) paths.push_back(module->path);
  }
  return paths;
}

Id record_stack_with_python(NativeStack& native) {
  const PythonStack python;
  if (native.id == 0 || native.python_hash != python.get_hash()) {
    const std::lock_guard lock(stack_table.mutex);
    native.id = define_once(mix_hash(native.hash, python.get_hash() + 1), [&] { return define_stack(native, python); });
    native.python_hash = python.get_hash();
    native.is_id_final = !PythonStack::is_python_available();
  }
  return native.id;
}

}  // namespace cuwarden::agent
