// The functions that CUDA and HIP have in common, under both names.

#include <dlfcn.h>

#include "runtime.h"

using namespace emulator;

#define BOTH(CUDA, HIP, ...)                                          \
    extern "C" Status HIP(__VA_ARGS__) __attribute__((alias(#CUDA))); \
    extern "C" Status CUDA(__VA_ARGS__)

BOTH(cuStreamCreate, hipStreamCreateWithFlags, Stream** stream, u32) { return *stream = new Stream, SUCCESS; }
BOTH(cuStreamDestroy_v2, hipStreamDestroy, Stream* stream) { return delete stream, SUCCESS; }
BOTH(cuStreamSynchronize, hipStreamSynchronize, Stream* stream) { return Stream::named(stream).finish(); }

// The device's memory is the host's here, so it serves as pinned memory too.
BOTH(cuMemHostAlloc, hipHostMalloc, u8** memory, u64 bytes, u32) { return status(*memory = allocate(bytes, 256), OUT_OF_MEMORY); }
BOTH(cuMemFreeHost, hipHostFree, void* memory) { return status(release(memory)); }
BOTH(cuMemGetInfo_v2, hipMemGetInfo, u64* free, u64* total) { return *free = free_bytes(), *total = MEMORY_BYTES, SUCCESS; }
BOTH(cuMemFree_v2, hipFree, void* memory) { return status(release(memory)); }
BOTH(cuMemsetD8Async, hipMemsetD8Async, void* memory, u8 byte, u64 bytes, Stream* stream) { return Stream::named(stream).fill(memory, byte, bytes); }

BOTH(cuModuleLoadData, hipModuleLoadData, void** module, const void* image) { return status(*module = load_module(image), INVALID_IMAGE); }
BOTH(cuModuleUnload, hipModuleUnload, void* module) { return status(dlclose(module) == 0); }

BOTH(cuModuleGetFunction, hipModuleGetFunction, Function** function, void* module, const char* name) {
    *function = new Function{find_entry(module, name)};
    return status((*function)->entry, NOT_FOUND);
}

BOTH(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode, u32* mode) {
    static thread_local u32 own;
    return std::swap(own, *mode), SUCCESS;
}

BOTH(cuStreamIsCapturing, hipStreamIsCapturing, Stream* stream, u32* is_active) { return *is_active = bool(Stream::named(stream).capture), SUCCESS; }
BOTH(cuStreamBeginCapture_v2, hipStreamBeginCapture, Stream* stream, u32) { return stream->capture = new Graph, SUCCESS; }
BOTH(cuStreamEndCapture, hipStreamEndCapture, Stream* stream, Graph** graph) { return *graph = std::exchange(stream->capture, nullptr), SUCCESS; }
BOTH(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags, Graph** copy, const Graph* graph, u64) { return *copy = new Graph(*graph), SUCCESS; }
BOTH(cuGraphLaunch, hipGraphLaunch, const Graph* graph, Stream* stream) { return Stream::named(stream).replay(*graph); }
BOTH(cuGraphDestroy, hipGraphDestroy, Graph* graph) { return delete graph, SUCCESS; }
BOTH(cuGraphExecDestroy, hipGraphExecDestroy, Graph* graph) { return delete graph, SUCCESS; }

BOTH(cuEventCreate, hipEventCreateWithFlags, Event** event, u32) { return *event = new Event, SUCCESS; }
BOTH(cuEventDestroy_v2, hipEventDestroy, Event* event) { return delete event, SUCCESS; }
BOTH(cuEventRecord, hipEventRecord, Event* event, Stream* stream) { return Stream::named(stream).record(*event); }
BOTH(cuStreamWaitEvent, hipStreamWaitEvent, Stream* stream, const Event* event, u32) { return Stream::named(stream).wait_for(*event); }
BOTH(cuEventSynchronize, hipEventSynchronize, const Event* event) { return counts[WAITS]++, event->finish(); }
BOTH(cuEventElapsedTime, hipEventElapsedTime, float* millis, const Event* start, const Event* end) {
    return *millis = *end->millis - *start->millis, SUCCESS;
}

BOTH(nvrtcCreateProgram, hiprtcCreateProgram, Program** program, const char* source) { return *program = new Program{source}, SUCCESS; }
BOTH(nvrtcDestroyProgram, hiprtcDestroyProgram, Program** program) { return delete *program, SUCCESS; }
BOTH(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize, const Program* program, u64* bytes) { return *bytes = program->log.size() + 1, SUCCESS; }
BOTH(nvrtcGetProgramLog, hiprtcGetProgramLog, const Program* program, char* log) { return log[program->log.copy(log, -1)] = 0, SUCCESS; }
BOTH(nvrtcGetCUBINSize, hiprtcGetCodeSize, const Program* program, u64* bytes) { return *bytes = program->image.size(), SUCCESS; }
BOTH(nvrtcGetCUBIN, hiprtcGetCode, const Program* program, char* image) { return program->image.copy(image, -1), SUCCESS; }

// No vendor has this one. It gives the count since it was last asked.
extern "C" Status emulator_take_count(u64* count, u64 counter) { return *count = counts[counter].exchange(0), SUCCESS; }
