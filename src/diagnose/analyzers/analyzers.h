// The analyzers that diagnose_incident() combines.
#pragma once

#include "diagnose/queries/process_context.h"

namespace cuwarden::diagnose {

std::optional<Finding> find_fault(const ProcessContext& process_context);

// Returns one finding for each source location at which --sanitize detected invalid accesses, in any process, the
// earliest first. If one of them caused `fault`, replaces `fault` with it instead.
std::vector<Finding> find_invalid_accesses(const incident::Incident& incident, std::optional<Finding>& fault);

// Moves uninitialized reads before the invalid accesses and faults that they may have caused, and names the first.
void link_uninitialized_reads(std::vector<Finding>& findings);

// These are for a finding with FaultDetails.
std::string format_fault_summary(const Finding& finding);    // "out-of-bounds write in kernel blur"
std::string format_faulting_thread(const Finding& finding);  // "Thread (9,0,0) of block (6,0,0)"
std::string describe_access(const Finding& finding);         // "Thread (9,0,0) of block (6,0,0) wrote 4 bytes"
void explain_termination(Finding& finding, const incident::Process& process);  // if the agent terminated it

// Finds rejected launches and double frees; and, if the program failed, the last failed call.
std::vector<Finding> find_failed_calls(const ProcessContext& process_context);

std::optional<Finding> find_out_of_memory(const ProcessContext& process_context);
std::optional<Finding> find_leak(const ProcessContext& process_context);

std::vector<Finding> find_stale_graphs(const ProcessContext& process_context);

std::vector<Finding> find_nondeterminism(const ProcessContext& process_context);

// Finds launches that exceed the budget of --slice, or approach a watchdog's limit.
std::vector<Finding> find_long_launches(const ProcessContext& process_context);

std::vector<Finding> find_corrupted_canaries(const ProcessContext& process_context);
void add_guard_counts(const incident::Incident& incident, Report& report);

// Describes a job that is stalled or being inspected: the probable root-cause process, with the others as related.
Finding find_hang(const incident::Incident& incident);
Finding find_unfinished_run(const incident::Incident& incident);

// Adds the findings about the GPUs, and notes on whether hardware could have caused the other findings.
void add_hardware_findings(const incident::Incident& incident, Report& report);

// Adds the last operations of the first process that has a finding.
void add_timeline(const incident::Incident& incident, Report& report);

// Sets the shell command that would give the most additional evidence about the first finding.
void add_next_command(const incident::Incident& incident, Report& report);

// Returns a sentence on why `process` has no dump, or "" if the reason is unknown.
std::string explain_missing_dump(const incident::Process& process);

// Returns a sentence with the workarounds for a display watchdog.
std::string format_watchdog_advice(const incident::Machine& machine, const Finding& finding);

}  // namespace cuwarden::diagnose
