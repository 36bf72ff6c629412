target_sources(gridstride PRIVATE pool.cpp)
