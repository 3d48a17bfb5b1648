// libFuzzer's entry for the job file.
#include "batch/job_file/parser.h"

#include <cstdlib>
#include <stdexcept>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {
  using namespace cuwarden::batch;
  constexpr std::string_view kSeparators("\r\0", 2);
  int previous_line = 0;
  for (const JobLine& job : parse_job_file({reinterpret_cast<const char*>(data), size})) {
    const bool is_single_line =
        !strip_setup_lines(job.command).empty() && job.command.find_first_of(kSeparators) == std::string::npos;
    if (!is_single_line || job.line_number <= previous_line || job.request.count < 1) std::abort();
    previous_line = job.line_number;
  }
  return 0;
} catch (const std::invalid_argument&) {
  return 0;
}
