#include "incident/store/schema.h"

namespace cuwarden::incident {
namespace {

constexpr Omit kOmit = Omit::if_empty_container;

struct FixedStringCodec {
  template <size_t N>
  static Json encode_value(const trace::FixedString<N>& text) {
    return text.get_view();
  }
  template <size_t N>
  static void decode_value(const Json& json, trace::FixedString<N>& text) {
    text = trace::FixedString<N>(json.get_string());
  }
};
constexpr FixedStringCodec kFixedStringCodec;

// Stores the enumerator's value, which must be explicit in its declaration. Accepts the values of later releases.
struct EnumNumberCodec {
  template <class Enum>
    requires std::is_enum_v<Enum>
  static Json encode_value(Enum value) {
    return std::to_underlying(value);
  }
  template <class Enum>
    requires std::is_enum_v<Enum>
  static void decode_value(const Json& json, Enum& value) {
    value = Enum{from_json<std::underlying_type_t<Enum>>(json)};
  }
};
constexpr EnumNumberCodec kEnumNumberCodec;

// The same, but rejects a value that `kNames` does not list, because the diagnosis uses it as an index.
template <const auto& kNames, class Enum = decltype(kNames[0].value)>
constexpr JsonCodec<Enum> kCheckedEnumCodec{[](const Enum& value) { return EnumNumberCodec::encode_value(value); },
                                            [](const Json& json, Enum& value) {
                                              EnumNumberCodec::decode_value(json, value);
                                              if (get_enum_name(kNames, value).empty())
                                                json.throw_format_error("out of range: expected a known enumerator");
                                            }};

constexpr JsonCodec<std::chrono::nanoseconds> kNanosecondsCodec{
    [](const std::chrono::nanoseconds& duration) { return Json(duration.count()); },
    [](const Json& json, std::chrono::nanoseconds& duration) {
      duration = std::chrono::nanoseconds(from_json<int64_t>(json));
    }};

// Two hexadecimal digits for each byte.
constexpr JsonCodec<std::vector<std::byte>> kBytesCodec{
    [](const std::vector<std::byte>& bytes) {
      constexpr std::string_view kDigits = "0123456789abcdef";
      std::string digits;
      for (const std::byte byte : bytes) {
        digits += kDigits[std::to_integer<size_t>(byte) / 16];
        digits += kDigits[std::to_integer<size_t>(byte) % 16];
      }
      return Json(std::move(digits));
    },
    [](const Json& json, std::vector<std::byte>& bytes) {
      const std::string_view digits = json.get_string();
      for (size_t index = 0; index < digits.size(); index += 2) {
        bytes.push_back(static_cast<std::byte>(parse_unsigned(digits.substr(index, 2), 16, UINT8_MAX)));
      }
    }};

// The trace.

const FieldTable<trace::Context> kDeviceInfoFields{kOmit,
                                                   {{"id", &trace::Context::id},
                                                    {"ordinal", &trace::Context::ordinal},
                                                    {"uuid", &trace::Context::uuid},
                                                    {"pci", &trace::Context::pci, kFixedStringCodec},
                                                    {"name", &trace::Context::name, kFixedStringCodec},
                                                    {"total_memory", &trace::Context::total_memory},
                                                    {"watchdog", &trace::Context::watchdog}}};

const FieldTable<trace::Stream> kStreamFields{kOmit,
                                              {{"id", &trace::Stream::id},
                                               {"context", &trace::Stream::context},
                                               {"handle", &trace::Stream::handle},
                                               {"queued", &trace::Stream::queued},
                                               {"completed", &trace::Stream::completed},
                                               {"progress_time", &trace::Stream::progress_time},
                                               {"running", &trace::Stream::running},
                                               {"next_marker", &trace::Stream::next_marker}}};

const FieldTable<trace::Thread> kThreadFields{kOmit,
                                              {{"tid", &trace::Thread::tid},
                                               {"in_driver", &trace::Thread::in_driver},
                                               {"waiting", &trace::Thread::waiting},
                                               {"call", &trace::Thread::call},
                                               {"since", &trace::Thread::call_start_time},
                                               {"stack", &trace::Thread::stack}}};

const FieldTable<Parameter> kParameterFields{kOmit, {{"offset", &Parameter::offset}, {"size", &Parameter::size}}};

const FieldTable<trace::Operation> kOperationFields{kOmit,
                                                    {{"sequence", &trace::Operation::sequence},
                                                     {"time", &trace::Operation::time},
                                                     {"kind", &trace::Operation::kind, kEnumNumberCodec},
                                                     {"cooperative", &trace::Operation::cooperative},
                                                     {"clustered", &trace::Operation::clustered},
                                                     {"context", &trace::Operation::context},
                                                     {"stream", &trace::Operation::stream},
                                                     {"stack", &trace::Operation::stack},
                                                     {"graph", &trace::Operation::graph},
                                                     {"kernel", &trace::Operation::kernel},
                                                     {"thread", &trace::Operation::thread},
                                                     {"shared_bytes", &trace::Operation::shared_bytes},
                                                     {"grid", &trace::Operation::grid},
                                                     {"block", &trace::Operation::block},
                                                     {"number", &trace::Operation::number},
                                                     {"destination", &trace::Operation::destination},
                                                     {"source", &trace::Operation::source},
                                                     {"bytes", &trace::Operation::bytes}}};

const FieldTable<trace::OperationRecord> kOperationRecordFields{
    kOmit,
    {kOperationFields,
     {"arguments", &trace::OperationRecord::arguments, kBytesCodec},
     {"finished", &trace::OperationRecord::finished},
     {"refused", &trace::OperationRecord::rejected}}};

const FieldTable<trace::RejectedLaunch> kRejectedLaunchFields{
    kOmit,
    {{"error", &trace::RejectedLaunch::error},
     {"call", &trace::RejectedLaunch::call, kFixedStringCodec},
     {"launch", &trace::RejectedLaunch::launch, kOperationFields}}};

const FieldTable<trace::Kernel> kKernelFields{
    kOmit,
    {{"name", &trace::Kernel::name},
     {"parameters", &trace::Kernel::parameters, kParameterFields},
     {"launches", &trace::Kernel::launch_count},
     {"refused", &trace::Kernel::rejected_count},
     {"unretried_launch", &trace::Kernel::unretried_launch, kRejectedLaunchFields}}};

const FieldTable<trace::FailedCall> kFailedCallFields{kOmit,
                                                      {{"time", &trace::FailedCall::time},
                                                       {"bytes", &trace::FailedCall::bytes},
                                                       {"sequence", &trace::FailedCall::sequence},
                                                       {"error", &trace::FailedCall::error},
                                                       {"context", &trace::FailedCall::context},
                                                       {"stack", &trace::FailedCall::stack},
                                                       {"thread", &trace::FailedCall::thread},
                                                       {"call", &trace::FailedCall::call, kFixedStringCodec}}};

const FieldTable<trace::GuardCounts> kGuardCountFields{kOmit,
                                                       {{"guarded", &trace::GuardCounts::guarded},
                                                        {"in_slabs", &trace::GuardCounts::in_slabs},
                                                        {"unguarded", &trace::GuardCounts::unguarded},
                                                        {"unmapped", &trace::GuardCounts::unmapped},
                                                        {"reused", &trace::GuardCounts::reused},
                                                        {"for_transports", &trace::GuardCounts::for_transports},
                                                        {"unsupported_kind", &trace::GuardCounts::unsupported_kind},
                                                        {"in_framework_pool", &trace::GuardCounts::in_framework_pool},
                                                        {"required_budget", &trace::GuardCounts::required_budget},
                                                        {"moved_to_host", &trace::GuardCounts::moved_to_host},
                                                        {"ipc_exported", &trace::GuardCounts::ipc_exported},
                                                        {"ipc_opened", &trace::GuardCounts::ipc_opened}}};

const FieldTable<trace::RewriteCounters> kRewriteCounterFields{
    kOmit,
    {{"exact_kernels", &trace::RewriteCounters::instrumented_kernels},
     {"inexact_kernels", &trace::RewriteCounters::uninstrumented_kernels},
     {"inexact_modules", &trace::RewriteCounters::uninstrumented_modules},
     {"slices", &trace::RewriteCounters::slices},
     {"slice_candidates", &trace::RewriteCounters::slice_candidates},
     {"slice_overruns", &trace::RewriteCounters::slice_overruns}}};

const FieldTable<trace::VerificationCounters> kVerificationCounterFields{
    kOmit,
    {{"checked", &trace::VerificationCounters::checked},
     {"differed", &trace::VerificationCounters::differed},
     {"unexplained", &trace::VerificationCounters::unexplained},
     {"skipped", &trace::VerificationCounters::skipped},
     {"graph_replays", &trace::VerificationCounters::graph_replays}}};

const FieldTable<trace::SanitizerCounters> kSanitizerCounterFields{
    kOmit,
    {{"checked_launches", &trace::SanitizerCounters::checked_launches},
     {"unchecked_launches", &trace::SanitizerCounters::unchecked_launches},
     {"instrumented_kernels", &trace::SanitizerCounters::instrumented_kernels},
     {"instrumentation_time", &trace::SanitizerCounters::instrumentation_time},
     {"bulk_copy_launches", &trace::SanitizerCounters::bulk_copy_launches},
     {"pooled_launches", &trace::SanitizerCounters::pooled_launches},
     {"filled_buffers", &trace::SanitizerCounters::filled_buffers},
     {"unfilled_buffers", &trace::SanitizerCounters::unfilled_buffers},
     {"device_heap_processes", &trace::SanitizerCounters::device_heap_processes}}};

const FieldTable<trace::Allocation> kAllocationFields{kOmit,
                                                      {{"address", &trace::Allocation::address},
                                                       {"size", &trace::Allocation::size},
                                                       {"allocated_time", &trace::Allocation::allocated_time},
                                                       {"freed_time", &trace::Allocation::freed_time},
                                                       {"allocated_stack", &trace::Allocation::allocated_stack},
                                                       {"freed_stack", &trace::Allocation::freed_stack},
                                                       {"context", &trace::Allocation::context},
                                                       {"kind", &trace::Allocation::kind, kEnumNumberCodec}}};

// An incident can have 100,000 allocations of which only the extent is kept. Those are stored as [address, size].
constexpr JsonCodec<trace::Allocation> kAllocationCodec{
    [](const trace::Allocation& allocation) {
      if (allocation.allocated_time != 0 || allocation.context != 0) return kAllocationFields.encode_value(allocation);
      return to_json(std::array{allocation.address, allocation.size});
    },
    [](const Json& json, trace::Allocation& allocation) {
      if (!json.is_array()) return kAllocationFields.decode_value(json, allocation);
      if (json.get_array().size() < 2) json.throw_format_error("expected [address, size]");
      const auto [address, size] = from_json<std::array<uint64_t, 2>>(json);
      allocation = {.address = address, .size = size};
    }};

// The alternatives of trace::Diagnostic.

const FieldTable<trace::StalePointer> kStalePointerFields{kOmit,
                                                          {{"node", &trace::StalePointer::node, kOperationFields},
                                                           {"replay", &trace::StalePointer::replay, kOperationFields},
                                                           {"parameter", &trace::StalePointer::parameter},
                                                           {"pointer", &trace::StalePointer::pointer},
                                                           {"buffer", &trace::StalePointer::buffer, kAllocationCodec}}};

const FieldTable<trace::LongLaunch> kLongLaunchFields{kOmit,
                                                      {{"launch", &trace::LongLaunch::launch, kOperationFields},
                                                       {"duration", &trace::LongLaunch::duration},
                                                       {"budget", &trace::LongLaunch::budget},
                                                       {"reason", &trace::LongLaunch::reason, kEnumNumberCodec}}};

const FieldTable<trace::CorruptedCanary> kCorruptedCanaryFields{
    kOmit,
    {{"buffer", &trace::CorruptedCanary::buffer, kAllocationCodec},
     {"address", &trace::CorruptedCanary::address},
     {"bytes", &trace::CorruptedCanary::bytes},
     {"clean_sequence", &trace::CorruptedCanary::clean_sequence},
     {"found_time", &trace::CorruptedCanary::found_time},
     {"buffer_uncertain", &trace::CorruptedCanary::buffer_uncertain}}};

const FieldTable<trace::NonAtomicUpdate> kNonAtomicUpdateFields{kOmit,
                                                                {{"section", &trace::NonAtomicUpdate::section},
                                                                 {"offset", &trace::NonAtomicUpdate::offset},
                                                                 {"shared", &trace::NonAtomicUpdate::shared}}};

const FieldTable<trace::ResultMismatch> kResultMismatchFields{
    kOmit,
    {{"launch", &trace::ResultMismatch::launch, kOperationFields},
     {"buffer", &trace::ResultMismatch::buffer, kAllocationCodec},
     {"variable", &trace::ResultMismatch::variable, kFixedStringCodec},
     {"argument", &trace::ResultMismatch::argument},
     {"address", &trace::ResultMismatch::address},
     {"values", &trace::ResultMismatch::values},
     {"words", &trace::ResultMismatch::word_count},
     {"all_counted", &trace::ResultMismatch::all_counted},
     {"runs", &trace::ResultMismatch::run_count},
     {"outcomes", &trace::ResultMismatch::distinct_result_count},
     {"agreeing", &trace::ResultMismatch::majority_count},
     {"variation", &trace::ResultMismatch::nondeterminism_source, kEnumNumberCodec},
     {"update", &trace::ResultMismatch::update, kNonAtomicUpdateFields}}};

const FieldTable<trace::DoubleFree> kDoubleFreeFields{kOmit,
                                                      {{"buffer", &trace::DoubleFree::buffer, kAllocationCodec},
                                                       {"time", &trace::DoubleFree::time},
                                                       {"stack", &trace::DoubleFree::stack},
                                                       {"call", &trace::DoubleFree::call, kFixedStringCodec}}};

const FieldTable<trace::InvalidAccess> kInvalidAccessFields{
    kOmit,
    {{"launch", &trace::InvalidAccess::launch, kOperationFields},
     {"section", &trace::InvalidAccess::section},
     {"offset", &trace::InvalidAccess::offset},
     {"access", &trace::InvalidAccess::access, kEnumNumberCodec},
     {"space", &trace::InvalidAccess::space, kEnumNumberCodec},
     {"width", &trace::InvalidAccess::width},
     {"address", &trace::InvalidAccess::address},
     {"thread", &trace::InvalidAccess::thread},
     {"block", &trace::InvalidAccess::block},
     {"buffer", &trace::InvalidAccess::buffer, kAllocationCodec},
     {"variable", &trace::InvalidAccess::variable, kFixedStringCodec},
     {"argument", &trace::InvalidAccess::argument},
     {"origin_known", &trace::InvalidAccess::is_origin_known},
     {"error", &trace::InvalidAccess::error, kEnumNumberCodec},
     {"count", &trace::InvalidAccess::count}}};

const FieldTable<trace::UncheckedKernel> kUncheckedKernelFields{
    kOmit,
    {{"kernel", &trace::UncheckedKernel::kernel}, {"reason", &trace::UncheckedKernel::reason, kEnumNumberCodec}}};

// Calls `visit` with each alternative's table, and the number that is stored for it under the key "note".
template <class Visit>
void for_each_diagnostic_type(Visit visit) {
  static_assert(std::variant_size_v<trace::Diagnostic> == 7, "give the new alternative a number");
  visit(0, kStalePointerFields);
  visit(1, kLongLaunchFields);
  visit(2, kCorruptedCanaryFields);
  visit(3, kResultMismatchFields);
  visit(4, kDoubleFreeFields);
  visit(5, kInvalidAccessFields);
  visit(6, kUncheckedKernelFields);
}

Json write_diagnostic(const trace::Diagnostic& diagnostic) {
  Json json;
  for_each_diagnostic_type([&]<class T>(int number, const FieldTable<T>& table) {
    if (const T* alternative = std::get_if<T>(&diagnostic))
      json.merge_members(table.encode_value(*alternative)).add_member("note", number);
  });
  return json;
}

void read_diagnostic(const Json& json, trace::Diagnostic& diagnostic) {
  const int stored_number = get_member<int>(json, "note");
  bool is_known = false;
  for_each_diagnostic_type([&]<class T>(int number, const FieldTable<T>& table) {
    if (number != stored_number) return;
    table.decode_value(json, diagnostic.emplace<T>());
    is_known = true;
  });
  if (!is_known) throw VersionError("note type " + std::to_string(stored_number));
}

constexpr JsonCodec<trace::Diagnostic> kDiagnosticCodec{write_diagnostic, read_diagnostic};

// The machine. These differ from the gpu module's tables: they have fewer keys, and store enumerators as numbers.

const FieldTable<gpu::GpuProcess> kGpuProcessFields{kOmit,
                                                    {{"pid", &gpu::GpuProcess::pid},
                                                     {"name", &gpu::GpuProcess::name},
                                                     {"user", &gpu::GpuProcess::user},
                                                     {"memory", &gpu::GpuProcess::memory},
                                                     {"stopped", &gpu::GpuProcess::stopped},
                                                     {"orphaned", &gpu::GpuProcess::orphaned},
                                                     {"stuck", &gpu::GpuProcess::uninterruptible}}};

const FieldTable<gpu::Gpu> kGpuFields{
    kOmit,
    {{"index", &gpu::Gpu::index},
     {"uuid", &gpu::Gpu::uuid},
     {"pci", &gpu::Gpu::pci},
     {"name", &gpu::Gpu::name},
     {"lost", &gpu::Gpu::lost},
     {"error", &gpu::Gpu::error},
     {"display", &gpu::Gpu::display},
     {"temperature", &gpu::Gpu::temperature},
     {"slowdown_temperature", &gpu::Gpu::slowdown_temperature},
     {"power", &gpu::Gpu::power},
     {"power_limit", &gpu::Gpu::power_limit},
     {"utilization", &gpu::Gpu::utilization},
     {"throttling", &gpu::Gpu::throttling},
     {"memory_total", &gpu::Gpu::memory_total},
     {"memory_used", &gpu::Gpu::memory_used},
     {"ecc_corrected", &gpu::Gpu::ecc_corrected},
     {"ecc_uncorrected", &gpu::Gpu::ecc_uncorrected},
     {"remap_pending", &gpu::Gpu::remap_pending},
     {"remap_failed", &gpu::Gpu::remap_failed},
     {"recovery_action", &gpu::Gpu::recovery_action, kCheckedEnumCodec<kRecoveryActionNames>},
     {"holders", &gpu::Gpu::processes, kGpuProcessFields}}};

const FieldTable<gpu::TestRecord> kTestRecordFields{
    kOmit,
    {{"level", &gpu::TestRecord::level},
     {"verdict", &gpu::TestRecord::verdict, kCheckedEnumCodec<gpu::kVerdictNames>},
     {"detail", &gpu::TestRecord::detail},
     {"time", &gpu::TestRecord::time}}};

const FieldTable<gpu::FaultRecord> kFaultRecordFields{kOmit,
                                                      {{"program", &gpu::FaultRecord::program},
                                                       {"fingerprint", &gpu::FaultRecord::fingerprint},
                                                       {"kind", &gpu::FaultRecord::kind},
                                                       {"time", &gpu::FaultRecord::time}}};

const FieldTable<gpu::XidMeaning> kXidMeaningFields{
    kOmit,
    {{"known", &gpu::XidMeaning::known},
     {"text", &gpu::XidMeaning::text},
     {"culprit", &gpu::XidMeaning::cause, kCheckedEnumCodec<gpu::kXidCauseNames>},
     {"action", &gpu::XidMeaning::action, kCheckedEnumCodec<kRecoveryActionNames>}}};

const FieldTable<gpu::NamedProcess> kNamedProcessFields{
    kOmit, {{"pid", &gpu::NamedProcess::pid}, {"name", &gpu::NamedProcess::name}}};

const FieldTable<gpu::XidEvent> kXidEventFields{kOmit,
                                                {{"code", &gpu::XidEvent::code},
                                                 {"pci", &gpu::XidEvent::pci},
                                                 {"uuid", &gpu::XidEvent::uuid},
                                                 {"meaning", &gpu::XidEvent::meaning, kXidMeaningFields},
                                                 {"lost", &gpu::XidEvent::lost},
                                                 {"count", &gpu::XidEvent::count},
                                                 {"message", &gpu::XidEvent::message},
                                                 {"when", &gpu::XidEvent::time_text},
                                                 {"processes", &gpu::XidEvent::processes, kNamedProcessFields},
                                                 {"address", &gpu::XidEvent::address},
                                                 {"write", &gpu::XidEvent::write},
                                                 {"units", &gpu::XidEvent::units}}};

const FieldTable<GpuEvidence> kGpuEvidenceFields{
    kOmit,
    {{"gpu", &GpuEvidence::gpu, kGpuFields},
     {"test", &GpuEvidence::test, kTestRecordFields},
     {"earlier_faults", &GpuEvidence::earlier_faults, kFaultRecordFields}}};

const FieldTable<Xid> kXidFields{kOmit,
                                 {{"event", &Xid::event, kXidEventFields}, {"owner", &Xid::owner, kEnumNumberCodec}}};

const FieldTable<Machine> kMachineFields{kOmit,
                                         {{"driver_version", &Machine::driver_version},
                                          {"gpus", &Machine::gpus, kGpuEvidenceFields},
                                          {"xids", &Machine::xids, kXidFields}}};

// The job and its processes.

const FieldTable<ExitStatus> kExitFields{kOmit, {{"code", &ExitStatus::code}, {"signal", &ExitStatus::signal}}};

const FieldTable<JobProcess> kJobProcessFields{kOmit,
                                               {{"pid", &JobProcess::pid},
                                                {"name", &JobProcess::name},
                                                {"rank", &JobProcess::rank},
                                                {"exit", &JobProcess::exit, kExitFields},
                                                {"exit_time", &JobProcess::exit_time},
                                                {"ended_by_us", &JobProcess::terminated_by_supervisor},
                                                {"unseen", &JobProcess::untraced}}};

const FieldTable<trace::SanitizerChecks> kSanitizerCheckFields{
    kOmit, {{"memory", &trace::SanitizerChecks::memory}, {"uninit", &trace::SanitizerChecks::uninit}}};

const FieldTable<SanitizerCoverage> kSanitizerCoverageFields{
    kOmit,
    {{&SanitizerCoverage::counters, kSanitizerCounterFields},
     {"checks", &SanitizerCoverage::checks, kSanitizerCheckFields},
     {"unchecked_kernels", &SanitizerCoverage::unchecked_kernels, kEnumNumberCodec}}};

const FieldTable<Suppression> kSuppressionFields{Omit::if_empty,
                                                 {{"fingerprint", &Suppression::fingerprint},
                                                  {"kind", &Suppression::kind},
                                                  {"kernel_pattern", &Suppression::kernel_pattern}}};

const FieldTable<Job> kJobFields{kOmit,
                                 {{"occasion", &Job::trigger, kEnumNumberCodec},
                                  {"command", &Job::command},
                                  {"started", &Job::start_time},
                                  {"elapsed", &Job::elapsed, kNanosecondsCodec},
                                  {"exit", &Job::exit, kExitFields},
                                  {"interrupted", &Job::interrupted},
                                  {"guarded", &Job::guarded},
                                  {"patience", &Job::stall_timeout, kNanosecondsCodec},
                                  {"members", &Job::processes, kJobProcessFields},
                                  {"last_kernel", &Job::last_kernel},
                                  {"earlier_fingerprints", &Job::earlier_fingerprints},
                                  {"changes", &Job::changes},
                                  {"notes", &Job::notes},
                                  {"working_directory", &Job::working_directory},
                                  {"verified", &Job::verified, kVerificationCounterFields},
                                  {"sanitizer", &Job::sanitizer, kSanitizerCoverageFields},
                                  {"suppressions", &Job::suppressions, kSuppressionFields}}};

const FieldTable<symbols::Frame> kFrameFields{
    kOmit, {{"function", &symbols::Frame::function}, {"file", &symbols::Frame::file}, {"line", &symbols::Frame::line}}};

const FieldTable<HostFrame> kHostFrameFields{
    kOmit, {kFrameFields, {"module", &HostFrame::module}, {"offset", &HostFrame::offset}}};

const FieldTable<HostStack> kHostStackFields{kOmit, {{"native", &HostStack::native}, {"python", &HostStack::python}}};

const FieldTable<CallSite> kCallSiteFields{kOmit,
                                           {{"stack", &CallSite::stack},
                                            {"context", &CallSite::context},
                                            {"bytes", &CallSite::bytes},
                                            {"allocations", &CallSite::allocation_count},
                                            {"first_time", &CallSite::first_time},
                                            {"last_time", &CallSite::last_time},
                                            {"kind", &CallSite::kind, kEnumNumberCodec},
                                            {"ever_freed", &CallSite::ever_freed}}};

const FieldTable<SourceFile> kSourceFields{kOmit, {{"lines", &SourceFile::lines}, {"moved", &SourceFile::moved}}};

const FieldTable<AccessEvidence> kAccessEvidenceFields{Omit::if_zero,
                                                       {{"frames", &AccessEvidence::frames, kFrameFields},
                                                        {"arguments", &AccessEvidence::arguments, kBytesCodec},
                                                        {"capture_time", &AccessEvidence::capture_time},
                                                        {"replay_stack", &AccessEvidence::replay_stack}}};

const FieldTable<Process> kProcessFields{kOmit,
                                         {{"pid", &Process::pid},
                                          {"start_time", &Process::start_time},
                                          {"driver_version", &Process::driver_version},
                                          {"dump", &Process::dump, kEnumNumberCodec},
                                          {"unarmed", &Process::dump_disabled_reason, kEnumNumberCodec},
                                          {"ended", &Process::termination_reason, kEnumNumberCodec},
                                          {"truncated", &Process::truncated},
                                          {"has_internal_error", &Process::has_internal_error},
                                          {"heartbeat", &Process::heartbeat},
                                          {"fault_time", &Process::fault_time},
                                          {"fault_error", &Process::fault_error},
                                          {"fault_context", &Process::fault_context},
                                          {"refused_launches", &Process::rejected_launches},
                                          {"failed_calls", &Process::failed_calls},
                                          {"rewriting", &Process::rewrite_counters, kRewriteCounterFields},
                                          {"guard", &Process::guard, kGuardCountFields},
                                          {"contexts", &Process::contexts, kDeviceInfoFields},
                                          {"streams", &Process::streams, kStreamFields},
                                          {"threads", &Process::threads, kThreadFields},
                                          {"executable", &Process::executable},
                                          {"kernels", &Process::kernels, kKernelFields},
                                          {"operations", &Process::operations, kOperationRecordFields},
                                          {"graph_nodes", &Process::graph_nodes, kOperationRecordFields},
                                          {"live", &Process::live, kAllocationCodec},
                                          {"freed", &Process::freed, kAllocationCodec},
                                          {"failures", &Process::failures, kFailedCallFields},
                                          {"notes", &Process::diagnostics, kDiagnosticCodec},
                                          {"host_stacks", &Process::host_stacks, kHostStackFields},
                                          {"live_stacks", &Process::live_stacks, kHostStackFields},
                                          {"all_live", &Process::has_all_allocations},
                                          {"all_in_flight", &Process::has_all_in_flight},
                                          {"all_writers", &Process::has_all_writers},
                                          {"call_sites", &Process::call_sites, kCallSiteFields},
                                          {"gpu_bytes", &Process::gpu_bytes},
                                          {"host_memory", &Process::host_memory},
                                          {"alive", &Process::is_alive},
                                          {"dump_trouble", &Process::dump_error},
                                          {"update_frames", &Process::race_frames, kFrameFields},
                                          {"access_evidence", &Process::access_evidence, kAccessEvidenceFields},
                                          {"omitted_accesses", &Process::omitted_access_count, Omit::if_zero}}};

}  // namespace

const FieldTable<Incident> kIncidentFields{kOmit,
                                           {{"job", &Incident::job, kJobFields},
                                            {"machine", &Incident::machine, kMachineFields},
                                            {"begin", &Incident::begin},
                                            {"time", &Incident::time},
                                            {"processes", &Incident::processes, kProcessFields},
                                            {"frames", &Incident::frames, kHostFrameFields},
                                            {"sources", &Incident::sources, kSourceFields}}};

}  // namespace cuwarden::incident
