/* As much of the CUDA driver as Triton uses, for one sm_90 device. Launches go to a callback. */
#include <stdint.h>

typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
} LaunchConfig;

enum { INVALID_CONTEXT = 201, WARP_SIZE = 10, MAJOR = 75, MINOR = 76, MOST_SHARED_BYTES = 97, MOST_THREADS = 0 };

int (*on_launch)(const LaunchConfig *config, void *function, void **parameters);
static intptr_t modules;
static _Thread_local void *context; /* a new thread has none, as with the real driver */

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuCtxGetLimit)
SUCCEEDS(cuCtxSetLimit)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuModuleUnload)

int cuCtxGetCurrent(void **found) { *found = context; return 0; }
int cuCtxSetCurrent(void *chosen) { context = chosen; return 0; }
int cuCtxGetDevice(int *device) { *device = 0; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(void **primary, int device) { *primary = (void *)1; return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cuGetErrorString(int status, const char **text) { *text = "refused by the stand-in driver"; return 0; }
int cuModuleLoadData(void **module, const void *image) { *module = (void *)++modules; return 0; }
int cuModuleGetFunction(void **function, void *module, const char *name) { *function = module; return 0; }
int cuPointerGetAttribute(uint64_t *value, int attribute, uint64_t pointer) { *value = pointer; return 0; }
int cuFuncGetAttribute(int *value, int attribute, void *function) { *value = attribute == MOST_THREADS ? 1024 : 0; return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    switch (attribute) {
    case WARP_SIZE: *value = 32; break;
    case MAJOR: *value = 9; break;
    case MINOR: *value = 0; break;
    case MOST_SHARED_BYTES: *value = 227 * 1024; break;
    default: *value = 1024;
    }
    return 0;
}

int cuLaunchKernelEx(const LaunchConfig *config, void *function, void **parameters, void **extra) {
    return !context ? INVALID_CONTEXT : on_launch ? on_launch(config, function, parameters) : 0;
}
