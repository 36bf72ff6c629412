// Address arithmetic for loops whose speed is set by their instructions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "traverse/opaque.cuh"

namespace gridstride::detail {

/// Like `opaque`, for a kernel's parameter, which the assembler would otherwise load again at each
/// use. Blocks have one axis, so this adds 0.
__device__ inline int pinned(int value) { return opaque(value + static_cast<int>(threadIdx.y)); }

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// `opaque` for shared memory: the address stays in one register.
template <class T>
__device__ T* opaque_shared(T* pointer) {
  const int address = opaque(static_cast<int>(shared_address(pointer)));
  return static_cast<T*>(__cvta_shared_to_generic(static_cast<unsigned>(address)));
}

template <class T, class Int>
__device__ T* add_bytes(T* pointer, Int bytes) {
  static_assert(std::is_signed_v<Int>);
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(pointer) + bytes);
}

}  // namespace gridstride::detail
