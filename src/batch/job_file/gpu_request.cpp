#include "batch/job_file/gpu_request.h"

#include <charconv>
#include <format>
#include <ranges>
#include <stdexcept>
#include <utility>

#include "batch/job_file/setup_lines.h"

namespace cuwarden::batch {
namespace {

constexpr std::string_view kVisibleDevicesPrefix = "CUDA_VISIBLE_DEVICES=";
constexpr std::string_view kGpuCountPrefix = "CUWARDEN_GPU_COUNT=";

int parse_gpu_count(std::string_view word) {
  word.remove_prefix(kGpuCountPrefix.size());
  const std::string_view value = parse_literal(word).value_or(word);
  int count = 0;
  const auto [end, error] = std::from_chars(value.begin(), value.end(), count);
  if (error != std::errc() || end != value.end() || count < 1) {
    throw std::invalid_argument(
        std::format("CUWARDEN_GPU_COUNT needs a positive integer, not '{}'", value.substr(0, 40)));
  }
  return count;
}

// Returns the IDs if `word` assigns a literal list of GPUs. An empty value and -1 hide every GPU, and are no request.
std::vector<std::string> parse_device_list(std::string_view word) {
  if (!word.starts_with(kVisibleDevicesPrefix)) return {};
  std::string value(parse_literal(word.substr(kVisibleDevicesPrefix.size())).value_or(""));
  std::erase(value, ' ');
  return split_list(value.starts_with('-') ? "" : value);
}

// CUWARDEN_GPU_COUNT has no other purpose, so it is a request wherever the line assigns it.
std::optional<int> find_gpu_count(const ShellSyntax& syntax) {
  std::optional<int> count;
  for (const SimpleCommand& command : syntax.commands) {
    for (const std::string_view word : command.words) {
      if (word.starts_with(kGpuCountPrefix)) count = std::max(count.value_or(0), parse_gpu_count(word));
      if (get_assigned_name(word).empty() && !is_one_of(word, {"export", "env"})) break;
    }
  }
  return count;
}

}  // namespace

RequestAndCommand extract_gpu_request(std::string_view text, const ShellSyntax& syntax) {
  RequestAndCommand result;
  std::vector<std::string> devices;
  const char* cursor = text.data();  // the text before it has been copied or dropped
  // Returns the start of the token that follows `token`.
  const auto skip_token = [&](std::string_view token) {
    return text.data() + std::min(text.find_first_not_of(" \t", token.end() - text.begin()), text.size());
  };
  // Drops the text from `begin` to `end` if `word` is a request.
  const auto drop_request = [&](std::string_view word, const char* begin, const char* end) {
    std::vector<std::string> listed_devices = parse_device_list(word);
    if (listed_devices.empty() && !word.starts_with(kGpuCountPrefix)) return;
    if (!listed_devices.empty()) devices = std::move(listed_devices);
    result.command.append(std::exchange(cursor, end), begin);
  };
  // Requests come before the first program, and outside any compound command.
  const char* expected_start = text.data();
  for (const SimpleCommand& command : syntax.commands) {
    if (command.words.empty() || command.words.front().data() != expected_start) break;
    const std::optional<std::string_view> assignment = get_sole_assignment(command);
    if (!assignment || !is_one_of(command.next_operator, {"", ";", "&&"})) {
      const auto is_assignment = [](std::string_view word) { return !get_assigned_name(word).empty(); };
      for (const std::string_view word : command.words | std::views::take_while(is_assignment)) {
        drop_request(word, word.data(), skip_token(word));
      }
      break;
    }
    expected_start = skip_token(command.next_operator.empty() ? *assignment : command.next_operator);
    drop_request(*assignment, command.words.front().data(), expected_start);
  }
  result.command.append(cursor, text.end());

  const std::optional<int> count = find_gpu_count(syntax);
  const int device_count = static_cast<int>(devices.size());
  if (count && device_count != 0 && *count != device_count) {
    throw std::invalid_argument(std::format("it asks for {} GPUs, but names {}", *count, device_count));
  }
  if (count || device_count != 0) result.request = GpuRequest{count.value_or(device_count), join_list(devices)};
  return result;
}

bool sets_visible_devices(std::string_view command) { return command.contains(kVisibleDevicesPrefix); }

}  // namespace cuwarden::batch
