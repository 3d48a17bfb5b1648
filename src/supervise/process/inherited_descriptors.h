// Keeps cuwarden's descriptors from changing what the program and its caller observe.
#pragma once

namespace cuwarden::supervise {

// Keeps cuwarden's files off descriptors 0 to 2 if the caller closed any of them. The program still finds them closed.
void reserve_standard_streams();

// Closes this process's copies of the descriptors that the program inherited, except standard error, so that a reader
// gets EOF when the program closes them.
void release_inherited_descriptors();

}  // namespace cuwarden::supervise
