// Runs a grid, a block at a time, with a fiber for each thread.
//
// The order is the least kind one. A lane runs until it has to wait for its wave, and a wave until it has to wait at a
// barrier, so a kernel that lacks a barrier reads stale data. Every other block runs its threads in reverse.

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>

#include "runtime.h"

namespace emulator {

Index thread_index, block_index, block_size, grid_size;
u8* shared_memory;

namespace {

constexpr u32 STACK_BYTES = 256 << 10, MOST_SHARED_BYTES = 256 << 10, BARRIERS = 16;
// A NaN in every float type.
constexpr u8 GARBAGE = 0xFF;

enum class State : u8 { Ready, AtWave, AtBarrier, Done };

struct Copy {
    u8* target;
    const u8* source;
    u32 bytes, valid, group;
};

struct Thread {
    jmp_buf resume;
    u32 barrier, copy_groups;
    std::deque<Copy> copies;
};

struct Wave {
    u32 live, arrived;
    WaveOperation operation;
    void* operands[MOST_LANES];
};

struct Barrier {
    u32 expected, arrived;
};

const Launch* launch;
Thread threads[MOST_THREADS];
State states[MOST_THREADS];
Wave waves[MOST_THREADS / 32];
Barrier barriers[BARRIERS];
u32 live_threads, fibers;
bool is_reversed;
jmp_buf host;
const char* failure;

[[noreturn]] void resume(u32 thread) {
    thread_index.x = thread;
    _longjmp(threads[thread].resume, 1);
}

// The next lane of this wave that can run, or else the first such thread of the block.
[[noreturn]] void resume_another() {
    const u32 mask = launch->lanes - 1, self = thread_index.x;
    for (u32 step = 1; step <= mask; step++) {
        const u32 thread = (self & ~mask) | ((is_reversed ? self - step : self + step) & mask);
        if (states[thread] == State::Ready) resume(thread);
    }
    for (u32 step = 0; step < launch->threads; step++) {
        const u32 thread = is_reversed ? launch->threads - 1 - step : step;
        if (states[thread] == State::Ready) resume(thread);
    }
    if (live_threads > 0) fault("every thread is waiting for another");
    _longjmp(host, 1);
}

void suspend(State state) {
    states[thread_index.x] = state;
    if (_setjmp(threads[thread_index.x].resume) == 0) resume_another();
}

void release_wave_if_full() {
    Wave& wave = waves[thread_index.x / launch->lanes];
    if (wave.arrived == 0 || wave.arrived < wave.live) return;
    wave.operation(wave.operands, launch->lanes);
    wave.arrived = 0;
    State* const lanes = states + thread_index.x / launch->lanes * launch->lanes;
    std::replace(lanes, lanes + launch->lanes, State::AtWave, State::Ready);
}

void release_barrier_if_full(u32 id) {
    Barrier& barrier = barriers[id];
    if (barrier.arrived == 0 || barrier.arrived < (barrier.expected ? barrier.expected : live_threads)) return;
    for (u32 thread = 0; thread < launch->threads; thread++)
        if (states[thread] == State::AtBarrier && threads[thread].barrier == id) states[thread] = State::Ready;
    barrier = {};
}

// A fiber lasts for the whole launch, and runs the kernel once for each block.
void fiber_main() {
    if (_setjmp(threads[fibers].resume) == 0) _longjmp(host, 1);
    for (;;) {
        launch->entry->run(launch->params.data());
        Wave& wave = waves[thread_index.x / launch->lanes];
        wave.operands[thread_index.x % launch->lanes] = nullptr;
        wave.live--, live_threads--;
        release_wave_if_full(), release_barrier_if_full(0);
        suspend(State::Done);
    }
}

u8* map(u64 bytes) { return static_cast<u8*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)); }

void start_fiber() {
    static u8* const stacks = map(u64(MOST_THREADS) * STACK_BYTES);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stacks + u64(fibers) * STACK_BYTES;
    // The stacks' tops are staggered, or they would all share a few sets of the cache.
    context.uc_stack.ss_size = STACK_BYTES - fibers % 64 * 832;
    makecontext(&context, fiber_main, 0);
    if (_setjmp(host) == 0) setcontext(&context);
}

// Shared memory ends where an unmapped range begins.
u8* shared_memory_end() {
    u8* const end = map(2 * MOST_SHARED_BYTES) + MOST_SHARED_BYTES;
    mprotect(end, MOST_SHARED_BYTES, PROT_NONE);
    return end;
}

void run_block() {
    std::memset(shared_memory, GARBAGE, launch->shared_bytes);
    std::fill_n(barriers, BARRIERS, Barrier{});
    for (u32 first = 0; first < launch->threads; first += launch->lanes)
        waves[first / launch->lanes] = {std::min(launch->lanes, launch->threads - first)};
    std::fill_n(states, MOST_THREADS, State::Done);
    std::fill_n(states, launch->threads, State::Ready);
    for (u32 thread = 0; thread < launch->threads; thread++) threads[thread].copies.clear();
    live_threads = launch->threads;
    is_reversed = !is_reversed;
    if (_setjmp(host) == 0) resume(is_reversed ? launch->threads - 1 : 0);
}

// Turns a signal into a fault, for as long as it lives.
class Trap {
    int number;
    struct sigaction previous;

  public:
    Trap(int number, void (*handler)(int)) : number(number) {
        struct sigaction action = {};
        action.sa_handler = handler, action.sa_flags = SA_NODEFER;
        sigaction(number, &action, &previous);
    }
    ~Trap() { sigaction(number, &previous, nullptr); }
};

}  // namespace

void fault(const char* what) {
    failure = what;
    _longjmp(host, 1);
}

bool run(const Launch& next) {
    static u8* const shared_end = shared_memory_end();
    const Trap outside(SIGSEGV, [](int) { fault("an access outside any allocation"); });
    const Trap misaligned(SIGILL, [](int) { fault("a misaligned access"); });

    launch = &next, failure = nullptr;
    block_size.x = next.threads, grid_size.x = next.blocks;
    shared_memory = shared_end - (next.shared_bytes + 127) / 128 * 128;
    for (fibers = 0; fibers < next.threads; fibers++) start_fiber();
    // Blocks may run in any order.
    for (u32 left = next.blocks; left > 0 && !failure; left--) block_index.x = left - 1, run_block();
    if (failure) std::fprintf(stderr, "emulator: %s, in thread %u of block %u\n", failure, thread_index.x, block_index.x);
    return !failure;
}

void together(WaveOperation operation, void* operands) {
    Wave& wave = waves[thread_index.x / launch->lanes];
    if (wave.arrived > 0 && wave.operation != operation) fault("a wave's lanes are at different instructions");
    wave.operation = operation, wave.operands[thread_index.x % launch->lanes] = operands;
    if (++wave.arrived < wave.live) suspend(State::AtWave);
    else release_wave_if_full();
}

void barrier(u32 id, u32 expected) {
    if (id >= BARRIERS) fault("there is no such barrier");
    Thread& self = threads[thread_index.x];
    barriers[id].expected = expected, barriers[id].arrived++;
    self.barrier = id, states[thread_index.x] = State::AtBarrier;
    release_barrier_if_full(id);
    suspend(states[thread_index.x]);
}

u8* shared_at(u32 address, u32 bytes) {
    if (address % bytes != 0 || u64(address) + bytes > launch->shared_bytes) fault("a bad address in shared memory");
    return shared_memory + address;
}

void start_copy(u32 address, u64 source, u32 bytes, u32 valid) {
    if (valid > bytes || (valid > 0 && source % bytes != 0)) fault("a bad source for an asynchronous copy");
    Thread& self = threads[thread_index.x];
    self.copies.push_back({shared_at(address, bytes), reinterpret_cast<const u8*>(source), bytes, valid, self.copy_groups});
    std::memset(self.copies.back().target, GARBAGE, bytes);
}

void commit_copies() { threads[thread_index.x].copy_groups++; }

void wait_for_copies(u32 pending) {
    Thread& self = threads[thread_index.x];
    for (; !self.copies.empty() && self.copy_groups - self.copies.front().group > pending; self.copies.pop_front()) {
        const Copy& copy = self.copies.front();
        std::memset(copy.target, 0, copy.bytes);
        std::memcpy(copy.target, copy.source, copy.valid);
    }
}

}  // namespace emulator
