// Memory, streams, events and graphs.
#pragma once

#include "torchtitan_cpp/backends/cuda/gpu.h"

namespace titan::cuda {

std::unique_ptr<Memory> allocate_on_device(Gpu& gpu, int64_t bytes);
std::unique_ptr<Memory> allocate_pinned(Gpu& gpu, int64_t bytes);
std::unique_ptr<Stream> make_stream(Gpu& gpu, StreamRole role);
std::unique_ptr<Event> make_event(Gpu& gpu);
std::unique_ptr<Timestamp> make_timestamp();
std::unique_ptr<Replay> capture_graph(Gpu& gpu, Stream& origin, const std::function<void()>& enqueue);

// Of a stream from make_stream.
cudaStream_t native(Stream& stream);

}  // namespace titan::cuda
