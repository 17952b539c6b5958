#include <ranges>

#include <fusewright/dsl/math.h>
#include <fusewright/dsl/stages/restate.h>

namespace fusewright {
namespace {

constexpr int lanes = 32;

using Tensors = std::vector<Tensor>;

/// Whether neighbours along the axis go to different lanes, so that their loads are dense.
bool uses_lanes(const Associative& form) {
  return form.reducer.law == Reducer::commutative && !form.is_scan &&
         form.axis == form.terms[0].rank() - 1;
}

/// How many terms of a chunk are combined one after another.
int steps_for(const Associative& form, bool for_gpu) {
  return for_gpu ? 32 : uses_lanes(form) ? 512 : 255;
}

std::vector<Associative> associative_stages(size_t first) {
  std::vector<Associative> forms;
  for (const Stage& stage : Trace::current().stages | std::views::drop(first)) {
    if (stage.associative) forms.push_back(*stage.associative);
  }
  return forms;
}

Index inserted(Index index, int axis, const Expr& coordinate) {
  index.insert(index.begin() + axis, coordinate);
  return index;
}

class Chunks {
 public:
  Chunks(const Associative& form, bool for_gpu, Restated& restated)
      : form_(form), axis_(form.axis), steps_(steps_for(form, for_gpu)), restated_(restated) {}

  Tensors reduce_all(const Tensors& terms, int64_t levels) {
    if (levels == 0) return in_order("total", terms, false);
    return reduce_all(uses_lanes(form_) ? by_lanes(terms) : by_runs(terms), levels - 1);
  }

  Tensors scan_all(const Tensors& terms, int64_t levels) {
    if (levels == 0) return in_order("running", terms, true);
    const Tensors before = stored(scan_all(by_runs(terms), levels - 1));
    const auto initial = [&](const Index& i) {
      const Index previous = with(without(i, {axis_}), axis_, Halide::max(i[axis_ + 1] - 1, 0));
      return or_identity(i[axis_ + 1] > 0, fields_of(before, previous));
    };
    const auto step = [&](const Exprs& state, const Index& i) {
      return form_.reducer.combine(state, term_in_run(terms, i));
    };
    const Tensors within = stored(recurrence("in_chunk", runs_of(terms), {axis_, initial, step}));
    Tensors results;
    for (const Tensor& field : within) {
      results.push_back(compute("in_order", terms[0].shape(), [&](const Index& i) {
        return field(inserted(with(i, axis_, i[axis_] / steps_), axis_, i[axis_] % steps_));
      }));
    }
    return results;
  }

 private:
  [[nodiscard]] Reducer serial() const { return {form_.reducer.identity, form_.reducer.combine}; }

  Tensors stored(Tensors fields) {
    for (const Tensor& field : fields) restated_.stored.insert(field.func().name());
    return fields;
  }

  [[nodiscard]] Tensors in_order(const char* name, const Tensors& terms, bool is_scan) const {
    const TupleBody term = [&](const Index& i) { return fields_of(terms, i); };
    return is_scan ? scan(name, serial(), terms[0].shape(), axis_, term)
                   : reduce(name, serial(), terms[0].shape(), axis_, term);
  }

  [[nodiscard]] Exprs or_identity(const Expr& exists, Exprs fields) const {
    for (size_t i = 0; i < fields.size(); ++i)
      fields[i] = Halide::select(exists, fields[i], form_.reducer.identity[i]);
    return fields;
  }

  /// The shape in which the axis is split into the steps of a chunk, and then the chunks.
  [[nodiscard]] Shape runs_of(const Tensors& terms) const {
    const Dim& length = terms[0].extent(axis_);
    Shape shape = with(terms[0].shape(), axis_, ceil_div(length, steps_));
    shape.insert(shape.begin() + axis_, min(length, steps_));
    return shape;
  }

  [[nodiscard]] Exprs term_in_run(const Tensors& terms, const Index& i) const {
    const Dim& length = terms[0].extent(axis_);
    const Expr position = i[axis_ + 1] * steps_ + i[axis_];
    const Index at = with(without(i, {axis_}), axis_, Halide::min(position, length - 1));
    return or_identity(position < length, fields_of(terms, at));
  }

  /// The total of each run of neighbours.
  Tensors by_runs(const Tensors& terms) {
    return stored(reduce("chunk", serial(), runs_of(terms), axis_,
                         [&](const Index& i) { return term_in_run(terms, i); }));
  }

  /// The total of each lane of each chunk.
  Tensors by_lanes(const Tensors& terms) {
    const Dim& length = terms[0].extent(axis_);
    const Dim vectors = ceil_div(length, lanes);
    const Dim chunks = ceil_div(vectors, steps_);
    const Dim steps = ceil_div(vectors, max(chunks, 1));
    const Shape rest = without(terms[0].shape(), {axis_});
    const bool is_long = Trace::current().when(length - lanes);
    const Tensors totals = stored(
        reduce("lanes", serial(), joined(rest, {steps, chunks, lanes}), axis_, [&](const Index& i) {
          // The last vector is moved back to where it is whole, and loses the lanes that repeat.
          const Expr start = (i[axis_ + 1] * steps + i[axis_]) * lanes;
          const Expr position = (is_long ? Halide::min(start, length - lanes) : start) + i.back();
          const Expr inside = is_long ? position : Halide::min(position, length - 1);
          return or_identity(position >= start && position < length,
                             fields_of(terms, joined(only(i, axis_range(0, axis_)), {inside})));
        }));
    Tensors flat;
    for (const Tensor& field : totals) {
      flat.push_back(compute("flat", joined(rest, {chunks * lanes}), [&](const Index& i) {
        return field(joined(with(i, axis_, i[axis_] / lanes), {i[axis_] % lanes}));
      }));
    }
    return flat;
  }

  const Associative& form_;
  int axis_, steps_;
  Restated& restated_;
};

}  // namespace

std::vector<int64_t> choose_chunk_levels(size_t first, bool for_gpu) {
  const double enough_rows = for_gpu ? 8192 : 16;
  std::vector<int64_t> all;
  for (const Associative& form : associative_stages(first)) {
    const Shape& shape = form.terms[0].shape();
    // A symbolic length may well be long, and a symbolic batch may be 1.
    double rows = 1;
    for (const Dim& extent : without(shape, {form.axis}))
      rows *= extent.is_constant() ? typical_value(extent) : 1;
    double length = shape[form.axis].is_constant() ? typical_value(shape[form.axis]) : 1 << 16;
    const int steps = steps_for(form, for_gpu);
    int64_t levels = 0;
    for (; length > 4 * lanes && (uses_lanes(form) ? levels == 0 || length > 8 * steps
                                                   : rows < enough_rows && length > 4 * steps);
         ++levels) {
      length /= steps;
    }
    all.push_back(levels);
  }
  return all;
}

void split_into_chunks(size_t first, const std::vector<int64_t>& levels, bool for_gpu,
                       Restated& restated) {
  for (size_t i = 0; i < levels.size(); ++i) {
    if (levels[i] == 0) continue;
    const Associative form = associative_stages(first).at(i);
    Chunks chunks(form, for_gpu, restated);
    const Tensors fields = form.is_scan ? chunks.scan_all(form.terms, levels[i])
                                        : chunks.reduce_all(form.terms, levels[i]);
    for (size_t field = 0; field < fields.size(); ++field)
      restated.replace(first, form.results[field], fields[field]);
  }
}

void Restated::replace(size_t first, const Tensor& original, const Tensor& replacement) {
  Trace::current().redirect(first, original.func(), replacement);
  for (Tensor& result : results) {
    if (result.func().name() == original.func().name()) result = replacement;
  }
  changed = true;
}

}  // namespace fusewright
