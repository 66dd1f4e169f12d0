#pragma once

#include "runtime.h"

namespace emulator {

u32 bytes_of(Type type);
double least_normal(Type type);
// The value of each code of an 8-bit or 16-bit type.
const float* values_of(Type type);

}  // namespace emulator
