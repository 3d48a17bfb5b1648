#include "diagnose/queries/arguments.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>

#include "finding/formatting.h"
#include "incident/model/queries.h"
#include "symbols/demangle.h"

namespace cuwarden::diagnose {
namespace {

constexpr size_t kMaxBuffersInStructure = 64;
constexpr uint64_t kMinPointerValue = uint64_t{1} << 32;
constexpr uint64_t kMaxPointerValue = uint64_t{1} << 49;

bool is_pointer_type(std::string_view type) {
  const size_t star_index = type.find_last_of("*&");
  return star_index != std::string_view::npos && type.find_first_of(">]", star_index) == std::string_view::npos;
}

// Returns the shortest digits that identify `value`, with an exponent only outside [1e-4, 1e16). std::format's "{}"
// would give 1e+05 for 100000.
template <class Float>
std::string format_floating_point(Float value) {
  std::array<char, 32> buffer{};
  char* const begin = buffer.data();
  char* const end = begin + buffer.size();
  char* text_end = std::to_chars(begin, end, value, std::chars_format::scientific).ptr;
  double rounded = 0;
  std::from_chars(begin, text_end, rounded);
  if (rounded == 0 || (std::abs(rounded) >= 1e-4 && std::abs(rounded) < 1e16))
    text_end = std::to_chars(begin, end, rounded, std::chars_format::fixed).ptr;
  return {begin, text_end};
}

}  // namespace

std::string format_scalar_argument(uint64_t bits, size_t size, std::string_view type) {
  const int unused_bit_count = 64 - 8 * static_cast<int>(size);
  const int64_t signed_value = static_cast<int64_t>(bits << unused_bit_count) >> unused_bit_count;
  if (type == "float" && size == 4) return format_floating_point(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  if (type == "double") return format_floating_point(std::bit_cast<double>(bits));
  if (type == "bool") return bits != 0 ? "true" : "false";
  if (type.starts_with("unsigned ")) return std::to_string(bits);
  for (const std::string_view integer_type : {"int", "long", "long long", "short", "char", "signed char"}) {
    if (type == integer_type) return std::to_string(signed_value);
  }
  if (!type.empty() && size == 1) return "{...}";  // usually an empty functor, whose byte is padding
  // Without a type, only a small number is certainly not a float or an address.
  constexpr int64_t kMaxSmallInteger = 1 << 28;
  return type.empty() && signed_value > -kMaxSmallInteger && signed_value < kMaxSmallInteger
             ? std::to_string(signed_value)
             : format_hex(bits);
}

std::vector<std::string> parse_parameter_types(std::string_view signature) {
  std::vector<std::string> types;
  if (!signature.ends_with(')')) return types;
  int depth = 0;
  size_t end = signature.size() - 1;
  for (size_t i = end; i-- > 0;) {
    const char c = signature[i];
    if (depth == 0 && (c == ',' || c == '(')) {
      const size_t start = signature.find_first_not_of(' ', i + 1);
      if (start < end) types.emplace(types.begin(), signature.substr(start, end - start));
      if (c == '(') return types;
      end = i;
    }
    depth += std::string_view(")>]}").contains(c) ? 1 : 0;
    depth -= std::string_view("(<[{").contains(c) ? 1 : 0;
  }
  return {};
}

bool is_read_only(const Argument& argument) {
  return argument.type.ends_with(" const*") || argument.type.ends_with(" const* restrict");
}

std::vector<Argument> build_arguments(const ProcessContext& process_context, const trace::Kernel& kernel,
                                      std::span<const std::byte> bytes, const LaunchTimes& launch_times) {
  const std::vector<std::string> types = parse_parameter_types(symbols::demangle_symbol(kernel.name));
  std::vector<Argument> arguments;
  for (const Parameter parameter : kernel.parameters) {
    const std::string type = types.size() == kernel.parameters.size() ? types[arguments.size()] : "";
    Argument& argument =
        arguments.emplace_back(Argument{.offset = parameter.offset, .size = parameter.size, .type = type});
    const std::span<const std::byte> argument_data = incident::get_argument_bytes(bytes, parameter);
    argument.words = incident::split_into_words(argument_data);
    for (const uint64_t word : argument.words) {
      if (word < kMinPointerValue || word > kMaxPointerValue || argument.buffers.size() == kMaxBuffersInStructure)
        continue;
      if (const trace::Allocation* allocation =
              find_allocation(process_context.process, word, launch_times.bound_time)) {
        argument.buffers.push_back(build_buffer_info(process_context, *allocation, word, launch_times));
        argument.buffers.back().argument = arguments.size();
      }
    }
    uint64_t bits = 0;
    if (argument_data.empty() || argument_data.size() > sizeof bits) continue;
    std::memcpy(&bits, argument_data.data(), argument_data.size());
    const bool is_address_like = type.empty() && bits >= kMinPointerValue << 8 && bits < kMaxPointerValue;
    if (is_pointer_type(type) || is_address_like || !argument.buffers.empty()) argument.pointer = bits;
    argument.value = argument.pointer ? format_hex(bits) : format_scalar_argument(bits, argument_data.size(), type);
  }
  return arguments;
}

}  // namespace cuwarden::diagnose
