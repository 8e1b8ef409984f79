"""An MDP as a user gives it: its rows gathered from dense or sparse arrays, and then checked."""

import numpy as np

from libc.math cimport INFINITY
from libc.stdint cimport INT32_MAX
from libc.string cimport memcpy

from tctl._core.mdp.ragged_mdp cimport VECTOR_SIZE, dense_dot, row_end
from tctl._core.runtime.scratch cimport free_scratch, open_scratch, reserve
from tctl._core.runtime.thread_team cimport MOST_PARTS, dismiss, share
from tctl._core.runtime.types cimport i32, u32, u64


cdef extern from "tctl/_core/mdp/dense_rows.h" nogil:
    double dense_sum(const double* weight, i64 count, const double* values, double* dot, u64* signs) noexcept

DENSE_LANES = 4 * VECTOR_SIZE

cdef enum:
    PART_ENTRIES = 6000  # enough work to hand to a thread that is already waiting


# Only available pairs count, and a state with none counts as a sum of 0.
cdef struct RowSums:
    bint valid  # whether every index, probability and reward is
    double least
    double greatest
    double drift  # the greatest distance from 1 within the slop
    i64 longest


cdef struct Check:
    const Mdp* mdp
    i64 n_entries
    i64 stride  # between pairs whose dense rows are neighbours in memory
    double slop  # how far from 1 a sum may be and still count as 1
    double* dense_sums  # per pair
    const double* best_reward  # as in `ArrayMdp`
    double* next_reward
    RowSums found[MOST_PARTS]


cdef class ArrayMdp:
    """Pair p = state * n_actions + action has row p of a CSR matrix, or of a dense one if `indices` is None.

    With `by_action`, a dense matrix has that pair in row action * n_states + state instead.
    Up to `n_threads` share the passes over it, until `dismiss`.
    """

    def __cinit__(
        self, const i64[::1] indptr, const i32[::1] indices, const double[::1] data not None,
        const double[:, ::1] rewards not None, double gamma, bint by_action=False, i64 n_threads=1,
    ):
        cdef i64 n = rewards.shape[0], n_pairs = n * rewards.shape[1], state, action, pair
        cdef bint dense = indices is None
        self.n_actions, self.n_entries = rewards.shape[1], data.shape[0]
        if n_pairs == 0 or n > INT32_MAX - 4 or not (
            self.n_entries == n_pairs * n if dense
            else indptr is not None and indptr.shape[0] == n_pairs + 1 and indices.shape[0] == self.n_entries
        ):
            raise ValueError("the arrays' lengths do not describe an MDP")
        self.by_action, self.n_threads = by_action, min(n_threads, <i64>MOST_PARTS, n)
        self.indptr, self.indices, self.data, self.rewards = indptr, indices, data, rewards

        open_scratch(&self.scratch)
        cdef i64* first_pair = <i64*>reserve(&self.scratch, n + 1, sizeof(i64))
        cdef i64* dense_starts = <i64*>reserve(&self.scratch, n_pairs + 1 if dense else 0, sizeof(i64))
        if self.scratch.failed:
            raise MemoryError
        for state in range(n + 1):
            first_pair[state] = state * self.n_actions
        self.mdp = Mdp(n, first_pair, dense_starts, NULL, NULL, &rewards[0, 0], gamma)
        if dense:
            self.mdp.probability = &data[0]
            for state in range(n):
                for action in range(self.n_actions):
                    pair = state * self.n_actions + action
                    dense_starts[pair] = n * (action * n + state if by_action else pair)
            dense_starts[n_pairs] = self.n_entries
            self.prepare_look_ahead()
        else:
            self.mdp.first_successor = &indptr[0]
            # With no entries there is nothing to point at, but NULL would mean dense.
            self.mdp.successor = &indices[0] if self.n_entries else <const i32*>first_pair
            self.mdp.probability = &data[0] if self.n_entries else self.mdp.reward

    def __dealloc__(self):
        dismiss(&self.team)
        free_scratch(&self.scratch)

    def dismiss(self):
        """Let the threads go. A later pass starts others."""
        dismiss(&self.team)

    cdef const Mdp* trusted(self) except NULL:
        if not self.checked:
            raise ValueError("the MDP has not passed its check")
        return &self.mdp

    cdef i64 parts_for(self, i64 n_entries) noexcept nogil:
        # A dense entry is less work.
        return max(1, min(self.n_threads, n_entries // PART_ENTRIES // (1 if self.mdp.successor else 4)))

    cdef void prepare_look_ahead(self) except *:
        cdef i64 n = self.mdp.n_states, state, pair
        cdef double best
        cdef double* best_reward = reserve_values(&self.scratch, n)
        cdef double* next_reward = <double*>reserve(&self.scratch, n * self.n_actions, sizeof(double))
        if self.scratch.failed:
            raise MemoryError
        for state in range(n):
            best = -INFINITY
            for pair in range(state * self.n_actions, (state + 1) * self.n_actions):
                best = max(best, self.mdp.reward[pair])
            best_reward[state] = best if best > -INFINITY else 0
        self.best_reward, self.next_reward = best_reward, next_reward

    def check(self, double slop):
        """The fields of `RowSums` after `valid`, or None if it is false.

        Fetching a dense row takes longer than using it, so this pass is a first backup too.
        """
        cdef i64 n_dense_rows = 0 if self.mdp.successor else self.mdp.n_states * self.n_actions
        cdef i64 part, n_parts = self.parts_for(self.n_entries)
        cdef Check check
        cdef Scratch scratch
        check.mdp, check.n_entries, check.slop = &self.mdp, self.n_entries, slop
        check.best_reward, check.next_reward = self.best_reward, self.next_reward
        check.stride = self.n_actions if self.by_action else 1
        open_scratch(&scratch)
        check.dense_sums = <double*>reserve(&scratch, n_dense_rows, sizeof(double))
        if scratch.failed:
            raise MemoryError
        with nogil:
            share(&self.team, check_part, &check, n_parts)
        free_scratch(&scratch)

        cdef RowSums found = check.found[0]
        for part in range(1, n_parts):
            found.valid &= check.found[part].valid
            found.least = min(found.least, check.found[part].least)
            found.greatest = max(found.greatest, check.found[part].greatest)
            found.drift = max(found.drift, check.found[part].drift)
            found.longest = max(found.longest, check.found[part].longest)
        self.checked = found.valid
        return (found.least, found.greatest, found.drift, found.longest) if found.valid else None


cdef void check_part(void* context, i64 part, i64 n_parts) noexcept nogil:
    cdef Check* check = <Check*>context
    cdef i64 n = check.mdp.n_states
    check.found[part] = check_rows(check, n * part // n_parts, n * (part + 1) // n_parts)


cdef inline double row_sum(const double* probability, i64 count) noexcept nogil:
    cdef double[4] lanes = [0, 0, 0, 0]
    cdef double total = 0
    cdef i64 block, i
    for block in range(count >> 2):
        for i in range(4):
            lanes[i] += probability[4 * block + i]
    for i in range(count & ~3, count):
        total += probability[i]
    return total + ((lanes[0] + lanes[2]) + (lanes[1] + lanes[3]))


cdef inline bint any_negative(const double* probability, i64 count) noexcept nogil:
    cdef u64 signs = 0, bits = 0
    cdef i64 i
    for i in range(count):
        memcpy(&bits, probability + i, 8)
        signs |= bits
    if signs >> 63:  # which -0.0 also sets
        for i in range(count):
            if probability[i] < 0:
                return True
    return False


cdef inline bint any_outside(const i32* successor, i64 count, i64 n_states) noexcept nogil:
    cdef u32 signs = 0, last = n_states - 1
    cdef i64 i
    for i in range(count):
        signs |= <u32>successor[i] | (last - <u32>successor[i])
    return signs >> 31


cdef bint sum_dense_rows(const Check* check, i64 first_pair, i64 end_pair) noexcept nogil:
    """Reads the rows in the order of memory, which is quickest. False if an entry is negative."""
    cdef const Mdp* mdp = check.mdp
    cdef const double* row
    cdef i64 first, pair
    cdef u64 signs
    for first in range(check.stride):
        pair = first_pair + first
        while pair < end_pair:
            row, signs = mdp.probability + mdp.first_successor[pair], 0
            check.dense_sums[pair] = dense_sum(
                row, mdp.n_states, check.best_reward, check.next_reward + pair, &signs
            )
            if signs >> 63 and any_negative(row, mdp.n_states):
                return False
            pair += check.stride
    return True


cdef RowSums check_rows(const Check* check, i64 start, i64 stop) noexcept nogil:
    cdef Mdp mdp = check.mdp[0]
    cdef i64 state, pair, first, count, longest = 0, n_entries = check.n_entries
    cdef double least = INFINITY, greatest = 0, drift = 0, total, slop = check.slop
    cdef bint can_act, valid = True
    if not mdp.successor:
        valid = sum_dense_rows(check, mdp.first_pair[start], mdp.first_pair[stop])
    for state in range(start, stop if valid else start):
        can_act = False
        for pair in range(mdp.first_pair[state], mdp.first_pair[state + 1]):
            first = mdp.first_successor[pair]
            if not 0 <= first <= row_end(&mdp, pair) <= n_entries:
                return RowSums(False, 0, 0, 0, 0)
            count = row_end(&mdp, pair) - first
            total = row_sum(mdp.probability + first, count) if mdp.successor else check.dense_sums[pair]
            valid &= (total < INFINITY) & (mdp.reward[pair] < INFINITY)
            if mdp.reward[pair] > -INFINITY:
                can_act = True
                least, greatest = min(least, total), max(greatest, total)
                longest = max(longest, count)
                if abs(total - 1) <= slop:
                    drift = max(drift, abs(total - 1))
        least = least if can_act else 0
        if mdp.successor:
            first = mdp.first_successor[mdp.first_pair[state]]
            count = mdp.first_successor[mdp.first_pair[state + 1]] - first
            valid &= not any_negative(mdp.probability + first, count)
            valid &= not any_outside(mdp.successor + first, count, mdp.n_states)
    return RowSums(valid, least, greatest, drift, longest)


cdef i64 keep_nonzero(const u64* row, i64 length, i32* blocks, i32* columns, u64* entries) noexcept nogil:
    """Lists the blocks of four that hold anything, and then their entries, with no branch to mispredict."""
    cdef i64 n_blocks = 0, kept = 0, i, j, column
    for i in range(length >> 2):
        blocks[n_blocks] = 4 * i
        n_blocks += ((row[4 * i] | row[4 * i + 1]) | (row[4 * i + 2] | row[4 * i + 3])) != 0
    for i in range(n_blocks):
        for j in range(4):
            column = blocks[i] + j
            columns[kept], entries[kept] = column, row[column]
            kept += row[column] != 0
    for column in range(length & ~3, length):
        columns[kept], entries[kept] = column, row[column]
        kept += row[column] != 0
    return kept


def compress(const double[:, :, ::1] parts not None, i64 room):
    """Dense matrices as `interleave` would join them, or None if they hold more than `room` entries."""
    cdef i64 n_parts = parts.shape[0], n_rows = parts.shape[1] * n_parts, length = parts.shape[2]
    cdef i64 row, kept = 0
    if not 0 < length < 2**31 or not 0 <= room <= n_rows * length:
        raise ValueError("the room or the rows' length is out of range")
    indptr = np.zeros(n_rows + 1, np.int64)
    indices, data = np.empty(room + length, np.int32), np.empty(room + length)
    cdef i64[::1] places = indptr
    cdef i32[::1] columns = indices, blocks = np.empty(length, np.int32)
    cdef double[::1] entries = data
    with nogil:
        for row in range(n_rows):
            kept += keep_nonzero(
                <const u64*>&parts[row % n_parts, row // n_parts, 0], length, &blocks[0], &columns[kept],
                <u64*>&entries[kept],
            )
            places[row + 1] = kept
            if kept > room:
                break
    return (indptr, indices[:kept], data[:kept]) if kept <= room else None


def interleave(list parts):
    """(indptr, indices, data) in which row r of part p is row r * len(parts) + p."""
    cdef i64 n_parts = len(parts), n_rows = len(parts[0][0]) - 1, part, row, count, place
    cdef const i64[::1] starts
    cdef const i32[::1] columns
    cdef const double[::1] entries
    indptr = np.zeros(n_rows * n_parts + 1, np.int64)
    cdef i64[::1] places = indptr
    for part in range(n_parts):
        starts, columns, entries = parts[part]
        if starts.shape[0] != n_rows + 1 or columns.shape[0] != entries.shape[0]:
            raise ValueError("the parts' lengths disagree")
        for row in range(n_rows):
            if not 0 <= starts[row] <= starts[row + 1] <= entries.shape[0]:
                raise ValueError(f"row {row} of matrix {part} has a damaged indptr")
            places[row * n_parts + part + 1] = starts[row + 1] - starts[row]
    for row in range(n_rows * n_parts):
        places[row + 1] += places[row]

    count = places[n_rows * n_parts]
    indices, data = np.empty(count, np.int32), np.empty(count)
    cdef i32[::1] all_columns = indices
    cdef double[::1] all_entries = data
    for part in range(n_parts):
        starts, columns, entries = parts[part]
        for row in range(n_rows):
            place, count = places[row * n_parts + part], starts[row + 1] - starts[row]
            if count:
                memcpy(&all_columns[place], &columns[starts[row]], count * sizeof(i32))
                memcpy(&all_entries[place], &entries[starts[row]], count * sizeof(double))
    return indptr, indices, data


def row_dots(
    const i64[::1] indptr not None, const double[::1] left not None, const double[::1] right not None
):
    """Per row, the dot product of two matrices that have their entries in the same places."""
    cdef i64 row, first, end, n_entries = min(left.shape[0], right.shape[0])
    dots = np.zeros(indptr.shape[0] - 1)
    cdef double[::1] out = dots
    for row in range(out.shape[0]):
        first, end = indptr[row], indptr[row + 1]
        if 0 <= first < end <= n_entries:
            out[row] = dense_dot(&left[first], end - first, &right[first])
    return dots
