#include "diagnose/queries/frames.h"

#include <algorithm>
#include <initializer_list>
#include <span>

#include "finding/formatting.h"

namespace cuwarden::diagnose {
namespace {

using incident::HostFrame;
using PatternList = std::initializer_list<std::string_view>;
using HostFrameList = std::vector<const HostFrame*>;

bool has_any_substring(std::string_view text, PatternList patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) { return text.contains(pattern); });
}

bool has_any_prefix(std::string_view text, PatternList patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) { return text.starts_with(pattern); });
}

bool is_in_installed_package(std::string_view path) {
  return has_any_substring(path, {"/site-packages/", "/dist-packages/"});
}

bool is_cuda_frame(const HostFrame& frame) {
  const std::string_view name = frame.function;
  const bool is_runtime_call = name.starts_with("cuda") && name.size() > 4 && std::isupper(name[4] & 0xff) != 0 &&
                               (frame.line == 0 || has_any_substring(frame.file, {"cuda_runtime"}));
  return is_runtime_call || has_any_prefix(get_base_name(frame.module), {"libcuda.so", "libcudart", "libcuwarden"}) ||
         has_any_prefix(name, {"libcudart_static_", "__cuda", "cudart::"}) ||
         has_any_substring(name, {"__device_stub_"}) ||
         has_any_substring(frame.file, {".cudafe1.stub.c", "/cuda_runtime.h", "/crt/"});
}

bool is_interpreter_frame(const HostFrame& frame) {
  return has_any_prefix(get_base_name(frame.module), {"python", "libpython", "libpypy"});
}

bool is_library_frame(const HostFrame& frame) {
  const PatternList libraries{"libcublas",   "libcudnn",   "libcufft",  "libcusolver", "libcusparse", "libcurand",
                              "libcutensor", "libnccl",    "libnv",     "libtorch",    "libc10",      "libc.so",
                              "libc-",       "libpthread", "libstdc++", "libgomp",     "libffi",      "ld-linux",
                              "libjvm",      "libjli",     "libmpi",    "_ctypes",     "__triton",    "cuda_utils"};
  return is_in_installed_package(frame.module) || has_any_prefix(get_base_name(frame.module), libraries) ||
         has_any_prefix(frame.function, {"thrust::", "cub::", "cuda::", "std::", "at::", "c10::", "__gnu_cxx::"}) ||
         has_any_substring(frame.file, {"/include/c++/", "/include/thrust/", "/include/cub/", "/include/cccl/"}) ||
         is_in_installed_package(frame.file) || frame.function == "_start";
}

bool is_python_library_frame(const HostFrame& frame) {
  return is_in_installed_package(frame.file) ||
         has_any_substring(frame.file, {"/lib/python3", "/torchinductor_", "<frozen ", "<eval_with_key"});
}

// JNI symbols have the form "pkg.Class.method". A compiler's clones of a C function also contain a dot.
bool is_java_frame(const HostFrame& frame) {
  return has_any_substring(frame.function, {"."}) &&
         !has_any_substring(frame.function,
                            {".cold", ".part.", ".isra.", ".constprop.", ".lto_priv", "._omp_fn", "...", "<", " "});
}

bool is_launch_stub(std::string_view function, std::string_view kernel) {
  function = function.substr(0, function.find('<'));
  return !kernel.empty() && function.substr(function.rfind(':') + 1) == kernel;
}

HostFrameList resolve_frames(const ProcessContext& process_context, const std::vector<uint32_t>& indices) {
  HostFrameList frames;
  for (const uint32_t index : indices) frames.push_back(&process_context.incident.frames[index]);
  return frames;
}

// A static cudart's internal functions have no names, so this drops all frames up to the last known CUDA frame.
HostFrameList strip_cuda_frames(const ProcessContext& process_context, const incident::HostStack& stack) {
  HostFrameList frames = resolve_frames(process_context, stack.native);
  auto start = frames.begin();
  for (auto it = frames.begin(); it != frames.end(); ++it) {
    if (is_cuda_frame(**it)) {
      start = it + 1;
    } else if (!(*it)->function.empty() && !is_library_frame(**it)) {
      break;
    }
  }
  frames.erase(frames.begin(), start);
  return frames;
}

const incident::HostStack& get_host_stack(const ProcessContext& process_context, trace::Id id) {
  static const incident::HostStack empty_stack;
  const auto found = process_context.process.host_stacks.find(id);
  return found == process_context.process.host_stacks.end() ? empty_stack : found->second;
}

}  // namespace

Frames get_user_frames(const ProcessContext& process_context, const incident::HostStack& stack,
                       std::string_view kernel) {
  constexpr size_t kMaxFrames = 16;
  HostFrameList native = strip_cuda_frames(process_context, stack);
  if (!native.empty() && is_launch_stub(native.front()->function, kernel)) native.erase(native.begin());
  HostFrameList python = resolve_frames(process_context, stack.python);
  const auto adapt_predicate = [](auto predicate) {
    return [predicate](const HostFrame* frame) { return predicate(*frame); };
  };
  if (!python.empty()) native.erase(std::ranges::find_if(native, adapt_predicate(is_interpreter_frame)), native.end());

  HostFrameList selected = native;
  std::erase_if(selected, adapt_predicate(is_library_frame));
  std::erase_if(selected, adapt_predicate(is_cuda_frame));
  if (const auto first = std::ranges::find_if_not(python, adapt_predicate(is_python_library_frame));
      first != python.end()) {
    python.erase(python.begin(), first);
  }
  selected.insert(selected.end(), python.begin(), python.end());
  if (selected.empty()) selected = native;

  Frames frames;
  for (const HostFrame* host_frame : std::span(selected).first(std::min(selected.size(), kMaxFrames))) {
    Frame& frame = frames.emplace_back(build_source_frame(process_context.incident, *host_frame));
    frame.module = host_frame->module;
    frame.offset = host_frame->offset;
    if (host_frame->module.empty()) {
      frame.language = Language::python;
    } else if (is_java_frame(*host_frame)) {
      frame.language = Language::java;
    }
  }
  return frames;
}

Frames get_user_frames(const ProcessContext& process_context, trace::Id stack, std::string_view kernel) {
  return get_user_frames(process_context, get_host_stack(process_context, stack), kernel);
}

bool is_missing_python_frames(const ProcessContext& process_context) {
  bool has_interpreter_frame = false;
  for (const auto& [id, stack] : process_context.process.host_stacks) {
    if (!stack.python.empty()) return false;
    has_interpreter_frame |= std::ranges::any_of(
        stack.native, [&](uint32_t index) { return is_interpreter_frame(process_context.incident.frames[index]); });
  }
  return has_interpreter_frame;
}

std::optional<Framework> find_pool_owner(const ProcessContext& process_context, trace::Id stack) {
  for (const HostFrame* frame : strip_cuda_frames(process_context, get_host_stack(process_context, stack))) {
    if (has_any_substring(frame->function, {"uncached_allocate", "PluggableAllocator"}) || is_interpreter_frame(*frame))
      break;
    if (has_any_substring(frame->module, {"/libc10_cuda"})) return Framework::pytorch;
    // --guard and --sanitize disable the other pools.
    if (process_context.incident.job.guarded || process_context.incident.job.sanitizer) continue;
    if (has_any_substring(frame->module, {"/cupy/cuda/memory."})) return Framework::cupy;
    if (has_any_substring(frame->module, {"xla_cuda_plugin", "/jaxlib/"})) return Framework::jax;
    if (has_any_substring(frame->module, {"/libtensorflow"})) return Framework::tensorflow;
  }
  return std::nullopt;
}

std::string find_calling_module(const ProcessContext& process_context, trace::Id stack) {
  const HostFrameList frames = strip_cuda_frames(process_context, get_host_stack(process_context, stack));
  return frames.empty() ? "" : frames.front()->module;
}

Frame build_source_frame(const incident::Incident& incident, const symbols::Frame& frame) {
  Frame result{frame.function, frame.file, static_cast<int>(frame.line)};
  const auto source = incident.sources.find(frame.file);
  if (source != incident.sources.end() && source->second.lines.contains(frame.line)) {
    const std::string& text = source->second.lines.at(frame.line);
    result.text = text.substr(std::min(text.find_first_not_of(" \t"), text.size()));
  }
  return result;
}

const symbols::Frame* find_user_device_frame(std::span<const symbols::Frame> frames) {
  const auto first = std::ranges::find_if_not(frames, is_in_installed_package, &symbols::Frame::file);
  const symbols::Frame* user_device_frame = symbols::find_user_frame({first, frames.end()});
  return user_device_frame != nullptr ? user_device_frame : symbols::find_user_frame(frames);
}

void set_device_frames(Finding& finding, const incident::Incident& incident,
                       const std::vector<symbols::Frame>& frames) {
  constexpr int64_t kContextLineCount = 5;
  const symbols::Frame* user_device_frame = find_user_device_frame(frames);
  if (user_device_frame == nullptr) return;
  for (const symbols::Frame& frame : frames) finding.device_stack.push_back(build_source_frame(incident, frame));
  finding.location = build_source_frame(incident, *user_device_frame);
  const auto source = incident.sources.find(user_device_frame->file);
  if (source == incident.sources.end()) return;
  for (const auto& [line, text] : source->second.lines) {
    if (std::abs(int64_t{line} - user_device_frame->line) <= kContextLineCount)
      finding.source_listing.emplace_back(line, text);
  }
  if (source->second.moved) finding.mark_inferred(InferredField::source);
}

}  // namespace cuwarden::diagnose
