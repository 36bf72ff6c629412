target_sources(gridstride PRIVATE
  direct_max.cu
  direct_mean.cu
  pointwise.cu
  pool.cpp
  strips.cu
  team.cu
  tiles.cu)
