// With packed weights a smaller block costs next to nothing, so blocks are cut into parts until
// each thread has several. If the parts are chunks, each thread starts on its own rows, which it
// has probably written, and reads all the weights. If they share a chunk, it starts on its own
// columns.
#include <fusewright/runtime/cpu/row_blocks.h>

#include <algorithm>
#include <cstdint>

int fusewright_count_row_blocks(int which, int rows, int threads, int columns, int height,
                                int cached_tiles, int ample_tiles, int tasks_of_block) {
  const auto parts_of = [](int64_t count, int64_t size) {
    return (count + size - 1) / std::max<int64_t>(size, 1);
  };
  const int64_t tiles = std::max<int64_t>(parts_of(rows, height), 1);
  const int64_t cached = parts_of(tiles, cached_tiles);
  const int64_t wanted = 11 * threads - 10;
  const int64_t needed = parts_of(threads, cached * tasks_of_block);
  const int64_t cheap =
      std::min(parts_of(wanted, cached * tasks_of_block), tiles / (cached * ample_tiles));
  const int64_t parts =
      std::clamp<int64_t>(std::max(needed, cheap), 1, std::max<int64_t>(tiles / 2, 1));
  const int64_t block_tiles = parts_of(tiles, cached * parts);
  const int64_t chunk_blocks = columns / 2 > rows ? parts : 1;
  switch (static_cast<fusewright::runtime::RowCount>(which)) {
    case fusewright::runtime::RowCount::block_tiles: return static_cast<int>(block_tiles);
    case fusewright::runtime::RowCount::chunk_blocks: return static_cast<int>(chunk_blocks);
    default: return static_cast<int>(parts_of(rows, height * block_tiles * chunk_blocks));
  }
}
