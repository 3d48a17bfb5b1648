// Distinguishes user code from the code of CUDA, the compiler and frameworks.
#pragma once

#include "diagnose/queries/process_context.h"

namespace cuwarden::diagnose {

// Returns a host stack from its first frame in user code. Omits the launch stub of `kernel`.
Frames get_user_frames(const ProcessContext& process_context, const incident::HostStack& stack,
                       std::string_view kernel = {});
Frames get_user_frames(const ProcessContext& process_context, trace::Id stack, std::string_view kernel = {});

// Whether Python called CUDA, but the agent could not read that interpreter's frames.
bool is_missing_python_frames(const ProcessContext& process_context);

// Returns the framework whose pool made an allocation with this `stack`.
std::optional<Framework> find_pool_owner(const ProcessContext& process_context, trace::Id stack);

// Returns the module that called CUDA. A kernel is nearly always in the module that launches it.
std::string find_calling_module(const ProcessContext& process_context, trace::Id stack);

Frame build_source_frame(const incident::Incident& incident, const symbols::Frame& frame);

// Returns the innermost frame in user code, preferring one outside installed packages such as Triton. May return null.
const symbols::Frame* find_user_device_frame(std::span<const symbols::Frame> frames);

// Sets the finding's location, device stack and source listing.
void set_device_frames(Finding& finding, const incident::Incident& incident, const std::vector<symbols::Frame>& frames);

}  // namespace cuwarden::diagnose
