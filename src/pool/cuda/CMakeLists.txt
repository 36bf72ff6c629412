target_sources(gridstride PRIVATE
  direct_max.cu
  direct_mean.cu
  plan.cpp
  plan_tiles.cpp
  pointwise.cu
  pool.cpp
  team.cu
  tiles.cu)
