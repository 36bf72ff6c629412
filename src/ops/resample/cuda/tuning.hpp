// The numbers that decide how fast a resampling runs on a GPU. None of them changes a result.
#pragma once

#include <cstdint>

#include "gridstride/kit/config.hpp"

#ifndef TUNABLE
#define TUNABLE inline constexpr
#endif
#ifndef PULL_ITEMS
#define PULL_ITEMS 4
#endif
#ifndef MOVE_ROUND
#define MOVE_ROUND 4
#endif

namespace gridstride::detail {

inline constexpr int pull_places = 4;
TUNABLE int pull_threads = 128;
inline constexpr int most_pull_threads = 256;
inline constexpr int most_pull_rows = 128;
TUNABLE int pull_setup_rows = 4;
TUNABLE int pull_prefetch = 2;

inline constexpr int push_batch = 4;
TUNABLE int usual_push_threads = 256;
inline constexpr int most_push_threads = 512;
TUNABLE int large_block_cost = 120;
TUNABLE int run_overhead_bytes = 64;
TUNABLE int most_row_table_words = 2048;
inline constexpr int most_push_taps = 500;
inline constexpr int most_push_slices = 512;
TUNABLE int push_setup_slices = 10;
TUNABLE int push_prefetch = 64;

TUNABLE int least_slice_bytes = 64;
TUNABLE int most_swept_planes = 32;

inline constexpr int move_threads = 128;
inline constexpr int move_round = MOVE_ROUND;
TUNABLE int most_move_steps = 4;
TUNABLE int narrow_steps = 8;
TUNABLE int fold_steps = 4;
TUNABLE int least_move_threads = 1536;
TUNABLE int wave_weight = 50;
#ifndef FOLD_BLOCKS
#define FOLD_BLOCKS 6
#endif
inline constexpr std::int64_t most_fold_terms = 4096;

inline constexpr int pass_threads = 256;

}  // namespace gridstride::detail
#ifndef ONLY_TYPES
#define ONLY_TYPES
#endif
#ifndef PUSH_BLOCKS
#define PUSH_BLOCKS 2
#endif
