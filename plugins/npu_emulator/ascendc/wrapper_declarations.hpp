// What ascendc's launch wrapper uses of torch and torch_npu, in place of their headers. See wrapper_build.py.
#include <cmath>
#include <cstring>
#include <dlfcn.h>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>

#include "acl/acl_prof.h"
#include "c10/util/generic_math.h"

// Our kernels ask for no workspace, so nothing calls the functions that abort.
namespace at {
struct Tensor {
    Tensor storage() const { abort(); }
    void *data() const { abort(); }
};
}

namespace at_npu::native {
struct OpCommand {
    static void RunOpApiV2(const std::string &, const std::function<int()> &, bool = false);
};
inline at::Tensor allocate_workspace(uint64_t, void *) { abort(); }
}

namespace c10_npu {
struct NPUStream {
    int64_t device, id;
    ~NPUStream() {}  // with a destructor it is returned through memory, as the real one is
    void *stream(bool) const;
};
NPUStream getCurrentNPUStream(signed char = -1);
struct NPUCachingAllocator {
    static void *raw_alloc_with_stream(size_t, void *) { abort(); }
    static void raw_delete(void *) { abort(); }
};
}
