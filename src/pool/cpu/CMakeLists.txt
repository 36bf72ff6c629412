target_sources(gridstride PRIVATE
  kernels.cpp
  large_windows.cpp
  pointwise.cpp
  pool.cpp
  scatter.cpp
  sweep.cpp
  sweep_plan.cpp)
