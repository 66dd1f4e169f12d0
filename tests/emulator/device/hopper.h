// The PTX instructions that came with sm_90.

namespace ptx {

// Kernels of a stream run one after another here.
inline void griddepcontrol_wait() {}
inline void griddepcontrol_launch_dependents() {}
inline void ld_acquire_gpu_global_u32(u32& word, u64 address) { word = *reinterpret_cast<const u32*>(address); }

// Any lane may be the one.
inline void elect_sync(u32& is_elected, u32) { is_elected = threadIdx.x % 32 == 5; }

// There is one view of shared memory, and no cache.
inline void fence_proxy_async_shared__cta() {}
inline void prefetch_tensormap(u64) {}
inline void createpolicy_fractional_L2__evict_first_b64(u32& policy) { policy = 0; }

inline void barrier_cluster_arrive() { arrive_in_cluster(); }
inline void barrier_cluster_wait() { wait_for_cluster(); }
inline void mapa_shared__cluster_u32(u32& result, u32 address, u32 rank) { result = address_in_block(address, rank); }

inline void mbarrier_init_shared__cta_b64(u32 address, u32 arrivals) { init_mbarrier(address, arrivals); }
inline void mbarrier_arrive_shared__cta_b64(u32 address) { arrive_at_mbarrier(address, 0); }
inline void mbarrier_arrive_shared__cluster_b64(u32 address) { arrive_at_mbarrier(address, 0); }
inline void mbarrier_arrive_expect_tx_shared__cta_b64(u32 address, u32 bytes) { arrive_at_mbarrier(address, bytes); }
inline void mbarrier_try_wait_parity_shared__cta_b64(u32& done, u32 address, u32 parity) { done = try_wait_for_mbarrier(address, parity); }

inline BoxPlace box_at(u64 map, const Registers& corner) {
    BoxPlace place = {map, corner.count};
    corner.read(place.corner);
    return place;
}

inline void cp_async_bulk_tensor_3d_shared__cluster_global_mbarrier__complete_tx__bytes(u32 to, u64 map, Registers corner, u32 mbarrier) {
    load_box(to, box_at(map, corner), mbarrier);
}

inline void cp_async_bulk_tensor_3d_shared__cluster_global_mbarrier__complete_tx__bytes_multicast__cluster(u32 to, u64 map, Registers corner,
                                                                                                           u32 mbarrier, u16 blocks) {
    multicast_box(to, box_at(map, corner), mbarrier, blocks);
}

inline void cp_async_bulk_tensor_3d_shared__cluster_global_mbarrier__complete_tx__bytes_L2__cache_hint(u32 to, u64 map, Registers corner,
                                                                                                       u32 mbarrier, u32) {
    load_box(to, box_at(map, corner), mbarrier);
}

inline void cp_async_bulk_tensor_3d_shared__cluster_global_mbarrier__complete_tx__bytes_multicast__cluster_L2__cache_hint(
    u32 to, u64 map, Registers corner, u32 mbarrier, u16 blocks, u32) {
    multicast_box(to, box_at(map, corner), mbarrier, blocks);
}

inline void cp_async_bulk_tensor_3d_global_shared__cta_bulk_group(u64 map, Registers corner, u32 from) { store_box(box_at(map, corner), from); }
inline void cp_async_bulk_commit_group() { commit_stores(); }
inline void cp_async_bulk_wait_group_read(u32 pending) { wait_for_stores(pending); }

inline void stmatrix(u32 address, const Registers& source, bool transposed) {
    u32 words[4];
    source.read(words);
    store_matrices(words, address, transposed);
}

inline void stmatrix_sync_aligned_m8n8_x4_shared_b16(u32 address, Registers source) { stmatrix(address, source, false); }
inline void stmatrix_sync_aligned_m8n8_x4_trans_shared_b16(u32 address, Registers source) { stmatrix(address, source, true); }

// sm_90a alone has the rest.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL

inline void setmaxnreg_dec_sync_aligned_u32(u32 count) { set_registers(count, false); }
inline void setmaxnreg_inc_sync_aligned_u32(u32 count) { set_registers(count, true); }

inline void wgmma_fence_sync_aligned() { fence_multiplies(); }
inline void wgmma_commit_group_sync_aligned() { commit_multiplies(); }
inline void wgmma_wait_group_sync_aligned(u32 pending) { wait_for_multiplies(pending); }

inline void wgmma(Type a_type, Type b_type, Registers sums, Registers a, u64 b, bool keeps, int a_sign = 1, int b_sign = 1, bool transposes_b = false) {
    u32 words[4];
    a.read(words);
    start_multiply({{a_type, b_type, 0, b, false, transposes_b, keeps, a_sign * b_sign}, words, sums.at, sums.count});
}

inline void wgmma(Type a_type, Type b_type, Registers sums, u64 a, u64 b, bool keeps, int a_sign = 1, int b_sign = 1, bool transposes_a = false,
                  bool transposes_b = false) {
    start_multiply({{a_type, b_type, a, b, transposes_a, transposes_b, keeps, a_sign * b_sign}, nullptr, sums.at, sums.count});
}

// The name lacks the M and N of the shape, which follow from the list of sums.
#define EMULATED_WGMMA(TYPES, A, B) \
    template <class... Operands> void wgmma_mma_async_sync_aligned_##TYPES(Operands... operands) { wgmma(Type::A, Type::B, operands...); }

EMULATED_WGMMA(k16_f32_f16_f16, F16, F16)
EMULATED_WGMMA(k16_f32_bf16_bf16, Bf16, Bf16)
EMULATED_WGMMA(k32_s32_s8_s8, Int8, Int8)
EMULATED_WGMMA(k32_f32_e4m3_e4m3, E4M3, E4M3)
EMULATED_WGMMA(k32_f32_e4m3_e5m2, E4M3, E5M2)
EMULATED_WGMMA(k32_f32_e5m2_e4m3, E5M2, E4M3)
EMULATED_WGMMA(k32_f32_e5m2_e5m2, E5M2, E5M2)

#endif

}  // namespace ptx
