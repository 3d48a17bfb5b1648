#pragma once

#include <span>

#include "diagnose/queries/buffers.h"

namespace cuwarden::diagnose {

// Returns the types in the parameter list of the demangled `signature`.
std::vector<std::string> parse_parameter_types(std::string_view signature);

// Formats the low `size` bytes of `bits` as a value of the demangled `type`.
std::string format_scalar_argument(uint64_t bits, size_t size, std::string_view type);

bool is_read_only(const Argument& argument);  // whether it is a pointer to const

// Decodes a launch's argument `bytes`: formats each value by its type, and lists the buffers that it points into.
std::vector<Argument> build_arguments(const ProcessContext& process_context, const trace::Kernel& kernel,
                                      std::span<const std::byte> bytes, const LaunchTimes& launch_times);

}  // namespace cuwarden::diagnose
