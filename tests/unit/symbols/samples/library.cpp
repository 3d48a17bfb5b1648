// The tests depend on these line numbers.
namespace sample {

[[gnu::noinline]] static void record_caller(void** return_address) { *return_address = __builtin_return_address(0); }

[[gnu::always_inline]] inline void call_inner(void** return_address, int* count) {
  record_caller(return_address);  // 7
  ++*count;
}

[[gnu::visibility("default")]] void call_outer(void** return_address, int* count) {
  call_inner(return_address, count);  // 12
  *count *= 3;
}

}  // namespace sample
