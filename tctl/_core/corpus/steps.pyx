"""Passes over a corpus's flat array of transition codes."""

from libc.string cimport memcpy

from tctl._core.runtime.types cimport i64, step_t

cdef enum:
    BLOCK = 64  # bytes


def count_endings(const step_t[::1] steps, const i64[::1] offsets, i64 n_inner, i64 n_transitions):
    """The dialogues that end, or -1 unless every code is in range and no ending has a step after it."""
    cdef i64 i, block, n_ended = 0, n_endings = 0, n = offsets.shape[0] - 1, size = steps.shape[0]
    cdef step_t in_block, highest = 0, first_ending = <step_t>n_inner
    cdef bint sound = offsets[0] == 0 and offsets[n] == size
    with nogil:
        for i in range(n):
            sound = sound and offsets[i] < offsets[i + 1] <= size
            n_ended += sound and steps[offsets[i + 1] - 1] >= n_inner
        # Blocks short enough to be counted in the codes' own type, many to an instruction.
        for block in range((size + 239) // 240):
            in_block = 0
            for i in range(240 * block, min(size, 240 * block + 240)):
                highest = max(highest, steps[i])
                in_block += steps[i] >= first_ending
            n_endings += in_block
    if first_ending != n_inner:  # The codes' type has no room for an ending.
        n_endings = 0
    return n_ended if sound and n_endings == n_ended and highest < n_transitions else -1


def gather(const step_t[::1] steps, const i64[::1] starts, const i64[::1] offsets, step_t[::1] out):
    """Fill each dialogue of `out`, which `offsets` delimit, with the steps from its start on."""
    cdef i64 i, size
    cdef i64 last_start = steps.shape[0] - BLOCK // <i64>sizeof(step_t)
    cdef i64 last_offset = out.shape[0] - BLOCK // <i64>sizeof(step_t)
    with nogil:
        for i in range(starts.shape[0]):
            size = (offsets[i + 1] - offsets[i]) * sizeof(step_t)
            # A copy of a fixed size has no branch to mispredict. The next dialogue overwrites its excess.
            if size <= BLOCK and starts[i] <= last_start and offsets[i] <= last_offset:
                memcpy(&out[offsets[i]], &steps[starts[i]], BLOCK)
            else:
                memcpy(&out[offsets[i]], &steps[starts[i]], size)


def sum_by_step(
    const step_t[::1] steps, const i64[::1] offsets, const double[::1] per_dialogue, double[::1] out
):
    """Add to each transition's entry a dialogue's number, or 1 if there are none, whenever it takes it."""
    cdef i64 i, dialogue = 0
    if per_dialogue is None:
        with nogil:
            for i in range(steps.shape[0]):
                out[steps[i]] += 1
        return
    with nogil:
        # One flat loop, since a loop per dialogue would mispredict its last branch every time.
        for i in range(steps.shape[0]):
            out[steps[i]] += per_dialogue[dialogue]
            dialogue += i + 1 == offsets[dialogue + 1]


def sum_returns(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] per_step,
    const double[::1] at_end,
    double gamma,
    double[::1] out,
):
    """For each dialogue, Σ γ^t·per_step[step t] + γ^T·at_end[last step]."""
    cdef i64 i
    with nogil:
        for i in range(out.shape[0]):
            out[i] = dialogue_return(
                &steps[offsets[i]], offsets[i + 1] - offsets[i], &per_step[0], &at_end[0], gamma
            )


def look_up(
    const step_t[::1] steps,
    const i64[::1] offsets,
    const double[::1] if_first,
    const double[::1] otherwise,
    double[::1] out,
):
    """Each decision's entry in a table by transition, which differs for a dialogue's first decision."""
    cdef i64 i, n = offsets.shape[0] - 1
    with nogil:
        for i in range(offsets[0], offsets[n]):
            out[i] = otherwise[steps[i]]
        for i in range(n):
            out[offsets[i]] = if_first[steps[offsets[i]]]
