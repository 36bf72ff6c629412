// Keeps the compiler from undoing a kernel's address arithmetic.
#pragma once

namespace gridstride::detail {

/// The same value, with its origin hidden. The compiler then keeps it in a register, where it would
/// otherwise compute it again in a loop, or spread its terms over every address that it is part of.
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
