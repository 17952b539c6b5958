// The loop over segments on a GPU, in the dialect of device source. It is pasted after the
// generated row copies, `gather_rows`. The threads go on from segment to segment in step, so that
// many small tables keep as many busy as one large one.

struct FwSegment {
  const void* table;
  const i64* ids;
  i64 rows;
  i32 width, lookups;
};

FW_FUNCTION i64 fw_columns(const FwSegment& segment) {
  return i64(segment.width) * segment.lookups;
}
FW_FUNCTION bool fw_is_row(i64 id, i64 rows) { return id >= -rows && id < rows; }

template <typename T>
struct FwGather {
  T* out;  ///< Where the next segment starts, in the first row.
  i64 batch;
  i32* bad_id;
  i64 stride;
  FwStride all;
};

template <typename T>
FW_FUNCTION void fw_gather_segment(FwGather<T>& job, FwSegment segment) {
  const auto* table = static_cast<const T*>(segment.table);
  const i64 lookups = job.batch * segment.lookups;
  if (job.bad_id != nullptr) {
    for (i64 i = job.all.first; i < lookups; i += job.all.step) {
      if (!fw_is_row(segment.ids[i], segment.rows)) *job.bad_id = 1;
    }
  }
  if (segment.rows > 0 && (segment.rows | job.stride | lookups) >> 31 == 0) {
    job.all.first = gather_rows(job.all, table, segment.ids, job.out, i32(segment.rows),
                                segment.width, i32(job.batch), segment.lookups, i32(job.stride));
  } else {
    // The generated copy needs a row to exist, and counts in 32 bits.
    for (i64 i = job.all.first; i < lookups; i += job.all.step) {
      const i64 id = segment.ids[i];
      T* to = job.out + i / segment.lookups * job.stride + i % segment.lookups * segment.width;
      for (i32 j = 0; j < segment.width; ++j) {
        to[j] = fw_is_row(id, segment.rows)
                    ? table[(id < 0 ? id + segment.rows : id) * segment.width + j]
                    : T(0);
      }
    }
  }
  job.out += fw_columns(segment);
}

template <typename T, typename... Segments>
FW_FUNCTION void fw_gather_each(T* out, i64 batch, i32* bad_id, Segments... segments) {
  if (batch <= 0) return;
  FwGather<T> job{out, batch, bad_id, (fw_columns(segments) + ...), fw_stride()};
  (fw_gather_segment(job, segments), ...);
}

template <typename T>
FW_FUNCTION void fw_gather_list(T* out, i64 batch, i32* bad_id, const FwSegment* segments,
                                i32 count) {
  if (batch <= 0) return;
  FwGather<T> job{out, batch, bad_id, 0, fw_stride()};
  for (i32 i = 0; i < count; ++i) job.stride += fw_columns(segments[i]);
  for (i32 i = 0; i < count; ++i) fw_gather_segment(job, segments[i]);
}
