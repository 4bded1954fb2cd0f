// Between the stand-ins and a kernel that was compiled for the host. Includes nothing, to compile quickly.
#pragma once

namespace titan::stand_in {

struct Index3 {
  unsigned x = 0;
  unsigned y = 0;
  unsigned z = 0;
};

// The thread that is running.
struct ThreadState {
  Index3 thread;
  Index3 block;
  Index3 block_size;
  Index3 grid_size;
  void (*barrier)() = nullptr;
  unsigned (*shuffle_xor)(unsigned mask, unsigned bits, int distance) = nullptr;
  void (*trap)() = nullptr;
};

using ArgumentSlot = unsigned long long;

// The symbol NAME_entry describes kernel NAME.
struct Entry {
  int parameters;
  const int* sizes;  // 0 for a pointer
  void (*start_block)(const ThreadState* state);
  void (*run_thread)(const ArgumentSlot* arguments);
};

}  // namespace titan::stand_in
