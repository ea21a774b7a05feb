from answers.editing import Edit

TANH = 'asm("tanh.approx.f32 %0, %1;" : "=f"(result) : "f"(angle));'
IN_CPP = """%%cuda row_squares
extern "C" __global__ void row_squares(const float* x, float* out, int rows, int width) {}"""

RIGHT = {
    "cuda.rough_gelu": [
        Edit(TANH, 'result = angle; asm volatile("tanh.approx.f32 %0, %0;" : "+f"(result));')
    ],
    "cuda.pack_halves": [
        Edit(
            "mov.b32 %0, {low, high};",
            ".reg .b32 a, b; cvt.u32.u16 a, low; cvt.u32.u16 b, high; mad.lo.u32 %0, b, 65536, a;",
        )
    ],
    "cuda.add_streaming": [Edit("ld.global.cs.v4", "ld.global.cs.nc.v4", "st.global", "st")],
    "cuda.tally_bytes": [
        Edit(
            *("red.global.add.u32 [%to]", "atom.global.add.u32 %count, [%to]"),
            *("ld.global.u8 %byte, [%from];", "ld.s8 %byte, [%from]; and.b32 %byte, %byte, 255;"),
        )
    ],
    "cuda.row_squares": [Edit("bfly", "down", "%lane, %tid.x", "%lane, %laneid")],
}
WRONG = {
    "cuda.rough_gelu": [
        (Edit(TANH, "result = tanhf(angle);"), "never runs `tanh.approx.f32`"),
        (Edit("tanh.approx.f32 %0", "tanh.f32 %0"), "does not compile"),
    ],
    "cuda.pack_halves": [(Edit("{low, high}", "{high, low}"), "halves are swapped")],
    "cuda.add_streaming": [(Edit("st.global.cs", "st.global"), "never runs a 16-byte streaming")],
    "cuda.tally_bytes": [(Edit("ld.global.u8", "ld.global.s8"), "counts[-61]")],
    "cuda.row_squares": [
        (IN_CPP, "asks for a kernel in PTX"),
        (Edit("mov.f32 %sum, 0.0;", ""), "set the sum to zero"),
        (Edit("%column, %lane;", "%column, 0;"), "its own column"),
        (Edit("@%p st.global", "st.global", "bfly", "down"), "Race"),
        (Edit("@%p bra GATHER", "@%p bra DONE"), "Nothing reaches the store"),
    ],
}
