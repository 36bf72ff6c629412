target_sources(gridstride PRIVATE
  kernels.cpp
  large_windows.cpp
  pointwise.cpp
  pool.cpp
  scatter.cpp
  small_planes.cpp
  sweep.cpp
  sweep_plan.cpp)
