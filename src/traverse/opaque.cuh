// Keeps the compiler from undoing a kernel's address arithmetic.
#pragma once

namespace gridstride::detail {

/// Returns the same value, but hides from the optimiser how it was computed. The compiler then
/// keeps it in a register. Otherwise it might recompute the value inside a loop, or fold its parts
/// into every address that uses it.
__device__ inline int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

template <class T>
__device__ T* opaque(T* pointer) {
  asm("" : "+l"(pointer));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

}  // namespace gridstride::detail
