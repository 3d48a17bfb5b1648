#include "selftest/compute.h"

#include <algorithm>
#include <format>

#include "selftest/validation.h"

namespace cuwarden::selftest {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr int kMaxCoverageAttempts = 16;
constexpr uint32_t kBurnPasses = 32;
constexpr Seconds kBurnLaunchDuration{0.05};  // hides CPU work, and is far below a watchdog limit

}  // namespace

ComputeTests::ComputeTests(TestContext& context)
    : context_(context),
      reports_(allocate_pinned_memory<BlockReport>(context.device.sm_count)),
      input_(allocate_device_memory(kMaxInputBytes)),
      scratch_(allocate_device_memory(sizeof(AtomicCell) * kThreads * context.device.sm_count)) {
  const Device& device = context.device;
  for (const Unit& unit : list_units()) {
    if (device.capability < unit.first_capability || device.capability > unit.last_capability) continue;
    if (CUfunction kernel = device.find_kernel(unit.name)) {
      CU_CALL(cuFuncSetAttribute, kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, device.shared_bytes);
      kernels_[&unit] = kernel;
    } else {
      context.result.notes.push_back(std::format("{} was not tested: it needs a newer driver", unit.name));
    }
  }
  if (kernels_.empty()) throw std::runtime_error("the driver finds none of the test kernels");
  if (device.capability >= 100) {
    context.result.notes.emplace_back("FP4, FP6 and the tcgen05 tensor instructions have no test");
  }
}

ComputeTests::TestCase ComputeTests::generate_test_case(const Unit& unit, uint32_t passes) {
  TestCase test_case{&unit,
                     {.seed = context_.generate_seed(),
                      .shared_bytes = context_.device.shared_bytes,
                      .passes = passes,
                      .repeats = unit.repeats}};
  if (unit.generate_input != nullptr) test_case.input = unit.generate_input(test_case.parameters.seed, passes);
  test_case.parameters.input = test_case.input.data();
  test_case.expected_digests = unit.compute_expected(test_case.parameters);
  test_case.parameters.input = reinterpret_cast<const void*>(input_);
  test_case.parameters.scratch = reinterpret_cast<void*>(scratch_);
  test_case.parameters.reports = reports_.data();
  return test_case;
}

void ComputeTests::launch_test_case(const TestCase& test_case) {
  std::ranges::fill(reports_, BlockReport{kNoSm, kNoSm});
  if (!test_case.input.empty()) CU_CALL(cuMemcpyHtoD, input_, test_case.input.data(), test_case.input.size());
  launch_kernel(kernels_.at(test_case.unit), context_.device.sm_count, test_case.parameters.shared_bytes,
                test_case.parameters);
}

std::set<uint32_t> ComputeTests::validate_test_case(const TestCase& test_case) {
  Device::wait_for_stream(reports_);
  ThreadDigests expected = test_case.expected_digests;
  for (uint64_t& digest : expected) digest *= test_case.parameters.repeats;
  const UnitValidation validation = validate_unit(*test_case.unit, expected, reports_);
  context_.add_failures(validation.failures);
  return validation.sms;
}

void ComputeTests::test_each_unit() {
  Coverage& coverage = context_.result.coverage;
  std::map<uint32_t, size_t> unit_counts;  // by SM
  for (const auto& [unit, kernel] : kernels_) {
    context_.report_progress(unit->name);
    const TestCase test_case = generate_test_case(*unit);
    const size_t failure_count = context_.result.failures.size();
    std::set<uint32_t> sms;
    // On a shared GPU, blocks can share an SM or migrate.
    for (int i = 0;
         i < kMaxCoverageAttempts && sms.size() < coverage.sm_count && context_.result.failures.size() == failure_count;
         ++i) {
      launch_test_case(test_case);
      sms.merge(validate_test_case(test_case));
    }
    for (const uint32_t sm : sms) ++unit_counts[sm];
    coverage.units.emplace_back(unit->name);
  }
  coverage.tested_sm_count = std::ranges::count_if(unit_counts, [&](auto& sm) { return sm.second == kernels_.size(); });
}

const Unit& ComputeTests::get_fastest_unit() const {
  for (const std::string_view name : {"warpgroup-bf16", "tensor-bf16", "tensor-fp16"}) {
    const auto found = std::ranges::find(kernels_, name, [](auto& entry) { return entry.first->name; });
    if (found != kernels_.end()) return *found->first;
  }
  throw std::runtime_error("the driver finds none of the tensor test kernels");
}

void ComputeTests::run_burn_in() {
  const Unit& tensor = get_fastest_unit();
  TestCase load_case = generate_test_case(tensor, kBurnPasses);
  load_case.parameters.repeats = 8;
  auto other_unit = kernels_.begin();
  double flops = 0;
  const auto start_time = Clock::now();
  Seconds elapsed{};
  while (elapsed < context_.options.burn_duration && context_.result.failures.empty()) {
    context_.report_progress("burn", elapsed / context_.options.burn_duration);
    const auto launch_time = Clock::now();
    launch_test_case(load_case);
    TestCase next_load_case = generate_test_case(tensor, kBurnPasses);  // while the GPU is busy
    const TestCase unit_case = generate_test_case(*other_unit->first);
    validate_test_case(load_case);
    const double scale = std::min(kBurnLaunchDuration / (Clock::now() - launch_time), 16.0);
    next_load_case.parameters.repeats =
        static_cast<uint32_t>(std::clamp(scale * load_case.parameters.repeats, 1.0, 1e6));
    flops += static_cast<double>(tensor.flops) * kBurnPasses * load_case.parameters.repeats * context_.device.sm_count;
    load_case = std::move(next_load_case);

    launch_test_case(unit_case);
    validate_test_case(unit_case);
    if (++other_unit == kernels_.end()) other_unit = kernels_.begin();
    elapsed = Clock::now() - start_time;
  }
  context_.result.measured.burn_seconds = elapsed.count();
  context_.result.measured.tensor_flops = flops / elapsed.count();
}

}  // namespace cuwarden::selftest
