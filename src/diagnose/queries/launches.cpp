#include "diagnose/queries/launches.h"

#include <algorithm>
#include <format>
#include <map>
#include <utility>

#include "base/text.h"
#include "diagnose/queries/arguments.h"
#include "diagnose/queries/frames.h"
#include "finding/formatting.h"
#include "incident/model/queries.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

using incident::get_kernel;
using trace::OperationKind;

// A JIT compiler launches the kernels that it compiled, so the launching module does not contain the kernel.
struct JitCompiler {
  std::string_view launcher, name, advice;
};
constexpr std::string_view kLineInfoAdvice =
    "For the source line, compile the kernel with -lineinfo, or in Numba lineinfo=True.";
constexpr std::array<JitCompiler, 6> kJitCompilers{{
    {"/libffi", "", kLineInfoAdvice},
    {"/cuda/bindings/", "", kLineInfoAdvice},
    {"/pycuda/", "PyCUDA", kLineInfoAdvice},
    {"/cupy_backends/", "CuPy", "For the source line of a RawKernel or RawModule, give it options=('-lineinfo',)."},
    {"/__triton_launcher", "Triton", "For the source line, run with TRITON_DISABLE_LINE_INFO=0."},
    {"xla_cuda_plugin", "XLA",
     "XLA generated this kernel. The usual cause is a buffer or custom call from outside it."},
}};

// Returns the value that `get_value` gives for every candidate, or nothing if they differ.
template <class Getter>
auto find_common_value(const std::vector<CandidateLaunch>& candidates, Getter get_value) {
  std::optional value = get_value(candidates.front());
  if (!std::ranges::all_of(candidates, [&](const CandidateLaunch& candidate) { return get_value(candidate) == value; }))
    value.reset();
  return value;
}

// Returns the common innermost frames. Stacks often share them: an unrolled loop, or a function with several callers.
Frames find_common_frames(const ProcessContext& process_context, const std::vector<CandidateLaunch>& candidates,
                          std::string_view kernel, trace::Id (*get_stack)(const CandidateLaunch&)) {
  const auto is_same_line = [](const Frame& a, const Frame& b) {
    return format_frame_label(a) == format_frame_label(b);
  };
  trace::Id last_stack = get_stack(candidates.front());
  Frames frames = get_user_frames(process_context, last_stack, kernel);
  for (const CandidateLaunch& candidate : candidates) {
    if (std::exchange(last_stack, get_stack(candidate)) == get_stack(candidate)) continue;
    const Frames other = get_user_frames(process_context, last_stack, kernel);
    frames.erase(std::ranges::mismatch(frames, other, is_same_line).in1, frames.end());
  }
  return frames;
}

std::vector<Argument> find_common_arguments(const ProcessContext& process_context, const trace::Kernel& kernel,
                                            const std::vector<CandidateLaunch>& candidates,
                                            std::span<const std::byte> dumped_arguments) {
  const std::span<const std::byte> bytes =
      dumped_arguments.empty() ? candidates.front().launch->arguments : dumped_arguments;
  if (bytes.empty()) return {};
  std::vector<Argument> arguments =
      build_arguments(process_context, kernel, bytes, candidates.front().get_launch_times());
  const std::vector<Argument> last_arguments =
      build_arguments(process_context, kernel, bytes, candidates.back().get_launch_times());
  const auto is_same_allocation = [](const Buffer& a, const Buffer& b) {
    return a.size == b.size && a.freed == b.freed && a.allocated_at == b.allocated_at;
  };
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto argument_data = incident::get_argument_bytes(bytes, kernel.parameters[i]);
    const auto has_different_value = [&](const CandidateLaunch& candidate) {
      return !std::ranges::equal(argument_data,
                                 incident::get_argument_bytes(candidate.launch->arguments, kernel.parameters[i]));
    };
    if (dumped_arguments.empty() && std::ranges::any_of(candidates, has_different_value)) {
      arguments[i] = {.offset = arguments[i].offset, .size = arguments[i].size, .type = arguments[i].type};
    } else if (!std::ranges::equal(arguments[i].buffers, last_arguments[i].buffers, is_same_allocation)) {
      arguments[i].buffers.clear();
    }
  }
  return arguments;
}

Launch build_common_launch(const ProcessContext& process_context, const std::vector<CandidateLaunch>& candidates) {
  Launch launch{
      .kernel = symbols::get_unqualified_name(get_kernel(process_context.process, *candidates.front().launch).name),
      .grid = find_common_value(candidates, [](const CandidateLaunch& candidate) { return candidate.launch->grid; }),
      .block = find_common_value(candidates, [](const CandidateLaunch& candidate) { return candidate.launch->block; }),
      .stream = find_common_value(
          candidates, [](const CandidateLaunch& candidate) { return candidate.get_queued_operation().stream; })};
  launch.launched_at =
      find_common_frames(process_context, candidates, launch.kernel,
                         [](const CandidateLaunch& candidate) { return candidate.get_queued_operation().stack; });
  if (launch.stream == 0U) launch.stream.reset();
  const auto number = find_common_value(
      candidates, [](const CandidateLaunch& candidate) { return candidate.get_queued_operation().number; });
  const auto graph = find_common_value(candidates, [](const CandidateLaunch& candidate) {
    return candidate.replay != nullptr ? candidate.replay->graph : 0;
  });
  if (graph == 0U && number != 0U) launch.number = number;
  if (graph.value_or(0) != 0) {
    launch.graph = graph;
    launch.replay = number;
    launch.captured_at = find_common_frames(process_context, candidates, launch.kernel,
                                            [](const CandidateLaunch& candidate) { return candidate.launch->stack; });
  }
  return launch;
}

trace::Kernel build_kernel_from_dump(const RunningKernel& running_kernel) {
  trace::Kernel kernel{.name = running_kernel.symbol};
  for (const Parameter& parameter : running_kernel.parameters)
    kernel.parameters.push_back({parameter.offset, parameter.size});
  return kernel;
}

std::vector<CandidateLaunch> filter_matching_launches(const ProcessContext& process_context,
                                                      std::vector<CandidateLaunch> candidates,
                                                      const RunningKernel& running_kernel) {
  std::erase_if(candidates, [&](const CandidateLaunch& candidate) {
    const trace::Kernel& kernel = get_kernel(process_context.process, *candidate.launch);
    const bool has_names = !kernel.name.empty() && !running_kernel.symbol.empty();
    if (has_names && kernel.name != running_kernel.symbol) return true;
    return running_kernel.grid ? !incident::matches_grid(*candidate.launch, kernel, *running_kernel.grid) : !has_names;
  });
  return candidates;
}

}  // namespace

std::vector<CandidateLaunch> list_kernel_launches(const incident::Process& process,
                                                  const trace::OperationRecord& operation) {
  if (operation.kind == OperationKind::launch) return {{&operation}};
  std::vector<CandidateLaunch> candidates;
  if (operation.kind != OperationKind::graph_launch) return candidates;
  for (const trace::OperationRecord* node : incident::list_graph_nodes(process, operation)) {
    if (node->kind == OperationKind::launch) candidates.push_back({node, &operation});
  }
  return candidates;
}

std::vector<CandidateLaunch> list_in_flight_launches(const incident::Process& process, uint64_t time) {
  std::vector<CandidateLaunch> candidates;
  for (const trace::OperationRecord& operation : process.operations) {
    if (!incident::is_in_flight(operation) || operation.time > time) continue;
    std::ranges::copy(list_kernel_launches(process, operation), std::back_inserter(candidates));
  }
  return candidates;
}

std::vector<CandidateLaunch> filter_possibly_running(const incident::Process& process,
                                                     std::vector<CandidateLaunch> in_flight) {
  std::map<trace::Id, uint64_t> markers;
  for (const trace::Stream& stream : process.streams) {
    if (stream.next_marker > stream.completed) markers[stream.id] = stream.next_marker;
  }
  std::erase_if(in_flight, [&](const CandidateLaunch& candidate) {
    const auto marker = markers.find(candidate.get_queued_operation().stream);
    return marker != markers.end() && candidate.get_queued_operation().sequence > marker->second;
  });
  return in_flight;
}

Launch build_launch_info(const ProcessContext& process_context, const std::vector<CandidateLaunch>& candidates) {
  Launch launch = build_common_launch(process_context, candidates);
  launch.arguments = find_common_arguments(
      process_context, get_kernel(process_context.process, *candidates.front().launch), candidates, {});
  return launch;
}

std::vector<CandidateLaunch> set_launch_from_dump(Finding& finding, const ProcessContext& process_context,
                                                  const RunningKernel& running_kernel) {
  const incident::Process& process = process_context.process;
  const uint64_t time = process.fault_time != 0 ? process.fault_time : UINT64_MAX;
  std::vector<CandidateLaunch> candidates =
      filter_matching_launches(process_context, list_in_flight_launches(process, time), running_kernel);
  bool is_certain = process.has_all_in_flight || (running_kernel.grid && !running_kernel.grid->parameters.empty());
  if (candidates.empty()) {
    // The executed launch can differ from the recorded one: a slice has a smaller grid, and device code can update a
    // graph node.
    candidates = filter_matching_launches(process_context, list_in_flight_launches(process, time),
                                          {.symbol = running_kernel.symbol});
    is_certain = false;
  }
  set_kernel(finding, running_kernel.symbol);
  const std::span<const std::byte> dumped_arguments =
      running_kernel.grid ? running_kernel.grid->parameters : std::span<const std::byte>();
  if (!candidates.empty()) {
    const trace::Kernel& recorded = get_kernel(process, *candidates.front().launch);
    finding.launch = build_common_launch(process_context, candidates);
    finding.launch->arguments = find_common_arguments(
        process_context, running_kernel.parameters.empty() ? recorded : build_kernel_from_dump(running_kernel),
        candidates, dumped_arguments);
    if (!is_certain) finding.mark_inferred(InferredField::launched_at);
    const auto context = find_common_value(
        candidates, [](const CandidateLaunch& candidate) { return candidate.get_queued_operation().context; });
    if (!finding.gpu && context) finding.gpu = process_context.find_gpu(*context);
  } else if (running_kernel.grid) {
    finding.launch =
        Launch{.kernel = finding.kernel, .grid = running_kernel.grid->size, .block = running_kernel.grid->block_size};
    if (!dumped_arguments.empty())
      finding.launch->arguments =
          build_arguments(process_context, build_kernel_from_dump(running_kernel), dumped_arguments, {time, time});
  }
  return candidates;
}

void set_launch_from_candidates(Finding& finding, const ProcessContext& process_context,
                                const std::vector<CandidateLaunch>& candidates, bool is_certain) {
  constexpr size_t kMaxListedKernels = 32;
  std::vector<std::vector<CandidateLaunch>> kernels;
  std::map<std::string_view, size_t> indices_by_name;
  for (const CandidateLaunch& candidate : candidates) {
    const auto [entry, is_new] =
        indices_by_name.try_emplace(get_kernel(process_context.process, *candidate.launch).name, kernels.size());
    if (is_new) kernels.emplace_back();
    kernels[entry->second].push_back(candidate);
  }
  if (kernels.size() == 1) {
    set_kernel(finding, indices_by_name.begin()->first);
    finding.launch = build_launch_info(process_context, candidates);
    if (!is_certain) finding.mark_inferred(InferredField::kernel);
    return;
  }
  kernels.resize(std::min(kernels.size(), kMaxListedKernels));
  for (const std::vector<CandidateLaunch>& same_kernel_launches : kernels)
    finding.in_flight.push_back(build_launch_info(process_context, same_kernel_launches));
}

bool is_prebuilt_module(const std::string& module) {
  const std::string file = get_base_name(module);
  const bool is_nvidia_library = file.starts_with("libcu") || file.starts_with("libnccl") || file.starts_with("libnpp");
  return is_nvidia_library || file.starts_with("libtorch") || module.contains("-packages/");
}

void explain_missing_lines(Finding& finding, const ProcessContext& process_context,
                           const std::vector<CandidateLaunch>& candidates) {
  const std::string module =
      candidates.empty() ? "" : find_calling_module(process_context, candidates.front().launch->stack);
  const auto compiler = std::ranges::find_if(
      kJitCompilers, [&](const JitCompiler& candidate) { return module.contains(candidate.launcher); });
  finding.library = compiler != kJitCompilers.end() ? compiler->name : get_base_name(module);
  if (!finding.library.empty()) finding.mark_inferred(InferredField::library);
  const std::string& file = finding.library;
  const auto has_code = [](const dump::Device& device) { return !device.functions.empty(); };
  if (process_context.process.state && std::ranges::none_of(process_context.process.state->devices, has_code)) {
    finding.details.emplace_back("The core dump lacks the code that was running, so the line is not known.");
  } else if (compiler != kJitCompilers.end()) {
    finding.advice.emplace_back(compiler->advice);
  } else if (is_prebuilt_module(module)) {
    const std::string_view cause =
        finding.kind == Kind::hang ? ""
                                   : " The usual cause is a size, index or pointer that it was given: check the call.";
    finding.advice.push_back(std::format("{} has no line information.{}", file, cause));
  } else {
    finding.advice.emplace_back("For the source line, compile the kernel with nvcc's -lineinfo, which costs no speed.");
  }
}

std::string format_operation_label(const incident::Process& process, const trace::OperationRecord& operation) {
  switch (operation.kind) {
    case OperationKind::launch: return symbols::get_unqualified_name(get_kernel(process, operation).name);
    case OperationKind::graph_launch: return std::format("graph {}", operation.graph);
    case OperationKind::copy: return "copy of " + format_bytes(operation.bytes);
    case OperationKind::set: return "memset of " + format_bytes(operation.bytes);
    case OperationKind::host_function: return "host function";
    case OperationKind::signal: return "stream write or semaphore signal";
    case OperationKind::external_wait: return "wait for a memory word or semaphore";
    case OperationKind::capture_begin: return "start of capture";
    case OperationKind::capture_end: return "end of capture";
  }
  return "operation";
}

}  // namespace cuwarden::diagnose
