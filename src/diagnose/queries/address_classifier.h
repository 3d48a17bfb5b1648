// Classifies an invalid global address. The hardware reports only that it was invalid.
#pragma once

#include "diagnose/queries/launches.h"

namespace cuwarden::diagnose {

struct AddressClassification {
  Kind kind = Kind::illegal_address;
  bool inferred = false;
  std::optional<Buffer> buffer;
  bool buffer_inferred = false;
  std::string location_text;  // completes "Thread 9 wrote 4 bytes": "just past the end of argument 2 (256 KiB)"
  std::string remark;         // a sentence
};

AddressClassification classify_address(const ProcessContext& process_context, const FaultSite& site,
                                       const std::vector<Argument>& arguments, const LaunchTimes& launch_times);

inline constexpr std::string_view kPartialOverrunRemark = "The access begins inside it and runs over its end.";

// Returns a sentence if `address` suggests a 32-bit index that wrapped around, else "". `base.offset` is that of the
// pointer from which the address was computed.
std::string describe_wrapped_index(const Buffer& base, uint64_t address, uint32_t access_width);

// Formats `buffer.offset`: "just past the end of NAME"
std::string format_buffer_offset(const Buffer& buffer, std::string_view name);

// "argument 2 (256 KiB)", "a freed buffer of 1 MiB"
std::string format_buffer_reference(const Buffer& buffer, const std::vector<Argument>& arguments);

}  // namespace cuwarden::diagnose
