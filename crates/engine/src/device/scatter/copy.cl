// The copy kernel of Intel and AMD GPUs. mod.rs describes the list, and scripts/build-kernels makes
// the files that are loaded.
//
// Addresses come as integers, since the memory that they name is many allocations.

#define TEAM 32
#define WORDS 8
#define TILE (TEAM * WORDS * sizeof(uint4))

// AMD's own functions for these lie in a library that only ROCm has.
#ifdef __AMDGCN__
#define get_group_id(dimension) __builtin_amdgcn_workgroup_id_x()
#define get_local_id(dimension) __builtin_amdgcn_workitem_id_x()
#endif

#define AT(type, address) (*(global type *)(address))

// Copies the bytes from `start` to `end`, which are whole values of `type` on both sides.
#define COPY(type, start, end)                                                           \
    _Pragma("nounroll")                                                                  \
    for (uint at = (start) + lane * sizeof(type); at < (end); at += TEAM * sizeof(type)) \
        AT(type, to + at) = AT(type, from + at)

__attribute__((always_inline))
static void copy_tile(ulong from, ulong to, uint len, uint lane) {
    if (len == TILE && (from | to) % sizeof(uint4) == 0) {
        // All loads are under way before the first store.
        uint4 words[WORDS];
#pragma unroll
        for (uint i = 0; i < WORDS; i++) words[i] = AT(uint4, from + (i * TEAM + lane) * sizeof(uint4));
#pragma unroll
        for (uint i = 0; i < WORDS; i++) AT(uint4, to + (i * TEAM + lane) * sizeof(uint4)) = words[i];
        return;
    }
    // The body goes in the widest words at which both sides are aligned together.
    uint skew = from ^ to;
    uint width = skew % sizeof(uint4) == 0 ? sizeof(uint4) : skew % sizeof(uint) == 0 ? sizeof(uint) : 1;
    uint head = -(uint)to & (width - 1);
    if (width == 1 || head > len) head = len;
    uint tail = head + ((len - head) & -width);
    COPY(uchar, 0, head);
    if (width == sizeof(uint4)) COPY(uint4, head, tail);
    else COPY(uint, head, tail);
    COPY(uchar, tail, len);
}

#ifdef __AMDGCN__
// Otherwise a group may have only 256 threads.
__attribute__((amdgpu_flat_work_group_size(1, 1024)))
#endif
kernel void copy_blocks(ulong list, ulong from_base, ulong to_base, ulong block_len, ulong unit,
                        uint tiles_per_entry, uint tiles, uint teams_per_group, uint teams) {
    uint thread = get_local_id(0);
    for (uint tile = get_group_id(0) * teams_per_group + thread / TEAM; tile < tiles; tile += teams) {
        ulong entry = tile / tiles_per_entry, from = from_base, to = to_base, len = block_len;
        if (list && unit) {
            ulong word = AT(ulong, list + entry * sizeof(ulong));
            from += (word & 0xffffffff) * unit;
            to += (word >> 32) * unit;
        } else if (list) {
            ulong words = list + entry * 3 * sizeof(ulong);
            from += AT(ulong, words);
            to += AT(ulong, words + sizeof(ulong));
            len = AT(ulong, words + 2 * sizeof(ulong));
        }
        ulong done = tile % tiles_per_entry * TILE;
        if (done < len) copy_tile(from + done, to + done, len - done < TILE ? len - done : TILE, thread % TEAM);
    }
}
