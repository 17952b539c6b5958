#pragma once

namespace fusewright::runtime {

/// How the rows of a GEMM with packed weights are cut: into chunks of blocks of row tiles.
enum class RowCount : int { block_tiles, chunk_blocks, chunks };  // NOLINT(performance-enum-size)

}  // namespace fusewright::runtime

/// One `RowCount` of so many `rows`, in tiles of `height`, of which `cached_tiles` fit the cache.
/// A block of fewer than `ample_tiles` is slower, and is made only for a thread that would be idle.
/// Each block is `tasks_of_block` tasks. Halide would take long over this arithmetic.
extern "C" int fusewright_count_row_blocks(int which, int rows, int threads, int columns,
                                           int height, int cached_tiles, int ample_tiles,
                                           int tasks_of_block);
