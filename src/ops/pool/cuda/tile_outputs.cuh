// Where a warp's tile of a max's gradient lies, and the outputs that reach it. The top of tiles.cu
// describes the algorithm.
#pragma once

#include "ops/pool/cuda/check_winner.cuh"
#include "ops/pool/cuda/tile_winners.cuh"

namespace gridstride::detail {

/// One end of a position's reach. It is not inlined, since a fractional rule's search is long.
static __device__ __noinline__ int search_reach(const AxisRule& rule, int position,
                                                bool wants_end) {
  const Run<int> run = rule.reach(position);
  return run.first + (wants_end ? run.count : 0);
}

/// The outputs that reach the positions from `first` up to `end`. If none does, it names one that
/// adds nothing, so that the sweep needs no special case.
/// Every lane must call it.
__device__ inline Run<int> outputs_reaching(const AxisRule& rule, int first, int end) {
  const int found = search_reach(rule, lane_of_warp() == 0 ? first : end - 1, lane_of_warp() != 0);
  const int begin = kit::min(__shfl_sync(all_lanes, found, 0), static_cast<int>(rule.output) - 1);
  return {begin, kit::max(__shfl_sync(all_lanes, found, 1) - begin, 1)};
}

struct Segment {
  /// Its first layer, and the next segment's, among the layers of all sets.
  int start;
  int next;
  /// The first of its planes.
  int batch;
  int channel;
  /// Its layers in those planes, and the layers of outputs that reach them.
  int first;
  int end;
  int first_output;
  int end_output;
};

/// A warp's tile, and its piece of the layers of all sets.
class TilePlace {
 public:
  Extents origins;
  int first_layer;
  int end_layer;
  Run<int> rows;
  Run<int> columns;

  __device__ TilePlace(const Pooling& pooling, const TilePlan& plan, unsigned warp)
      : pooling_(pooling), plan_(plan) {
    Extents tiles;
    plan.warps.decompose(warp, [&](int at, int index) { tiles[channel_axis - at] = index; });
    first_layer = tiles[0] * plan.piece_layers;
    end_layer = kit::min(first_layer + plan.piece_layers, plan.all_layers);
    origins[channel_axis] = tiles[channel_axis] * plan.extents[channel_axis];
    const auto place = [&](int axis) {
      const AxisRule& rule = pooling.geometry.axes[axis];
      const int extent = plan.extents[axis];
      origins[axis] = kit::min(tiles[axis] * extent, static_cast<int>(rule.input) - extent);
      return outputs_reaching(rule, origins[axis], origins[axis] + extent);
    };
    rows = place(1);
    columns = place(2);
  }

  /// The planes and the first layer of the segment that begins at `start`.
  __device__ Segment planes_at(int start) const {
    const auto [set, layer] = plan_.set_layers.divmod_small(start);
    const auto [batch, tile] = plan_.batch_sets.divmod_small(set);
    const int channels = plan_.extents[channel_axis];
    return {.start = start,
            .batch = static_cast<int>(batch),
            .channel = kit::min<int>(origins[channel_axis] + tile * channels,
                                     pooling_.channels - channels),
            .first = static_cast<int>(layer)};
  }

  /// Every lane must call it.
  __device__ Segment segment_at(int start) const {
    const AxisRule& rule = pooling_.geometry.axes[0];
    const auto depth = static_cast<int>(rule.input);
    Segment segment = planes_at(start);
    const int layers =
        kit::min(kit::min(end_layer - start, plan_.longest_segment), depth - segment.first);
    segment.next = start + layers;
    segment.end = segment.first + layers;
    const Run<int> outputs = layers == depth ? Run<int>{0, static_cast<int>(rule.output)}
                                             : outputs_reaching(rule, segment.first, segment.end);
    segment.first_output = outputs.first;
    segment.end_output = outputs.first + outputs.count;
    return segment;
  }

  /// The segment's first element in the destination.
  template <class T>
  __device__ T* corner(const Segment& segment) const {
    const PoolDestination& tensor = pooling_.destination;
    return static_cast<T*>(tensor.data) + (tensor.plane_offset(segment.batch, segment.channel) +
                                           tensor.offset(segment.first, origins[1], origins[2]));
  }

  /// The first layer that this layer of outputs or a later one can reach.
  __device__ int first_reached(int layer, TileHull hull) const {
    const AxisRule& rule = pooling_.geometry.axes[0];
    // With dilation, a later window can have a tap before this one's first.
    if (rule.dilation == 1) return hull.start;
    return layer * static_cast<int>(rule.stride) - static_cast<int>(rule.padding);
  }

 private:
  const Pooling& pooling_;
  const TilePlan& plan_;
};

/// Loads and decodes a lane's outputs, one step after another.
template <class T, class Decoder>
class TileOutputs {
  using Code = typename Decoder::Code;
  using Entry = typename Decoder::Entry;
  static constexpr int cell_bytes = sizeof(SumOf<T>);
  /// Places in the tables are kept in bytes.
  static constexpr int entry_bytes = sizeof(Entry);
  static_assert(entry_bytes == sizeof(TileHull));
  /// Items are skipped in groups of this many. Larger groups overlap more latencies; smaller ones
  /// waste less on a step that is not full.
  static constexpr int group = 2;

 public:
  /// Every lane must call it, and `__syncwarp` must come before the first `decode`.
  __device__ TileOutputs(const Pooling& pooling, const TilePlan& plan, const TilePlace& place,
                         void* tables)
      : pooling_(pooling),
        plan_(plan),
        place_(place),
        rows_(static_cast<Entry*>(tables)),
        columns_(rows_ + plan.table_rows),
        decoder_(pooling, plan, held(0, 0), columns_ + plan.table_columns) {
    const auto fill = [&](int axis, Run<int> outputs, Entry* table) {
#pragma unroll 1
      for (int i = lane_of_warp(); i < outputs.count; i += kit::warp_size) {
        const TileHull hull =
            hull_of(pooling.geometry.axes[axis], outputs.first + i, place.origins[axis]);
        table[i] = decoder_.describe(axis, hull, held(0, 0));
      }
    };
    fill(1, place.rows, rows_);
    fill(2, place.columns, columns_);
#pragma unroll
    for (int item = 0; item < tile_items; ++item) describe(item);
    used_items_ = pinned(used_items_);
  }

  /// The items that hold an output of the loaded step in any lane.
  __device__ int items() const { return step_items_; }

  /// Moves to the next step of the layer. If there is none it returns false, and `start_layer` must
  /// follow.
  __device__ bool advance() {
    column_ += plan_.step_columns;
    if (column_ < place_.columns.count) return true;
    column_ = 0;
    row_ += plan_.step_rows;
    return row_ < place_.rows.count;
  }

  __device__ void start_layer(const Segment& segment, int layer) {
    const auto start = [&](const PoolStrides& tensor) {
      return tensor.plane_offset(segment.batch, segment.channel) +
             tensor.offset(layer, place_.rows.first, place_.columns.first);
    };
    layer_gradients_ = start(pooling_.source);
    layer_winners_ = start(pooling_.winners);
    row_ = column_ = 0;
  }

  /// Starts the loads of the current step.
  __device__ void load() {
    const int rows = kit::min(plan_.step_rows, place_.rows.count - row_);
    const int columns = kit::min(plan_.step_columns, place_.columns.count - column_);
    // A short step lacks its last rows or, if it has one row, that row's last columns.
    const unsigned end = (rows - 1) * plan_.row_lanes.value() + columns * plan_.neighbour_lanes +
                         plan_.other_lanes + kit::warp_size - 1;
    step_items_ = static_cast<int>(end / kit::warp_size);
    active_items_ = used_items_ & ~(~0U << (end - lane_of_warp()) / kit::warp_size);
    const auto start = [&]<class Value>(Value, const PoolSource& tensor, int layer) {
      return opaque(static_cast<const Value*>(tensor.data) +
                    (layer + tensor.offset(0, row_, column_)));
    };
    const Code* const codes = start(Code{}, pooling_.winners, layer_winners_);
    const T* const gradients = start(T{}, pooling_.source, layer_gradients_);
    for_each_item([&](int item, bool is_active) {
      if constexpr (Decoder::marks_idle_lanes) codes_[item] = Decoder::idle;
      if (!is_active) return;
      codes_[item] = *add_elements(codes, items_[item].winner_offset);
      gradients_[item] = kit::Pack<T, 1>::load(gradients + opaque(items_[item].gradient_offset));
    });
  }

  /// The entry for a layer of outputs, given its hull in the plane.
  __device__ Entry describe_layer(TileHull hull, const TileRing<T>& ring) const {
    hull.start -= ring.first_layer();
    return decoder_.describe(0, hull, held(ring.first_layer(), ring.layers()));
  }

  /// Finds the cell of each loaded gradient. Returns false if a winner is not a tap of its output.
  __device__ bool decode(Entry layer, const TileRing<T>& ring,
                         Addend<SumOf<T>> (&addends)[tile_items]) const {
    const HeldBox box = held(ring.first_layer(), ring.layers());
    const Entry* const rows = opaque_shared(rows_ + row_);
    const Entry* const columns = opaque_shared(columns_ + column_);
    unsigned faults = 0;
    const auto decode_all = [&](bool is_dilated) {
      for_each_item([&](int item, bool is_active) {
        const Entry entries[] = {layer, *add_bytes(rows, items_[item].row),
                                 *add_bytes(columns, items_[item].column)};
        const DecodedWinner winner =
            decoder_.decode(codes_[item], entries, box, is_active, is_dilated);
        faults |= winner.fault;
        addends[item] = {winner.is_inside ? ring.cell_at(winner.cell + items_[item].cell) : -1,
                         static_cast<SumOf<T>>(gradients_[item].wide(0))};
      });
    };
    if (!Decoder::marks_idle_lanes && plan_.dilated) {
      decode_all(true);
    } else {
      decode_all(false);
    }
    return !Decoder::is_fault(faults);
  }

  /// Reads the winners of one layer again, until it can say which one is invalid.
  __device__ void report(int start, int layer, const FaultReporter& fault) const {
    const Segment segment = place_.planes_at(start);
    const int plane = place_.rows.count * place_.columns.count;
    for (int number = 0; number < plane * plan_.extents[channel_axis]; ++number) {
      const Point output{segment.batch,
                         segment.channel + number / plane,
                         {layer, place_.rows.first + number % plane / place_.columns.count,
                          place_.columns.first + number % place_.columns.count}};
      if (!check_winner(pooling_, output, fault)) return;
    }
  }

 private:
  /// What stays the same about one of a lane's outputs in every step.
  struct Item {
    /// Its place in the step, as offsets in the tables.
    int row;
    int column;
    int gradient_offset;
    int winner_offset;
    /// The first cell of its channel in a layer, in bytes.
    int cell;
  };

  __device__ HeldBox held(int first_layer, unsigned layers) const {
    return {
        {first_layer, place_.origins[1], place_.origins[2]},
        {layers, static_cast<unsigned>(plan_.extents[1]), static_cast<unsigned>(plan_.extents[2])},
        {plan_.layer_step * cell_bytes, plan_.layer.steps[1] * cell_bytes,
         plan_.layer.steps[2] * cell_bytes}};
  }

  __device__ void describe(int item) {
    const auto [row, in_row] = plan_.row_lanes.divmod_small(item * kit::warp_size + lane_of_warp());
    const auto [slow, fast] = plan_.fastest.divmod_small(in_row);
    const auto channel = static_cast<int>(pooling_.channels_last ? fast : slow);
    const auto column = static_cast<int>(pooling_.channels_last ? slow : fast);
    const bool is_used = row < plan_.step_rows && channel < plan_.extents[channel_axis] &&
                         column < kit::min(plan_.step_columns, place_.columns.count);
    if (is_used) used_items_ |= 1U << item;
    const auto offset = [&, row = row](const PoolStrides& tensor) {
      return opaque(tensor.plane_offset(0, channel) + tensor.offset<int>(0, row, column));
    };
    items_[item] = {opaque(is_used ? row * entry_bytes : 0),
                    opaque(is_used ? column * entry_bytes : 0), offset(pooling_.source),
                    offset(pooling_.winners),
                    pinned(channel * plan_.layer.steps[channel_axis] * cell_bytes)};
  }

  /// `start + offset` in one instruction. For bytes, a known factor of 1 would make it two.
  __device__ const Code* add_elements(const Code* start, int offset) const {
    if constexpr (sizeof(Code) > 1) return start + opaque(offset);
    return opaque(start + std::int64_t{opaque(offset)} * opaque(one_));
  }

  /// Calls `visit(item, is_active)` for at least the items that the loaded step uses.
  template <class Visit>
  __device__ __forceinline__ void for_each_item(Visit visit) const {
#pragma unroll
    for (int item = 0; item < tile_items; ++item) {
      if (item % group == 0 && item > 0 && item >= step_items_) break;
      visit(item, (active_items_ >> item & 1) != 0);
    }
  }

  const Pooling& pooling_;
  const TilePlan& plan_;
  const TilePlace& place_;
  Entry* rows_;
  Entry* columns_;
  Decoder decoder_;
  Item items_[tile_items];
  /// A bit for each item that has an output in a full step.
  unsigned used_items_ = 0;
  int one_ = pinned(1);

  /// The current layer's first output in each tensor, and the step's first among those that reach
  /// the tile.
  int layer_gradients_ = 0;
  int layer_winners_ = 0;
  int row_ = 0;
  int column_ = 0;
  /// The loaded step: its items in any lane, a bit for each in this lane, and their values.
  int step_items_ = 0;
  unsigned active_items_ = 0;
  kit::Pack<T, 1> gradients_[tile_items] = {};
  typename Decoder::Loaded codes_[tile_items] = {};
};

}  // namespace gridstride::detail
