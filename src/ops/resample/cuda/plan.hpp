// How a resampling runs on a GPU. Plans are pure functions, which a machine without one can test.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "core/scoped_switch.hpp"
#include "ops/resample/cuda/slices.hpp"

namespace gridstride::detail {

/// For the kernel of pull.cu.
struct PullPlan {
  Slices slices;
  /// The taps that it unrolls along each axis: 2 or 4.
  int taps = 2;
  /// The axes of a slice that it unrolls: 1 or 2. With 0 it loops over any number of taps.
  int unrolled_axes = 1;
  /// Whether a thread has one pack of channels, rather than `pull_places` results with taps of
  /// their own.
  bool packs_channels = false;
  /// Whether a thread's results are neighbours that it stores at once.
  bool packs_stores = false;
  /// How many slices ahead a thread asks the L2 cache for the source.
  int prefetch_distance = 1;
  std::int64_t segment_rows = 1;
  std::int64_t segments = 1;
  kit::LaunchPlan launch;
};

/// For the kernel of push.cu.
struct PushPlan {
  /// One axis of a tile.
  struct Tiling {
    /// The results in a tile, the tiles along the axis, and a bound on the source that one reads.
    int results = 1;
    int count = 1;
    int span = 1;
    /// A bound on the taps of a result.
    int taps = 0;
  };

  /// Where each array starts in shared memory, in bytes. The source's batch comes first.
  struct Layout {
    int filtered = 0;
    int zeros = 0;
    int sweep_weights = 0;
    int middle_weights = 0;
    int row_weights = 0;
    int sweep_ends = 0;
    int middle_items = 0;
    int row_items = 0;
  };

  Slices slices;
  /// The results that one slice can feed: 1, 2 or 4.
  int accumulators = 2;
  /// The elements of one load.
  int width = 1;
  /// The tiles of `sweep` are its segments. Those of `planes` are of the innermost axis of planes.
  Tiling sweep, planes, middle, row, channels;
  /// The elements of a tile's row, with room to align it to packs.
  int row_pitch = 1;
  Layout layout;
  kit::LaunchPlan launch;
};

/// Each is empty if its kernel cannot run these slices.
std::optional<PullPlan> plan_pull(const Slices& slices, const kit::DeviceLimits& limits);
std::optional<PushPlan> plan_push(const Slices& slices, const kit::DeviceLimits& limits);

/// For the kernels of pick.cu and fold.cu, which see the destination as steps of `count` words
/// each.
struct MovePlan {
  struct Axis {
    AxisMatrix matrix;
    /// In words.
    std::int64_t source_stride = 0;
    std::int64_t destination_stride = 0;
    /// For a fold: its place in the order of additions, or -1 for an identity.
    int level = -1;
  };

  /// In the destination's memory order, innermost first.
  std::vector<Axis> axes;
  /// A word is one element or, if the innermost axis allows it, a pack of them.
  int word_bytes = 0;
  /// Whether the destination is dense and aligned, and 32 bits index a step. If not, a thread moves
  /// one word.
  bool is_packed = false;
  /// For a fold: whether some result has very many terms.
  bool has_deep_corners = false;
  std::int64_t count = 0;
  std::int64_t total = 0;
  /// The words of the source from one step to the next.
  std::int64_t source_step = 0;
  kit::LaunchPlan launch;
};

/// For a resampling that only moves, or folds.
MovePlan plan_moves(const Resampling& problem);

/// For the kernel of direct.cu.
struct DirectResizingPlan {
  /// A filtered axis. The default is an identity of size 1.
  struct Level {
    /// Its number in the problem, or -1.
    int axis = -1;
    AxisMatrix matrix;
    std::int64_t source_stride = 0;
    /// A bound on the taps of a row.
    int taps = 1;
    /// Where its part of each table starts.
    int first_position = 0;
    int first_weight = 0;
  };

  static constexpr int level_count = 3;

  /// In the order in which they are filtered.
  Level levels[level_count];
  kit::LaunchPlan launch;
};

/// For tests: while this is on, small resizings take the kernels of large ones.
using AvoidDirectResizing = ScopedSwitch<struct AvoidDirectResizingTag>;

/// It filters one axis after another, through scratch memory.
struct PassesPlan {};

using ResamplingPlan = std::variant<MovePlan, DirectResizingPlan, std::vector<PullPlan>,
                                    std::vector<PushPlan>, PassesPlan>;

ResamplingPlan plan_resampling(const Resampling& problem, const kit::DeviceLimits& limits);

}  // namespace gridstride::detail
