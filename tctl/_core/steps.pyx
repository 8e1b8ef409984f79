"""Passes over a corpus's flat array of transition codes."""

from .types cimport i64, step_t, u8


def well_formed(const step_t[::1] steps, const i64[::1] offsets, i64 n_inner, i64 n_transitions):
    """Whether every code is in range, and each dialogue ends with its only ending transition."""
    cdef i64 i, n_endings = 0, n = offsets.shape[0] - 1
    cdef step_t highest = 0
    cdef u8 sound = offsets[0] == 0 and offsets[n] == steps.shape[0]
    with nogil:
        for i in range(n):
            sound &= offsets[i] < offsets[i + 1]
        if sound:
            for i in range(steps.shape[0]):
                highest = max(highest, steps[i])
                n_endings += steps[i] >= n_inner
            for i in range(n):
                sound &= steps[offsets[i + 1] - 1] >= n_inner
    return bool(sound) and n_endings == n and highest < n_transitions


def gather(const step_t[::1] steps, const i64[::1] offsets, const i64[::1] picked, step_t[::1] out):
    """Copy the picked dialogues' steps, one after another."""
    with nogil:
        gather_steps(&steps[0], &offsets[0], &picked[0], picked.shape[0], &out[0])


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
