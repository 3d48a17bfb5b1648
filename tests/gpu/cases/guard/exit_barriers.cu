// A warp's last store faults, and the warp then takes a conditional exit that precedes a block barrier.
// every case: kernel=store_and_exit access=write block=6 thread=9 width=4
#include "exit_kernels.cuh"

// The faulting thread's whole warp exits after that store.
template <int kRoundCount>
static void write_past_end_and_exit() {
  unsigned* out = NEW(unsigned, kCount);  // @allocated
  print_expected_fault_at(out, kCount, kCount);
  store_and_exit<kRoundCount><<<8, 128>>>(out, kCount, 32, 32);  // @launched
  wait_for_device();
}

// expect out-of-bounds
CASE(exit_before_barrier) { write_past_end_and_exit<1>(); }

// expect out-of-bounds
CASE(exit_before_barrier_grown) { write_past_end_and_exit<6>(); }
