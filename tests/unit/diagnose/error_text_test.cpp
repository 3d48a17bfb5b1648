#include "diagnose/queries/cuda_errors.h"
#include "unit/diagnose/incident_builder.h"

namespace cuwarden::diagnose {
namespace {

std::vector<int> find_error_codes(std::string_view text) {
  std::vector<int> codes;
  for (const Finding& finding : diagnose_error_text(text).findings) codes.push_back(finding.error.value_or(0));
  return codes;
}

TEST(ErrorText, FindsEveryErrorByMessageNameAndCode) {
  for (const CudaError& error : list_cuda_errors()) {
    EXPECT_THAT(find_error_codes(error.message), ElementsAre(error.code));
    EXPECT_THAT(find_error_codes("cudaError" + std::string(error.runtime_name)), ElementsAre(error.code));
    EXPECT_THAT(find_error_codes(std::to_string(error.code)), ElementsAre(error.code));
  }
  EXPECT_THAT(find_error_codes("CUDA_ERROR_ILLEGAL_ADDRESS"), ElementsAre(700));
}

TEST(ErrorText, SortsStickyErrorFirst) {
  EXPECT_THAT(find_error_codes(
                  "File \"a.py\", line 719\nCUDA error: invalid argument\n\x1b[31mCUDA error: an illegal memory\r\n"
                  "  access was encountered\x1b[0m"),
              ElementsAre(700, 1));
}

TEST(ErrorText, IgnoresGenericErrorsOutsideCudaText) {
  EXPECT_THAT(find_error_codes("read: Invalid argument; error 2; out of memory"), IsEmpty());
}

TEST(ErrorText, FindsXidByCode) { EXPECT_EQ(diagnose_error_text("Xid 79").action, RecoveryAction::reboot); }

}  // namespace
}  // namespace cuwarden::diagnose
