// Moves the tiles of operands from global to shared memory. The compiler generates a `Problem` with
// these functions for operand I, and all tests of bounds are inside them:
//
//   prepare(I, batch, mn)            what does not change along k and comes from memory: `held`
//   element(I, batch, mn, k)         one element, as f32
//
// and, for each way to copy,
//
//   fw_registers  load(I, batch, mn, k, held)    16 bytes, with any prologue applied
//   fw_async      base(I), offset(…), valid(…)   where 16 bytes are, or that they are zero
//   fw_tma        map(I), origin(I, batch)       a tensor map, and a matrix's byte offset in it
//
// An operand that must be decoded, as a quantized one is, is a `load` like any other prologue.

template <i32 Index>
struct FwTag {};

enum FwCopy { fw_registers, fw_async, fw_tma };

template <i32 Index, FwCopy Copy, typename OwnTile, bool AcrossRows = false, bool Split = false>
struct FwOperand {
  using Tag = FwTag<Index>;
  using Tile = OwnTile;
  static constexpr i32 index = Index;
  static constexpr FwCopy copy = Copy;
  /// Neighbouring threads take neighbouring rows of the tile, because those are close in memory.
  static constexpr bool across_rows = AcrossRows;
  /// It is stored as two tiles, of TF32 values and of their remainders.
  static constexpr bool split = Split;
  static constexpr i32 bytes = Tile::bytes * (Split ? 2 : 1);
};

template <typename T>
FW_FUNCTION T& fw_declare();

/// One thread's share of the copies of an operand. `fetch` starts the loads into registers, `copy`
/// starts the asynchronous copies, and `store` writes the registers to shared memory.
template <typename P, typename Operand, i32 Threads>
struct FwLoader {
  using T = FwStored<P::element_type>;
  using Tile = typename Operand::Tile;
  using Tag = typename Operand::Tag;
  static constexpr i32 lanes = 16 / sizeof(T);
  static constexpr i32 chunks_in_row = Tile::columns / lanes;
  static constexpr i32 chunks = Tile::rows * chunks_in_row;
  static constexpr i32 rounds = (chunks + Threads - 1) / Threads;
  static constexpr bool by_tma = Operand::copy == fw_tma;
  static constexpr bool by_cp_async = Operand::copy == fw_async && fw_has_cp_async;
  static constexpr bool by_registers = !by_tma && !by_cp_async;

  /// Calls `visit(round, mn, k)` for the first element of each of this thread's chunks.
  template <typename Visit>
  FW_METHOD void for_chunks(const Visit& visit) const {
    constexpr i32 fastest = Operand::across_rows ? Tile::rows : chunks_in_row;
    FW_UNROLL for (i32 round = 0; round < rounds; ++round) {
      if (chunks % Threads != 0 && round * Threads + thread >= chunks) continue;
      // Written this way, the compiler sees that the rounds differ by constants.
      const u32 minor =
          Threads % fastest == 0 ? thread % fastest : (round * Threads + thread) % fastest;
      const u32 major = Threads % fastest == 0 ? thread / fastest + round * (Threads / fastest)
                                               : (round * Threads + thread) / fastest;
      const i32 row = Operand::across_rows ? minor : major;
      const i32 column = (Operand::across_rows ? major : minor) * lanes;
      visit(round, Tile::k_major ? row : column, Tile::k_major ? column : row);
    }
  }

  FW_METHOD void seek(const P& p, u32 own_thread, i32 own_batch, i32 own_mn) {
    thread = own_thread % Threads;
    batch = own_batch;
    first_mn = own_mn;
    if constexpr (by_tma) {
      origin = p.origin(Tag{}, batch);
    } else {
      for_chunks([&](i32 round, i32 mn, i32 /*k*/)
                     FW_LAMBDA { held[round] = p.prepare(Tag{}, batch, first_mn + mn); });
    }
  }

  FW_METHOD void fetch(const P& p, i32 first_k) {
    if constexpr (by_registers) {
      for_chunks([&](i32 round, i32 mn, i32 k) FW_LAMBDA {
        mn += first_mn;
        k += first_k;
        if constexpr (Operand::copy == fw_registers) {
          staged[round] = p.load(Tag{}, batch, mn, k, held[round]);
        } else if (p.valid(Tag{}, batch, mn, k, held[round])) {
          staged[round] =
              fw_load<lanes, true>(p.base(Tag{}) + p.offset(Tag{}, batch, mn, k, held[round]));
        } else {
          staged[round] = {};
        }
      });
    }
  }

  FW_METHOD void copy(const P& p, u8* tile, i32 first_k, u64* barrier) const {
    if constexpr (by_cp_async) {
      for_chunks([&](i32 round, i32 mn, i32 k) FW_LAMBDA {
        const i64 offset = p.offset(Tag{}, batch, first_mn + mn, first_k + k, held[round]);
        fw_cp_async(tile + Tile::offset(mn, k), p.base(Tag{}) + offset,
                    p.valid(Tag{}, batch, first_mn + mn, first_k + k, held[round]));
      });
    }
#ifdef FW_WGMMA
    if constexpr (by_tma) {
      // The last two axes of every tensor map have strides of 16 bytes and of 2^30. So one map
      // serves all the matrices of a batch, however they lie.
      if (thread != 0) return;
      FW_UNROLL for (i32 panel = 0; panel < Tile::width / Tile::row_bytes; ++panel) {
        const i32 column =
            (Tile::k_major ? first_k : first_mn) + panel * Tile::row_bytes / sizeof(T);
        fw_tma_load(tile + panel * Tile::panel_bytes, p.map(Tag{}), barrier,
                    {{column, Tile::k_major ? first_mn : first_k, i32(origin & 0x3fffffff) / 16,
                      i32(origin >> 30)}});
      }
    }
#endif
  }

  FW_METHOD void store(u8* tile) const {
    if constexpr (by_registers) {
      for_chunks([&](i32 round, i32 mn, i32 k) FW_LAMBDA {
        auto* to = reinterpret_cast<u32*>(tile + Tile::offset(mn, k));
        auto high = fw_bits<FwLanes<u32, 4>>(staged[round]);
        if constexpr (Operand::split) {
          FwLanes<u32, 4> low;
          FW_UNROLL for (i32 i = 0; i < 4; ++i) fw_split_tf32(high.lane[i], low.lane[i]);
          fw_store<4, true>(to + Tile::bytes / 4, low);
        } else if constexpr (P::element_type == fw_tf32) {
          FW_UNROLL for (u32& bits : high.lane) bits = fw_round_tf32(bits);
        }
        fw_store<4, true>(to, high);
      });
    }
  }

  u32 thread;
  i32 batch, first_mn;
  i64 origin;
  decltype(fw_declare<const P>().prepare(Tag{}, 0, 0)) held[rounds];
  FwLanes<T, lanes> staged[rounds];
};

/// Operands whose tiles lie one after another, as one stage of a ring in shared memory.
template <typename... Operands>
struct FwStage {
  static constexpr i32 count = sizeof...(Operands);
  static constexpr i32 bytes = (Operands::bytes + ...);
  template <i32 Index>
  static constexpr i32 offset = ((Operands::index < Index ? Operands::bytes : 0) + ...);

  /// Calls `visit(operand)` with a value of each operand's type.
  template <typename Visit>
  FW_FUNCTION void each(const Visit& visit) {
    (visit(Operands{}), ...);
  }

  template <typename P, i32 Threads>
  struct Loader : FwLoader<P, Operands, Threads>... {
    template <typename Operand>
    using Own = FwLoader<P, Operand, Threads>;
    static constexpr i32 tma_bytes = ((Own<Operands>::by_tma ? Operands::bytes : 0) + ...);
    static constexpr bool by_cp_async = (Own<Operands>::by_cp_async || ...);
    static constexpr bool by_registers = (Own<Operands>::by_registers || ...);

    /// Operand 0 is A, whose tile starts at row `m`. That of any other starts at `n`.
    FW_METHOD void seek(const P& p, u32 thread, i32 batch, i32 m, i32 n) {
      (static_cast<Own<Operands>&>(*this).seek(p, thread, batch, Operands::index == 0 ? m : n),
       ...);
    }
    FW_METHOD void fetch(const P& p, i32 k) {
      (static_cast<Own<Operands>&>(*this).fetch(p, k), ...);
    }
    FW_METHOD void copy(const P& p, u8* stage, i32 k, u64* barrier = nullptr) const {
      (static_cast<const Own<Operands>&>(*this).copy(p, stage + offset<Operands::index>, k,
                                                     barrier),
       ...);
    }
    FW_METHOD void store(u8* stage) const {
      (static_cast<const Own<Operands>&>(*this).store(stage + offset<Operands::index>), ...);
    }
  };
};
