// A warpgroup's finished sums to the output. They lie transposed in the registers.

struct Output {
    static constexpr u32 BYTES = bits_of(OUTPUT) / 8;
    // A chunk is CHUNK_M rows by one band, as boxes of 128-byte lines.
    static constexpr u32 CHUNK_M = gcd(BLOCK_M, 128 / BYTES), BOX_BYTES = CHUNK_M * 128, LINE = 128 / BYTES;
    static constexpr u32 CHUNK_BYTES = 64 / LINE * BOX_BYTES, BUFFERS = greatest(STAGING_BYTES / CHUNK_BYTES, 1u);

    const PersistentParams& params;
    const Run& run;
    u32 consumer;
    Epilogue epilogue{params.matmul, run.matrix};

    DEVICE void store(const Totals& totals) const {
        UNROLL for (u32 band = 0; band < BANDS; band++)
            if constexpr (STORE == Store::Direct) {
                UNROLL for (u32 i = 0; i < LANE_SUMS; i++) epilogue.store(m_of(i), n_of(band, i), totals[band][i]);
            } else {
                UNROLL for (u32 m = 0; m < BLOCK_M; m += CHUNK_M) store_chunk(totals[band], band, m);
            }
    }

  private:
    DEVICE u32 m_of(u32 index) const { return run.first_m + index / 4 * 8 + 2 * quad_lane() + index % 2; }
    DEVICE u32 n_of(u32 band, u32 index) const { return run.first_n + warp_row(consumer, band) + quad() + index / 2 % 2 * 8; }

    static DEVICE u32 offset(u32 m, u32 n) { return n / LINE * BOX_BYTES + m * 128 + (n % LINE * BYTES ^ m % 8 * 16); }

    DEVICE void store_chunk(const Sum (&sums)[LANE_SUMS], u32 band, u32 chunk_m) const {
        const u32 chunk = (band * BLOCK_M + chunk_m) / CHUNK_M, thread = threadIdx.x % GROUP_THREADS;
        u8* const buffer = Shared::get().staging[consumer] + chunk % BUFFERS * CHUNK_BYTES;
        if (chunk == 0 || chunk >= BUFFERS) {
            if (thread == 0) chunk == 0 ? wait_for_stores<0>() : wait_for_stores<BUFFERS - 1>();
            sync_group(consumer);
        }
        stage_chunk(buffer, sums, band, chunk_m);
        publish_to_tma();
        sync_group(consumer);

        const u32 first_m = run.first_m + chunk_m, first_n = run.first_n + (consumer * BANDS + band) * 64;
        // TMA writes whole 16 bytes, even where a row ends within them.
        const bool ends_inside = first_n + 64 > epilogue.cols && epilogue.cols % (16 / BYTES) != 0;
        if (!params.out_has_map || ends_inside) copy_out(buffer, first_m, first_n);
        else if (thread == 0)
            UNROLL for (u32 n = 0; n < 64; n += LINE) params.out.store(buffer + offset(0, n), {first_n + n, first_m, run.matrix});
        // Even an empty group, so that there is one for each chunk to count back by.
        if (thread == 0) commit_stores();
    }

    DEVICE void stage_chunk(u8* buffer, const Sum (&sums)[LANE_SUMS], u32 band, u32 chunk_m) const {
        const u32 warp_n = warp_row(0, 0);
        const auto finished = [&](u32 i) { return epilogue.finish_anywhere(m_of(i), n_of(band, i), sums[i]); };
        UNROLL for (u32 m = 0; m < CHUNK_M; m += 16) {
            const u32 first = (chunk_m + m) / 2;
            if constexpr (BYTES == 2) {
                u32 pairs[4];
                UNROLL for (u32 i = 0; i < 4; i++) pairs[i] = pack_pair<OUTPUT>(finished(first + 2 * i), finished(first + 2 * i + 1));
                store_transposed(buffer + m * 128 + offset(lane_id() / 16 * 8 + lane_id() % 8, warp_n + (lane_id() & 8)), pairs);
            } else {
                UNROLL for (u32 i = 0; i < 8; i++) {
                    u8* place = buffer + (m + i / 4 * 8) * 128 + offset(2 * quad_lane() + i % 2, warp_n + quad() + i / 2 % 2 * 8);
                    *reinterpret_cast<u32*>(place) = Epilogue::encoded(finished(first + i));
                }
            }
        }
    }

    // For rows that don't start or end on 16 bytes.
    DEVICE void copy_out(const u8* buffer, u32 first_m, u32 first_n) const {
        const u32 n = threadIdx.x % 64;
        NO_UNROLL for (u32 m = threadIdx.x % GROUP_THREADS / 64; m < CHUNK_M; m += 2)
            if (first_m + m < epilogue.rows && first_n + n < epilogue.cols)
                store_code<OUTPUT>(epilogue.out.row(first_m + m), first_n + n, load_code<OUTPUT>(buffer + offset(m, n), 0));
    }
};
