#include "selftest/json.h"

namespace cuwarden::selftest {
namespace {

constexpr Omit kOmit = Omit::if_empty_string;

const FieldTable<Failure> kFailureFields{kOmit,
                                         {{"unit", &Failure::unit},
                                          {"summary", &Failure::summary},
                                          {"sm", &Failure::sm},
                                          {"address", &Failure::address, kHexCodec},
                                          {"aliases", &Failure::aliased_address, kHexCodec},
                                          {"expected", &Failure::expected, kHexCodec},
                                          {"found", &Failure::found, kHexCodec},
                                          {"count", &Failure::count}}};

const FieldTable<Coverage> kCoverageFields{kOmit,
                                           {{"sms", &Coverage::sm_count},
                                            {"sms_tested", &Coverage::tested_sm_count},
                                            {"units", &Coverage::units},
                                            {"memory_bytes", &Coverage::memory_bytes},
                                            {"memory_patterns", &Coverage::memory_patterns},
                                            {"peers", &Coverage::peer_count}}};

const FieldTable<Measurements> kMeasurementFields{kOmit,
                                                  {{"memory_seconds", &Measurements::memory_seconds},
                                                   {"memory_bytes_per_second", &Measurements::memory_bytes_per_second},
                                                   {"burn_seconds", &Measurements::burn_seconds},
                                                   {"tensor_flops", &Measurements::tensor_flops},
                                                   {"peak_celsius", &Measurements::peak_celsius},
                                                   {"peak_watts", &Measurements::peak_watts},
                                                   {"corrected_ecc_errors", &Measurements::corrected_ecc_errors},
                                                   {"throttling", &Measurements::throttling}}};

}  // namespace

const FieldTable<Result> kResultFields{kOmit,
                                       {{"uuid", &Result::uuid},
                                        {"level", &Result::level, kLevelNames},
                                        {"verdict", &Result::verdict, gpu::kVerdictNames},
                                        {"reason", &Result::reason},
                                        {"seconds", &Result::seconds},
                                        {"coverage", &Result::coverage, kCoverageFields, Omit::never},
                                        {"measured", &Result::measured, kMeasurementFields, Omit::never},
                                        {"failures", &Result::failures, kFailureFields, Omit::never},
                                        {"notes", &Result::notes}}};

}  // namespace cuwarden::selftest
