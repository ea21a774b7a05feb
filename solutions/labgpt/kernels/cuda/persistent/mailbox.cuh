// Handing a vector from block to block with no barrier. A barrier takes three trips to L2: the
// fence, the signal, and then the data. Here each value carries its own signal, so one will do.
#pragma once
#include "../bf16.cuh"
#include "../reduce.cuh"

// A bf16 value in the high half, and in the low half a stamp that says which round it belongs to.
// The two arrive together or not at all, so nothing needs a fence.
typedef unsigned Letter;

constexpr int LOWS = 0x5410, HIGHS = 0x7632;  // for __byte_perm: those halves of two words

struct Mailbox {
    Letter* letters;  // zeros at the launch, and the first stamp is 1
    unsigned short stamp;

    __device__ void post(int at, float value) const {
        asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(letters + at),
                     "r"(pack_pair(0.0f, value) | stamp)
                     : "memory");
    }

    // Waits, with the whole warp, for the four values at each place(i), and packs them in pairs.
    template <int COUNT, class Place>
    __device__ void collect(uint2* values, Place place) const {
        unsigned stale;
        do {
            uint4 found[COUNT];
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                asm volatile("ld.relaxed.gpu.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                             : "=r"(found[i].x), "=r"(found[i].y), "=r"(found[i].z),
                               "=r"(found[i].w)
                             : "l"(letters + place(i))
                             : "memory");
            stale = 0;
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                auto [a, b, c, d] = found[i];
                stale |= (a ^ stamp) | (b ^ stamp) | (c ^ stamp) | (d ^ stamp);
                values[i] = make_uint2(__byte_perm(a, b, HIGHS), __byte_perm(c, d, HIGHS));
            }
        } while (__any_sync(ALL_LANES, stale & 0xFFFF));
    }
};
