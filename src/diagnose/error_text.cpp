#include <algorithm>
#include <charconv>
#include <format>

#include "diagnose/analyzers/analyzers.h"
#include "diagnose/analyzers/xids.h"
#include "diagnose/diagnose.h"
#include "diagnose/queries/cuda_errors.h"
#include "diagnose/queries/fingerprint.h"
#include "finding/formatting.h"
#include "trace/sticky_errors.h"

namespace cuwarden::diagnose {
namespace {

// Returns lowercase tokens with one space around each, so that case, punctuation, color codes and line breaks are
// ignored.
std::string normalize_text(std::string_view text) {
  std::string normalized = " ";
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i).starts_with("\x1b["))
      i = std::min(text.find_first_not_of("0123456789;", i + 2), text.size() - 1);
    else if (std::isalnum(text[i] & 0xff) != 0)
      normalized += static_cast<char>(std::tolower(text[i]));
    else if (normalized.back() != ' ')
      normalized += ' ';
  }
  return normalized.back() == ' ' ? normalized : normalized + ' ';
}

class NormalizedText {
 public:
  explicit NormalizedText(std::string_view text) : normalized_(normalize_text(text)) {}

  size_t find_phrase(std::string_view phrase) const { return normalized_.find(normalize_text(phrase)); }
  bool has_phrase(std::string_view phrase) const { return find_phrase(phrase) != std::string::npos; }
  bool is_phrase(std::string_view phrase) const { return normalized_ == normalize_text(phrase); }
  bool is_about_gpus() const {
    return normalized_.contains("cuda") || normalized_.contains("gpu") || has_phrase("cupy");
  }

  std::optional<int> find_number_after(std::string_view keyword) const {
    const std::string prefix = normalize_text(keyword);
    int number = 0;
    const size_t index = normalized_.find(prefix);
    if (index == std::string::npos) return std::nullopt;
    const auto [end, error] =
        std::from_chars(&normalized_[index + prefix.size()], std::to_address(normalized_.end()), number);
    return error == std::errc{} && *end == ' ' ? std::optional(number) : std::nullopt;
  }

 private:
  std::string normalized_;
};

// Returns the index of the first mention of `error`, or npos. A generic message counts only in text about CUDA.
size_t find_first_mention(const NormalizedText& text, const CudaError& error) {
  const std::string code = std::to_string(error.code);
  size_t first_index = text.find_phrase(std::format("cudaError{}", error.runtime_name));
  if (!error.driver_name.empty())
    first_index = std::min(first_index, text.find_phrase(std::format("CUDA_ERROR_{}", error.driver_name)));
  const bool is_generic_message = error.code <= 3 || error.code == 999;
  if (!is_generic_message || text.is_about_gpus() || text.is_phrase(error.message))
    first_index = std::min(first_index, text.find_phrase(error.message));
  for (const std::string_view prefix : {"", "error ", "code ", "error code "}) {
    if (text.is_phrase(std::string(prefix) + code)) return 0;
  }
  for (const std::string_view prefix : {"cuda error", "cudaError", "cudaError_t", "CUresult", "cuda failure",
                                        "cuda runtime error", "cuda error code", "cuda driver error"}) {
    first_index = std::min(first_index, text.find_phrase(std::format("{} {}", prefix, code)));
  }
  constexpr int kMinUnambiguousCode = 700;  // smaller numbers are also exit statuses and HTTP codes
  if (error.code >= kMinUnambiguousCode && text.is_about_gpus()) {
    first_index = std::min({first_index, text.find_phrase("error " + code), text.find_phrase("code " + code)});
  }
  return first_index;
}

Finding create_cuda_error_finding(const CudaError& error) {
  Finding finding{.kind = error.kind, .summary = "CUDA " + format_error_label(error.code), .error = error.code};
  finding.details.emplace_back(error.meaning);
  if (trace::is_sticky_error(error.code)) {
    finding.details.emplace_back(
        "Kernels run asynchronously, so the call that reported it is rarely to blame. Every later CUDA call in that "
        "process fails too.");
  }
  finding.fingerprint = compute_fingerprint(fingerprint_key::format_cuda_error(error), finding);
  return finding;
}

// Libraries report a sticky error with their own status codes.
std::optional<Finding> find_library_error(const NormalizedText& text) {
  for (const std::string_view status :
       {"CUBLAS_STATUS_EXECUTION_FAILED", "CUBLAS_STATUS_INTERNAL_ERROR", "CUBLAS_STATUS_NOT_INITIALIZED",
        "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_EXECUTION_FAILED", "CUDNN_STATUS_INTERNAL_ERROR",
        "CUDNN_STATUS_MAPPING_ERROR", "CUDNN_STATUS_NOT_INITIALIZED", "CUFFT_EXEC_FAILED", "CUFFT_INTERNAL_ERROR",
        "CUSOLVER_STATUS_EXECUTION_FAILED", "CUSPARSE_STATUS_EXECUTION_FAILED", "ncclUnhandledCudaError"}) {
    if (!text.has_phrase(status)) continue;
    Finding finding{.kind = Kind::cuda_error, .summary = std::string(status)};
    finding.details.emplace_back(
        "A CUDA call inside the library failed. Usually an earlier kernel had faulted, or the GPU's memory ran out.");
    finding.fingerprint = compute_fingerprint(status, finding);
    return finding;
  }
  return std::nullopt;
}

}  // namespace

Report diagnose_error_text(std::string_view raw_text) {
  const NormalizedText text(raw_text);
  Report report;
  if (const std::optional<int> code = text.find_number_after("xid")) {
    gpu::KernelLog log{.events = {{.code = code, .meaning = gpu::get_xid_meaning(*code)}}};
    log.action = log.events.front().meaning.action;
    return diagnose_kernel_log(log);
  }
  std::vector<std::pair<size_t, const CudaError*>> mentions;
  for (const CudaError& error : list_cuda_errors()) {
    if (const size_t index = find_first_mention(text, error); index != std::string::npos)
      mentions.emplace_back(index, &error);
  }
  // Sticky errors come first, because they make every later call fail with various errors.
  std::ranges::sort(mentions, {}, [](const auto& mention) {
    return std::pair(!trace::is_sticky_error(mention.second->code), mention.first);
  });
  for (const auto& [index, error] : mentions) report.findings.push_back(create_cuda_error_finding(*error));
  if (!mentions.empty()) {
    report.next_command = mentions.front().second->next_command;
  } else if (std::optional<Finding> finding = find_library_error(text)) {
    report.findings.push_back(std::move(*finding));
    report.next_command = "cuwarden run -- COMMAND";
  }
  return report;
}

}  // namespace cuwarden::diagnose
