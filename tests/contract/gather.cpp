// The rows of gather.hpp.
#include "gridstride/gather.hpp"

#include "contract/table.hpp"
#include "support/exact.hpp"

namespace gridstride::test {
namespace {

template <bool BySlices>
void draw_gather(Draft& draft) {
  Random& random = draft.random;
  const Dims asked = draft.shape(0, max_rank);
  const int axis = draft.axis(with_an_axis(asked).size());
  const DType dtype = random.pick(all_types);
  Dims from = asked;
  Dims slices = random.one_in(2) ? Dims{} : Dims{1};
  if (int own = axis; normalise(own, asked.size())) {
    slices = {asked[own]};
    from[own] = random.integer(1, random.one_in(2) ? 4 : 2 * asked[own] + 1);
    for (int i = 0; !BySlices && i < asked.size(); ++i) from[i] += random.one_in(5) ? 1 : 0;
  }
  Argument& input = draft.input(from, dtype);
  Argument& index =
      draft.input(BySlices ? slices : asked, random.one_in(2) ? DType::int32 : DType::int64);
  Argument& out = draft.output(asked, dtype);

  const Dims source = with_an_axis(input.shape);
  const Dims stored = with_an_axis(index.shape);
  const Dims used = with_an_axis(out.shape);
  int along = axis;
  bool is_sound = normalise(along, source.size()) && out.dtype == input.dtype &&
                  !is_float(index.dtype) && (source[along] > 0 || out.count() == 0) &&
                  (BySlices ? stored.size() == 1 && out.shape.size() == input.shape.size()
                            : out.shape == index.shape);
  // As in PyTorch, gather takes an empty index of any shape.
  if (is_sound && (BySlices || index.count() > 0)) {
    is_sound = used.size() == source.size();
    for (int i = 0; is_sound && i < source.size(); ++i) {
      is_sound = BySlices ? used[i] == (i == along ? stored[0] : source[i])
                          : i == along || used[i] <= source[i];
    }
  }
  const auto call = [=](Views v, Stream stream) {
    (BySlices ? index_select : gather)(v[0], axis, v[1], v[2], stream);
  };
  if (!draft.set_call(is_sound, call)) return;
  draft.fill(input);
  draft.fill_indices(index, source[along]);
  Dims spread = used;
  for (int i = 0; BySlices && i < used.size(); ++i) spread[i] = i == along ? used[i] : 1;
  Values wanted;
  for (const std::int64_t position :
       destinations_of(broadcast(index.values, spread, used), used, along, source)) {
    wanted.push_back(input.values[position]);
  }
  out.accepts = [wanted](const Values& got) {
    return same_values(got, wanted, DType::int64);  // a NaN keeps its payload too
  };
}

}  // namespace

std::vector<Row> gather_rows() {
  return {{"index_select", draw_gather<true>}, {"gather", draw_gather<false>}};
}

}  // namespace gridstride::test
