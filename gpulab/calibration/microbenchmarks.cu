// Each kernel keeps one part of the GPU busy, or waits on it, and does little else.
// `zero` is 0, which the compiler cannot know: it stops it from dropping or merging the work.
#define KERNEL extern "C" __global__ void
constexpr int UNROLL = 8;

// One chain of dependent steps shows an operation's latency, and many show its throughput.
template <class T, int CHAINS, class Step>
__device__ void run_chains(float* out, int steps, int zero, Step step) {
    T x[CHAINS], a = T(1000 + zero), b = T(3 + zero);
    for (int c = 0; c < CHAINS; c++) x[c] = T(1 + c + threadIdx.x);
#pragma unroll 1
    for (int i = 0; i < steps; i += 64) {
#pragma unroll
        for (int j = 0; j < 64; j++) x[j % CHAINS] = step(x[j % CHAINS], a, b);
    }
    for (int c = 0; c < CHAINS; c++)
        if (zero) out[c] = x[c];
}

#define CHAINS(kernel, T, count, result)                                          \
    KERNEL kernel(float* out, int zero, int steps) {                              \
        run_chains<T, count>(out, steps, zero, [](T x, T a, T b) { return result; }); \
    }
#define OPERATION(name, T, result) \
    CHAINS(name##_latency, T, 1, result) CHAINS(name##_throughput, T, 4, result)
#define IN_PTX(name, text)                                                  \
    __device__ unsigned name##_step(unsigned x, unsigned a) {               \
        asm volatile(text : "+r"(x) : "r"(a));                              \
        return x;                                                           \
    }                                                                       \
    OPERATION(name, unsigned, name##_step(x, a))

OPERATION(fp32, float, fmaf(x, x, b))
OPERATION(fp64, double, fma(x, x, b))
OPERATION(integer, unsigned, __funnelshift_l(x, x, b))
OPERATION(integer_multiply, unsigned, x * x + b)
OPERATION(fp32_divide, float, a / x)
OPERATION(fp32_root, float, sqrtf(x))
OPERATION(fp64_divide, double, a / x)
OPERATION(int32_divide, int, a / x + b)
OPERATION(int64_divide, long long, a / x + b)
IN_PTX(fp16, "fma.rn.f16x2 %0, %0, %0, %1;")
IN_PTX(special, "ex2.approx.ftz.f32 %0, %0;")
IN_PTX(to_float, "cvt.rn.f32.s32 %0, %0;")
IN_PTX(convert, "cvt.rzi.s32.f32 %0, %0;")
IN_PTX(shuffle, "shfl.sync.down.b32 %0, %0, 1, 31, -1;")

// A step is 16 x 8 x 16 multiply-adds, in fp16 with an fp32 sum.
template <int CHAINS>
__device__ void run_mma(float* out, int steps, unsigned zero) {
    float d[CHAINS][4];
    for (int c = 0; c < CHAINS; c++)
        for (int k = 0; k < 4; k++) d[c][k] = zero * (4 * c + k);
#pragma unroll 1
    for (int i = 0; i < steps; i += 16) {
#pragma unroll
        for (int j = 0; j < 16; j++) {
            float* x = d[j % CHAINS];
#if __CUDA_ARCH__ >= 800
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                         " {%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                         : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "r"(zero));
#else
            for (int half = 0; half < 2; half++)
                asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                             " {%0,%1,%2,%3}, {%4,%4}, {%4}, {%0,%1,%2,%3};"
                             : "+f"(x[0]), "+f"(x[1]), "+f"(x[2]), "+f"(x[3]) : "r"(zero));
#endif
        }
    }
    for (int c = 0; c < CHAINS; c++)
        if (zero) out[c] = d[c][0] + d[c][1] + d[c][2] + d[c][3];
}
KERNEL mma_latency(float* out, int zero, int steps) { run_mma<1>(out, steps, zero); }
KERNEL mma_throughput(float* out, int zero, int steps) { run_mma<4>(out, steps, zero); }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define ALL FOUR(0), FOUR(4), FOUR(8), FOUR(12), FOUR(16), FOUR(20), FOUR(24), FOUR(28)
// A warp's share of one of these is 8 of `run_mma`'s steps.
KERNEL wgmma_throughput(float* out, int zero, int steps) {
    __shared__ __align__(1024) uint4 tile[512];
    for (int i = threadIdx.x; i < 512; i += blockDim.x) tile[i] = {};
    asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    unsigned long long start = (__cvta_generic_to_shared(tile) & 0x3FFFF) / 16;
    unsigned long long descriptor = start | 1ull << 16 | 64ull << 32 | 1ull << 62;
    float d[32] = {};
#pragma unroll 1
    for (int i = 0; i < steps; i += 64) {
        asm volatile("wgmma.fence.sync.aligned;" : ALL::"memory");
#pragma unroll
        for (int j = 0; j < 8; j++)
            asm volatile("{ .reg .pred add; setp.eq.u32 add, 0, 0;"
                         "wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16"
                         " {%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,"
                         "%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31}, %32, %32, add, 1, 1, 0, 0; }"
                         : ALL : "l"(descriptor) : "memory");
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL::"memory");
    }
    for (int k = 0; k < 32; k++)
        if (zero) out[k] = d[k];
}
#endif

KERNEL empty(float* out, int zero, int steps) {}

KERNEL spin(float* out, int zero, int steps) {
    for (long long start = clock64(); clock64() - start < steps;) {}
}

KERNEL barrier(float* out, int zero, int steps) {
#pragma unroll 16
    for (int i = 0; i < steps; i++) __syncthreads();
}

KERNEL fence(float* out, int zero, int steps) {
    for (int i = 0; i < steps; i++) {
        out[0] = zero;
        __threadfence();
    }
}

// Each load's address comes from the one before, which read a zero.
#define CHASE(name, load)                                        \
    KERNEL name(const int* data, int zero, int stride, int steps) { \
        for (int i = 0; i < steps; i++) data += load(data) + stride; \
        if (zero) *(int*)data = 0;                               \
    }
CHASE(chase_l1, __ldca)
CHASE(chase_past_l1, __ldcg)

KERNEL chase_shared(float* out, int zero, int steps) {
    __shared__ int next[32];
    next[threadIdx.x] = zero;
    __syncthreads();
    int at = zero;
    for (int i = 0; i < steps; i++) at = *(int*)((char*)next + at);
    if (zero) out[0] = at;
}

// The lanes of a warp use 4-byte words that are `stride` apart, in a few kilobytes.
#define NEARBY(name, T, array, access)                              \
    KERNEL name(T* data, int zero, int stride, int steps) {         \
        __shared__ T tile[2048];                                    \
        for (int i = threadIdx.x; i < 2048; i += blockDim.x) tile[i] = zero; \
        __syncthreads();                                            \
        T sum = 0, value = zero + 1;                                \
        for (int i = 0; i < steps; i += UNROLL) {                   \
            T* at = array + (i & zero) + threadIdx.x % 32 * stride; \
            for (int j = 0; j < UNROLL; j++, at += 32) access;      \
        }                                                           \
        __syncthreads();                                            \
        if (zero) data[0] = sum + tile[zero];                       \
    }
NEARBY(load_shared, float, tile, sum += *at)
NEARBY(load_l1, float, data, sum += *at)
NEARBY(add_shared_int, int, tile, atomicAdd(at, value))
NEARBY(add_shared_float, float, tile, atomicAdd(at, value))

// The whole grid goes `steps` times through `count` 16-byte words.
#define STREAM(name, access)                                                    \
    KERNEL name(uint4* data, int zero, int count, int steps) {                  \
        int first = blockIdx.x * blockDim.x + threadIdx.x, threads = gridDim.x * blockDim.x; \
        unsigned sum = 0;                                                       \
        for (int pass = 0; pass < steps; pass++, data += zero) {                \
            _Pragma("unroll 4") for (int i = first; i < count; i += threads) access; \
        }                                                                       \
        if (sum & zero) data[0].x = sum;                                        \
    }
__device__ unsigned folded(uint4 v) { return v.x ^ v.y ^ v.z ^ v.w; }
STREAM(stream_read, sum += folded(__ldcg(data + i)))
STREAM(stream_write, __stcg(data + i, make_uint4(i, pass, i, pass)))

KERNEL copy(uint4* data, int zero, int count, int steps) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    data[count + i % count] = data[i % count];
}

__device__ unsigned scrambled(unsigned x) {
    x *= 0x9E3779B1u;
    return (x ^ x >> 15) * 0x85EBCA6Bu >> 4;
}

// Each 2^`shift` neighbouring lanes use neighbouring words, at one of `places`, a power of two.
#define SCATTER(name, T, access)                                                \
    KERNEL name(T* data, int zero, int shift, int places, int steps) {          \
        unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;                \
        T sum = 0, value = zero + 1;                                            \
        _Pragma("unroll 4") for (int i = 0; i < steps; i++) {                   \
            unsigned place = scrambled((thread + i * gridDim.x * blockDim.x) >> shift); \
            T* at = data + ((place & (places - 1)) << shift) + thread % (1 << shift); \
            access;                                                             \
        }                                                                       \
        if (sum * zero > 0) data[0] = sum;                                      \
    }
SCATTER(scatter_read, int, sum += __ldcg(at))
SCATTER(scatter_write, int, __stcg(at, value))
SCATTER(scatter_add_int, int, atomicAdd(at, value))
SCATTER(scatter_add_float, float, atomicAdd(at, value))

// A GPU is time-sliced among processes. Being preempted shows as a jump in the clock.
KERNEL longest_pause(int* pause, int cycles) {
    long long start = clock64(), last = start, longest = 0;
    while (last - start < cycles) {
        long long now = clock64();
        longest = max(longest, now - last), last = now;
    }
    *pause = int(min(longest, (long long)cycles));
}
