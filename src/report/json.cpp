// report.json and `explain --json`. docs/reports.md describes the keys. An unknown value is omitted.
#include "base/json.h"

#include "base/secrets.h"
#include "finding/formatting.h"
#include "report/report.h"

namespace cuwarden::report {
namespace {

using namespace finding;  // NOLINT(google-build-using-namespace)

constexpr int kSchemaVersion = 1;
constexpr Omit kOmit = Omit::if_empty;

constexpr JsonCodec<uint64_t> kNonzeroHexCodec{
    [](const uint64_t& value) { return value == 0 ? Json() : kHexCodec.encode_value(value); }};

constexpr JsonCodec<std::chrono::nanoseconds> kSecondsCodec{
    [](const std::chrono::nanoseconds& duration) { return Json(std::chrono::duration<double>(duration).count()); }};

const OutputTable<Frame> kFrameFields{kOmit,
                                      {{"function", &Frame::function},
                                       {"file", &Frame::file},
                                       {"line", &Frame::line, Omit::if_zero},
                                       {"source", &Frame::text},
                                       {"language", &Frame::language, kLanguageNames},
                                       {"module", &Frame::module},
                                       {"offset", &Frame::offset, kNonzeroHexCodec}}};

const OutputTable<Frame> kSourceLineFields{kOmit,
                                           {{"file", &Frame::file}, {"line", &Frame::line}, {"source", &Frame::text}}};

const OutputTable<Buffer> kBufferFields{kOmit,
                                        {{"size", &Buffer::size},
                                         {"offset", &Buffer::offset},
                                         {"address", &Buffer::address, kHexCodec},
                                         {"memory", &Buffer::memory, kMemoryKindNames},
                                         {"slab", &Buffer::slab_owner, kFrameworkNames},
                                         {"argument", &Buffer::argument},
                                         {"variable", &Buffer::variable},
                                         {"other_gpu", &Buffer::other_gpu},
                                         {"freed", &Buffer::freed, Omit::if_zero},
                                         {"allocated_at", &Buffer::allocated_at, kFrameFields},
                                         {"freed_at", &Buffer::freed_at, kFrameFields}}};

const OutputTable<Argument> kArgumentFields{kOmit,
                                            {{"size", &Argument::size},
                                             {"type", &Argument::type},
                                             {"value", &Argument::value},
                                             {"buffers", &Argument::buffers, kBufferFields}}};

// Without the kernel, which a finding has as a key of its own.
const OutputTable<Launch> kLaunchDetailFields{kOmit,
                                              {{"grid_size", &Launch::grid},
                                               {"block_size", &Launch::block},
                                               {"launch", &Launch::number},
                                               {"stream", &Launch::stream},
                                               {"graph", &Launch::graph},
                                               {"replay", &Launch::replay},
                                               {"launched_at", &Launch::launched_at, kFrameFields},
                                               {"captured_at", &Launch::captured_at, kFrameFields},
                                               {"arguments", &Launch::arguments, kArgumentFields}}};

const OutputTable<Launch> kLaunchFields{kOmit, {{"kernel", &Launch::kernel}, kLaunchDetailFields}};

const OutputTable<Gpu> kGpuFields{
    kOmit, {{"index", &Gpu::index}, {"name", &Gpu::name}, {"pci", &Gpu::pci}, {"uuid", &Gpu::uuid}}};

const OutputTable<GpuThreadGroup> kThreadGroupFields{kOmit,
                                                     {{&GpuThreadGroup::location, kFrameFields},
                                                      {"threads", &GpuThreadGroup::thread_count},
                                                      {"activity", &GpuThreadGroup::activity},
                                                      {"block", &GpuThreadGroup::block},
                                                      {"thread", &GpuThreadGroup::thread}}};

const OutputTable<HostThread> kHostThreadFields{
    kOmit, {{"tid", &HostThread::tid}, {"state", &HostThread::state}, {"stack", &HostThread::stack, kFrameFields}}};

const OutputTable<MemoryConsumer> kMemoryConsumerFields{
    kOmit,
    {{"bytes", &MemoryConsumer::bytes},
     {"allocations", &MemoryConsumer::allocation_count, Omit::if_zero},
     {"slab", &MemoryConsumer::slab_owner, kFrameworkNames},
     {"allocated_at", &MemoryConsumer::allocated_at, kFrameFields},
     {"pid", &MemoryConsumer::pid},
     {"command", &MemoryConsumer::command}}};

const OutputTable<RelatedProcess> kRelatedProcessFields{
    kOmit, {{"pid", &RelatedProcess::pid}, {"rank", &RelatedProcess::rank}, {"fate", &RelatedProcess::status_text}}};

const OutputTable<GpuHealth> kHealthFields{kOmit,
                                           {{"gpu", &GpuHealth::gpu, kGpuFields, Omit::if_null},
                                            {"self_test", &GpuHealth::self_test},
                                            {"readings", &GpuHealth::readings}}};

const OutputTable<MemoryAccess> kAccessFields{kOmit,
                                              {{"access", &MemoryAccess::type, kAccessTypeNames},
                                               {"width", &MemoryAccess::width},
                                               {"block", &MemoryAccess::block},
                                               {"thread", &MemoryAccess::thread},
                                               {"address", &MemoryAccess::address, kHexCodec}}};

constexpr JsonCodec<Detector> kIsCanaryCodec{
    [](const Detector& detector) { return Json(detector == Detector::canary); }};

constexpr JsonCodec<Detector> kIsSanitizerCodec{
    [](const Detector& detector) { return Json(detector == Detector::sanitizer); }};

const OutputTable<OverflowedIndex> kOverflowedIndexFields{kOmit,
                                                          {{"exact", &OverflowedIndex::exact_value},
                                                           {"wrapped", &OverflowedIndex::wrapped_value},
                                                           {"element_size", &OverflowedIndex::element_size}}};

const OutputTable<FaultDetails> kFaultFields{kOmit,
                                             {{&FaultDetails::access, kAccessFields},
                                              {"buffer", &FaultDetails::buffer, kBufferFields},
                                              {"assertion", &FaultDetails::assertion},
                                              {"canary", &FaultDetails::detector, kIsCanaryCodec, Omit::if_zero},
                                              {"sanitizer", &FaultDetails::detector, kIsSanitizerCodec, Omit::if_zero},
                                              {"space", &FaultDetails::space, kCheckedSpaceNames},
                                              {"count", &FaultDetails::count, Omit::if_zero},
                                              {"index", &FaultDetails::overflowed_index, kOverflowedIndexFields},
                                              {"fault_fingerprint", &FaultDetails::fault_fingerprint}}};

const OutputTable<FreedBufferDetails> kFreedBufferFields{kOmit,
                                                         {{"buffer", &FreedBufferDetails::buffer, kBufferFields}}};

constexpr JsonCodec<uint32_t> kWordCodec{[](const uint32_t& value) { return Json(format_word(value)); }};

const OutputTable<NondeterminismDetails> kNondeterminismFields{
    kOmit,
    {{"address", &NondeterminismDetails::address, kHexCodec},
     {"buffer", &NondeterminismDetails::buffer, kBufferFields},
     {"values", &NondeterminismDetails::values, kWordCodec},
     {"cause", &NondeterminismDetails::cause, kMismatchCauseNames}}};

// These keys have the same position in a finding as those of a fault, so they are not part of kHangFields.
const OutputTable<HangDetails> kDivergentThreadFields{
    kOmit, {{"block", &HangDetails::divergent_block}, {"thread", &HangDetails::divergent_thread}}};

const OutputTable<HangDetails> kHangFields{kOmit,
                                           {{"thread_groups", &HangDetails::thread_groups, kThreadGroupFields},
                                            {"host_threads", &HangDetails::host_threads, kHostThreadFields}}};

const OutputTable<MemoryUsageDetails> kMemoryUsageFields{
    kOmit, {{"holders", &MemoryUsageDetails::consumers, kMemoryConsumerFields}}};

const OutputTable<HardwareDetails> kHardwareFields{kOmit,
                                                   {{"xid", &HardwareDetails::xid},
                                                    {"pci", &HardwareDetails::pci},
                                                    {"action", &HardwareDetails::action, kRecoveryActionNames},
                                                    {"count", &HardwareDetails::log_line_count, Omit::if_zero}}};

template <class Details>
Json write_details(const KindDetails& kind_details, const OutputTable<Details>& table) {
  const auto* details = std::get_if<Details>(&kind_details);
  return details != nullptr ? to_json(*details, table) : Json();
}

// Writes the keys of `kTable` if the details have its type. With the key "", they become keys of the finding.
template <const auto& kTable>
constexpr JsonCodec<KindDetails> kDetailsCodec{
    [](const KindDetails& details) { return write_details(details, kTable); }};

const OutputTable<Finding> kFindingFields{kOmit,
                                          {{"kind", &Finding::kind, kKindNames},
                                           {"severity", &Finding::severity, kSeverityNames},
                                           {"summary", &Finding::summary},
                                           {"fingerprint", &Finding::fingerprint},
                                           {"kernel", &Finding::kernel},
                                           {"signature", &Finding::signature},
                                           {&Finding::location, kSourceLineFields},
                                           {"code_offset", &Finding::code_offset, kHexCodec},
                                           {"library", &Finding::library},
                                           {"", &Finding::kind_details, kDetailsCodec<kFaultFields>},
                                           {"", &Finding::kind_details, kDetailsCodec<kFreedBufferFields>},
                                           {"", &Finding::kind_details, kDetailsCodec<kNondeterminismFields>},
                                           {"", &Finding::kind_details, kDetailsCodec<kDivergentThreadFields>},
                                           {"device_stack", &Finding::device_stack, kFrameFields},
                                           {&Finding::launch, kLaunchDetailFields},
                                           {"called_at", &Finding::called_at, kFrameFields},
                                           {"in_flight", &Finding::in_flight, kLaunchFields},
                                           {"", &Finding::kind_details, kDetailsCodec<kHangFields>},
                                           {"", &Finding::kind_details, kDetailsCodec<kMemoryUsageFields>},
                                           {"followers", &Finding::related_processes, kRelatedProcessFields},
                                           {"", &Finding::kind_details, kDetailsCodec<kHardwareFields>},
                                           {"error", &Finding::error},
                                           {"pid", &Finding::pid},
                                           {"rank", &Finding::rank},
                                           {"gpu", &Finding::gpu, kGpuFields, Omit::if_null},
                                           {"seconds", &Finding::elapsed_time, kSecondsCodec},
                                           {"details", &Finding::details},
                                           {"advice", &Finding::advice},
                                           {"inferred", &Finding::inferred, kInferredFieldNames, Omit::never}}};

const OutputTable<trace::GuardCounts> kGuardCountFields{kOmit,
                                                        {{"guarded", &trace::GuardCounts::guarded},
                                                         {"in_slabs", &trace::GuardCounts::in_slabs},
                                                         {"unguarded", &trace::GuardCounts::unguarded},
                                                         {"frees_unmapped", &trace::GuardCounts::unmapped},
                                                         {"frees_reused", &trace::GuardCounts::reused},
                                                         {"moved_to_host", &trace::GuardCounts::moved_to_host}}};

const OutputTable<VerificationSummary> kVerificationFields{
    kOmit,
    {{"checked", &VerificationSummary::checked_count},
     {"differed", &VerificationSummary::mismatch_count},
     {"skipped", &VerificationSummary::skipped_counts, Omit::never}}};

const OutputTable<UncheckedKernel> kUncheckedKernelFields{kOmit,
                                                          {{"kernel", &UncheckedKernel::kernel},
                                                           {"signature", &UncheckedKernel::signature},
                                                           {"reason", &UncheckedKernel::reason}}};

const OutputTable<SanitizerSummary> kSanitizerFields{
    Omit::never,
    {{"checks", &SanitizerSummary::checks},
     {"checked_launches", &SanitizerSummary::checked_launches},
     {"unchecked_launches", &SanitizerSummary::unchecked_launches},
     {"bulk_copy_launches", &SanitizerSummary::bulk_copy_launches},
     {"pooled_launches", &SanitizerSummary::pooled_launches},
     {"filled_buffers", &SanitizerSummary::filled_buffers},
     {"unfilled_buffers", &SanitizerSummary::unfilled_buffers},
     {"device_heap_processes", &SanitizerSummary::device_heap_processes},
     {"instrumented_kernels", &SanitizerSummary::instrumented_kernels},
     {"instrumentation_seconds", &SanitizerSummary::instrumentation_time, kSecondsCodec},
     {"unchecked_kernels", &SanitizerSummary::unchecked_kernels, kUncheckedKernelFields}}};

const OutputTable<Report> kConclusionFields{
    kOmit,
    {{"action", &Report::action, kRecoveryActionNames}, {"notes", &Report::notes}, {"next", &Report::next_command}}};

const OutputTable<Report> kExitFields{kOmit, {{"code", &Report::exit_code}, {"signal", &Report::signal}}};

const OutputTable<Report> kEvidenceFields{kOmit,
                                          {{"guard", &Report::guard, kGuardCountFields},
                                           {"verified", &Report::verification, kVerificationFields},
                                           {"sanitize", &Report::sanitizer, kSanitizerFields},
                                           {"suppressed", &Report::suppressed_fingerprints},
                                           {"incident", &Report::incident_directory},
                                           {"health", &Report::health, kHealthFields}}};

// Returns the top-level keys other than "schema" and "findings".
Json build_context_json(const Report& report) {
  Json json = to_json(report, kConclusionFields);
  json.add_member("command", to_json(mask_secrets(report.command)), kOmit)
      .add_member("exit", to_json(report, kExitFields), kOmit);
  json.merge_members(to_json(report, kEvidenceFields));
  return json;
}

std::string format_report_json(Json findings, Json context) {
  return Json()
             .add_member("schema", kSchemaVersion)
             .add_member("findings", std::move(findings))
             .merge_members(std::move(context))
             .to_string(2) +
         "\n";
}

}  // namespace

bool is_clean_report(std::string_view json) {
  const Json report = Json::try_parse_text(json);
  const Json* schema = report.find_member("schema");
  const Json* findings = report.find_member("findings");
  return schema != nullptr && schema->to_string() == Json(kSchemaVersion).to_string() && findings != nullptr &&
         findings->is_array() && findings->get_array().empty();
}

std::string render_json(const Report& report) {
  return format_report_json(to_json(report.findings, kFindingFields), build_context_json(report));
}

std::string render_combined_json(const std::vector<InputReport>& reports) {
  Json findings = Json::make_array();
  Json inputs;
  for (const auto& [input, report] : reports) {
    for (const Finding& finding : report.findings) {
      findings.append_element(std::move(to_json(finding, kFindingFields).add_member("input", input)));
    }
    inputs.append_element(std::move(build_context_json(report).add_member("input", input)));
  }
  Json context = build_context_json(
      {.action = reports.front().report.action, .next_command = reports.front().report.next_command});
  context.add_member("inputs", std::move(inputs));
  return format_report_json(std::move(findings), std::move(context));
}

}  // namespace cuwarden::report
