target_sources(gridstride PRIVATE pool.cu)
