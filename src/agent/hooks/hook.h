// Exports a driver function, typed from cuda.h, and routes it to a handler:
//
//   HOOK(cuMemFree, 1, [](Call& call, CUdeviceptr address) { return call.forward_to_driver(); })
//
// The number counts the function's parameters; a wrong one does not compile. HOOK takes the version of the function
// that cuda.h declares. HOOK_AS takes an exact symbol and its type, for the versions that older programs use.
#pragma once

#include <exception>
#include <tuple>

#include "agent/runtime/api_call.h"
#include "agent/runtime/thread_sanitizer.h"

namespace cuwarden::agent {

// For functions of which only the failures matter.
inline constexpr auto forward_call = [](Call& call, auto...) { return call.forward_to_driver(); };

// For a handler that threw: returns the driver's result, unless that would hide a fault.
[[gnu::cold]] CUresult finish_after_exception(Call& call) noexcept;

template <class Signature>
struct HookEntry;

template <class... Args>
struct HookEntry<CUresult(Args...)> {
  template <size_t N>
  using Arg = std::tuple_element_t<N, std::tuple<Args...>>;

  static CUresult dispatch_call(const Hook& hook, const void* frame, const auto& handler, Args... args) {
    if (hook.real == nullptr) return CUDA_ERROR_NOT_SUPPORTED;
    const auto real = reinterpret_cast<CUresult (*)(Args...)>(hook.real);
    Thread* thread = get_current_thread();
    if (thread == nullptr || thread->in_hook) return real(args...);
    const IgnoredByThreadSanitizer ignored;
    const auto call_driver = [real, args...] {
      const CheckedByThreadSanitizer checked;
      return real(args...);
    };
    Call call(hook, *thread, frame, call_driver);
    try {
      return call.finalize_result(handler(call, args...));
    } catch (const std::exception&) {
      return finish_after_exception(call);
    }
  }
};

}  // namespace cuwarden::agent

// NOLINTBEGIN(bugprone-macro-parentheses)
#define HOOK_EACH_0(f, e)
#define HOOK_EACH_1(f, e) f(e, 0)
#define HOOK_EACH_2(f, e) HOOK_EACH_1(f, e), f(e, 1)
#define HOOK_EACH_3(f, e) HOOK_EACH_2(f, e), f(e, 2)
#define HOOK_EACH_4(f, e) HOOK_EACH_3(f, e), f(e, 3)
#define HOOK_EACH_5(f, e) HOOK_EACH_4(f, e), f(e, 4)
#define HOOK_EACH_6(f, e) HOOK_EACH_5(f, e), f(e, 5)
#define HOOK_EACH_7(f, e) HOOK_EACH_6(f, e), f(e, 6)
#define HOOK_EACH_8(f, e) HOOK_EACH_7(f, e), f(e, 7)
#define HOOK_EACH_9(f, e) HOOK_EACH_8(f, e), f(e, 8)
#define HOOK_EACH_10(f, e) HOOK_EACH_9(f, e), f(e, 9)
#define HOOK_EACH_11(f, e) HOOK_EACH_10(f, e), f(e, 10)
#define HOOK_PARAMETER(entry, n) entry::Arg<n> a##n
#define HOOK_ARGUMENT(entry, n) a##n
#define HOOK_AFTER_COMMA(...) __VA_OPT__(, ) __VA_ARGS__

// Defines an exported function, and its Hook as hook_ID. The function's body follows the macro. The driver evicts the
// agent's code from the CPU caches between calls, so contiguous, flattened code is three times as fast.
#define HOOK_EXPORT(id, symbol, parameters)                                                        \
  [[gnu::visibility("default"), gnu::flatten]] CUresult export_##id parameters asm(symbol);        \
  [[gnu::init_priority(101)]] const Hook hook_##id(symbol, reinterpret_cast<void*>(&export_##id)); \
  CUresult export_##id parameters

#define HOOK_NAMED(id, symbol, Signature, count, ...)                                                              \
  HOOK_EXPORT(id, symbol, (HOOK_EACH_##count(HOOK_PARAMETER, HookEntry<Signature>))) {                             \
    return HookEntry<Signature>::dispatch_call(hook_##id, __builtin_frame_address(0),                              \
                                               __VA_ARGS__ HOOK_AFTER_COMMA(HOOK_EACH_##count(HOOK_ARGUMENT, _))); \
  }

#define HOOK_AS(symbol, Signature, count, ...) HOOK_NAMED(of_##symbol, #symbol, Signature, count, __VA_ARGS__)
#define HOOK(function, count, ...) HOOK_AS(function, decltype(::function), count, __VA_ARGS__)

// Hooks a function together with its variant for per-thread default streams, whose suffix is _ptsz or _ptds.
#define HOOK_STREAMED_AS(symbol, suffix, Signature, count, ...) \
  HOOK_AS(symbol, Signature, count, __VA_ARGS__) HOOK_AS(symbol##suffix, Signature, count, __VA_ARGS__)
#define HOOK_ASYNC(function, count, ...) HOOK_STREAMED_AS(function, _ptsz, decltype(::function), count, __VA_ARGS__)
#define HOOK_SYNC(function, count, ...) HOOK_STREAMED_AS(function, _ptds, decltype(::function), count, __VA_ARGS__)

// The first version of a function that cuda.h has renamed to its _v2, where the signature is the same.
#define HOOK_FIRST_ASYNC(function, count, ...)                                      \
  HOOK_NAMED(first_##function, #function, decltype(::function), count, __VA_ARGS__) \
  HOOK_NAMED(first_##function##_ptsz, #function "_ptsz", decltype(::function), count, __VA_ARGS__)
// NOLINTEND(bugprone-macro-parentheses)
