"""LSTDQ's passes over the samples, and its change of coordinates. A negative action marks a sample to skip.

BLAS and LAPACK read by columns, so they see the transpose of every matrix here.
"""

from libc.math cimport INFINITY, fabs, isfinite, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemm, dsyrk
from scipy.linalg.cython_lapack cimport dpstrf, dtrtri

from tctl._core.mdp.ragged_mdp cimport dense_dot
from tctl._core.runtime.interrupts cimport interrupted, raise_abort
from tctl._core.runtime.prefetch cimport prefetch
from tctl._core.runtime.scratch cimport Scratch, free_scratch, open_scratch, reserve
from tctl._core.runtime.types cimport i32, i64, u8

cdef enum:
    TILE_ENTRIES = 8192
    MIN_PER_BLOCK = 20
    LANES = 4
    ROWS_AHEAD = 12
    BYTES_AHEAD = 256
    CACHE_LINE = 64
    BAND_ROWS = 64  # of a matrix, which stay in the cache between its two multiplications


# A sample's share of one block of a sum of products.
cdef struct Term:
    i64 sample
    i64 block
    double weight


cdef inline void prefetch_row(const double* row, i64 k) noexcept nogil:
    cdef i64 line
    for line in range(min(k * <i64>sizeof(double), BYTES_AHEAD) // CACHE_LINE + 1):
        prefetch(row, line * CACHE_LINE)


def add_products(
    const double[:, ::1] left,
    const double[:, ::1] right,
    const double[::1] sample_weight,
    const i32[::1] left_blocks,
    const i32[::1] right_blocks,
    const i32[::1] former_blocks,
    i64 start,
    i64 stop,
    i64 first_block,
    i64 stop_block,
    double[:, ::1] out,
):
    """For i in range(start, stop), add weight·left[i]ᵀ·right[i] to block (left_blocks[i], right_blocks[i]).

    With `former_blocks`, it is moved there from block (left_blocks[i], former_blocks[i]). With no `right`,
    the lower triangle of weight·left[i]ᵀ·left[i] is added to block (left_blocks[i], 0).

    Only the block rows in range(first_block, stop_block) are written, so threads can share `out`. Each tile
    of samples is read in order and dealt out by block, which turns its outer products into matrix products.
    """
    cdef bint squares = right is None, moves = former_blocks is not None
    cdef int k = left.shape[1], stride = out.shape[1], n_dealt
    cdef i64 n_right = stride // k, n_blocks = (stop_block - first_block) * n_right
    cdef i64 tile = 2 + min(2 * (stop - start), max(TILE_ENTRIES // k, max(k, MIN_PER_BLOCK) * n_blocks))
    cdef i64 i, j, block, former, position, n_terms, unheard = 0
    cdef double weight, one = 1
    cdef const double* source
    cdef double* target
    cdef bint wanted, aborted
    cdef Scratch scratch
    open_scratch(&scratch)
    cdef Term* terms = <Term*>reserve(&scratch, tile, sizeof(Term))
    cdef i64* ends = <i64*>reserve(&scratch, n_blocks + 1, sizeof(i64))
    cdef double* lefts = <double*>reserve(&scratch, tile * k, sizeof(double))
    cdef double* rights = <double*>reserve(&scratch, 0 if squares else tile * k, sizeof(double))
    aborted = scratch.failed
    with nogil:
        while start < stop and not aborted:
            n_terms = 0
            while start < stop and n_terms + 2 <= tile:
                block = 0 if squares else right_blocks[start]
                former = former_blocks[start] if moves else -1
                if block != former:
                    wanted = (first_block <= left_blocks[start]) & (left_blocks[start] < stop_block)
                    position = (left_blocks[start] - first_block) * n_right
                    terms[n_terms] = Term(start, position + block, sample_weight[start])
                    n_terms += wanted & (block >= 0)
                    terms[n_terms] = Term(start, position + former, -sample_weight[start])
                    n_terms += wanted & (former >= 0)
                start += 1

            for block in range(n_blocks + 1):
                ends[block] = 0
            for i in range(n_terms):
                ends[terms[i].block + 1] += 1
            for block in range(n_blocks):
                ends[block + 1] += ends[block]
            for i in range(n_terms):
                if i + ROWS_AHEAD < n_terms:
                    prefetch_row(&left[terms[i + ROWS_AHEAD].sample, 0], k)
                    if not squares:
                        prefetch_row(&right[terms[i + ROWS_AHEAD].sample, 0], k)
                position = ends[terms[i].block]
                ends[terms[i].block] += 1
                weight = sqrt(terms[i].weight) if squares else terms[i].weight
                source, target = &left[terms[i].sample, 0], lefts + position * k
                for j in range(k):
                    target[j] = weight * source[j]
                if not squares:
                    memcpy(rights + position * k, &right[terms[i].sample, 0], k * sizeof(double))

            position = 0
            for block in range(n_blocks):
                n_dealt = ends[block] - position
                target = &out[(first_block + block // n_right) * k, block % n_right * k]
                if n_dealt and squares:
                    dsyrk("U", "N", &k, &n_dealt, &one, lefts + position * k, &k, &one, target, &stride)
                elif n_dealt:
                    dgemm(
                        "N", "T", &k, &k, &n_dealt, &one, rights + position * k, &k,
                        lefts + position * k, &k, &one, target, &stride,
                    )
                position = ends[block]
            aborted = interrupted(&unheard, n_terms * k * (k // 32 + 1))
    free_scratch(&scratch)
    if aborted:
        raise_abort()


def add_rows(
    const double[:, ::1] features, const i32[::1] actions, const double[::1] factors, double[:, ::1] out
):
    """out[actions[i]] += factors[i]·features[i]."""
    cdef i64 i, j, k = features.shape[1]
    cdef const double* source
    cdef double* target
    cdef double factor
    with nogil:
        for i in range(features.shape[0]):
            if actions[i] >= 0:
                factor, source, target = factors[i], &features[i, 0], &out[actions[i], 0]
                for j in range(k):
                    target[j] += factor * source[j]


def chosen_values(
    const double[:, ::1] features, const i32[::1] actions, const double[:, ::1] weights, double[::1] out
):
    """out[i] = features[i]·weights[actions[i]], or 0 for a skipped sample."""
    cdef i64 i, k = features.shape[1]
    with nogil:
        for i in range(features.shape[0]):
            out[i] = dot(&features[i, 0], &weights[actions[i], 0], k) if actions[i] >= 0 else 0


cdef inline double dot(const double* left, const double* right, i64 n) noexcept nogil:
    cdef double[LANES] sums = [0, 0, 0, 0]
    cdef i64 j, lane
    for j in range(n // LANES):
        for lane in range(LANES):
            sums[lane] += left[j * LANES + lane] * right[j * LANES + lane]
    for j in range(n - n % LANES, n):
        sums[0] += left[j] * right[j]
    return (sums[0] + sums[2]) + (sums[1] + sums[3])


def improve(
    const double[:, ::1] q, const u8[:, ::1] allowed, double tolerance, double unit, i32[::1] actions
):
    """Move each action to the first best allowed one, if that gains over tolerance·(|best| + unit).

    `allowed` may be None. An action that is not allowed always moves. Returns the number of moves.
    """
    cdef i64 i, action, choice, n_moved = 0, n_actions = q.shape[1]
    cdef double best, value
    cdef bint masked = allowed is not None
    cdef const double* values
    with nogil:
        for i in range(q.shape[0]):
            if actions[i] < 0:
                continue
            values = &q[i, 0]
            best = -INFINITY
            if masked:
                for action in range(n_actions):
                    best = max(best, values[action] if allowed[i, action] else -INFINITY)
            else:
                best = largest(values, n_actions)
            if best - values[actions[i]] > tolerance * (fabs(best) + unit) or (
                masked and not allowed[i, actions[i]]
            ):
                # Backwards and with no early exit, which would be mispredicted.
                choice = actions[i]
                for action in range(n_actions - 1, -1, -1):
                    value = values[action] if not masked or allowed[i, action] else -INFINITY
                    choice = action if value >= best else choice
                n_moved += choice != actions[i]
                actions[i] = choice
    return n_moved


cdef inline double largest(const double* values, i64 n) noexcept nogil:
    cdef double[LANES] best = [-INFINITY, -INFINITY, -INFINITY, -INFINITY]
    cdef i64 j, lane
    for j in range(n // LANES):
        for lane in range(LANES):
            best[lane] = max(best[lane], values[j * LANES + lane])
    for j in range(n - n % LANES, n):
        best[0] = max(best[0], values[j])
    return max(max(best[0], best[2]), max(best[1], best[3]))


def all_finite(const double[:, ::1] features, const u8[::1] ignored):
    """Whether every row that is not ignored is finite."""
    cdef bint finite = True
    cdef i64 i, k = features.shape[1]
    if features.shape[0] == 0:
        return True
    with nogil:
        # A sum is finite unless one of its terms is not, or it overflows.
        if not isfinite(dense_dot(&features[0, 0], features.shape[0] * k, &features[0, 0])):
            for i in range(features.shape[0] * k):
                if not isfinite((&features[0, 0])[i]) and not ignored[i // k]:
                    finite = False
                    break
    return finite


cdef class BlockDiagonal:
    """The matrix B of basis.py. Block i has sizes[i] rows, and lies in `entries` from starts[i] on.

    Row r of the whole belongs to the weight functions[r].
    """

    cdef const i64[::1] functions, sizes, starts
    cdef double[::1] entries
    cdef i64 largest

    def __cinit__(self, functions, sizes, starts, entries):
        self.functions, self.sizes, self.starts, self.entries = functions, sizes, starts, entries
        cdef i64 i
        for i in range(self.sizes.shape[0]):
            self.largest = max(self.largest, self.sizes[i])

    def orthonormalise(self, i64 first, i64 stop, double tolerance, double noise):
        """Turn these blocks from the lower triangles of G into B, by pivoted Cholesky.

        Returns (block, rank) for each singular one, whose columns past the rank then span its null space.
        """
        cdef int size, rank, info
        cdef i64 index, i, j
        cdef double* block
        cdef double entry
        cdef Scratch scratch
        singular = []
        open_scratch(&scratch)
        cdef double* factor = <double*>reserve(&scratch, self.largest * self.largest, sizeof(double))
        cdef double* scales = <double*>reserve(&scratch, self.largest, sizeof(double))
        cdef double* work = <double*>reserve(&scratch, 2 * self.largest, sizeof(double))
        cdef int* pivots = <int*>reserve(&scratch, self.largest, sizeof(int))
        if scratch.failed:
            free_scratch(&scratch)
            raise MemoryError
        with nogil:
            for index in range(first, stop):
                size, block = self.sizes[index], &self.entries[self.starts[index]]
                if size == 1:
                    block[0] = 1 / sqrt(block[0])
                    continue
                for i in range(size):
                    scales[i] = 1 / sqrt(block[i * size + i])
                    for j in range(i + 1):
                        factor[i * size + j] = block[i * size + j] * scales[i] * scales[j]
                dpstrf("U", &size, factor, &size, pivots, &rank, &tolerance, work, &info)
                for i in range(rank, size):
                    for j in range(rank, i + 1):
                        factor[i * size + j] = i == j
                dtrtri("U", "N", &size, factor, &size, &info)
                for i in range(size):
                    for j in range(size):
                        entry = factor[j * size + i] if j >= i else 0
                        # In the features' own units, noise on a tiny one would pass for a real dependence.
                        entry = 0 if j >= rank and fabs(entry) < noise else entry
                        block[(pivots[i] - 1) * <i64>size + j] = entry * scales[pivots[i] - 1]
                if rank < size:
                    with gil:
                        singular.append((index, rank))
        free_scratch(&scratch)
        return singular

    def to_coordinates(self, const double[:, ::1] sums, double[::1] out):
        """Add Bᵀ·sums to `out`."""
        cdef i64 index, size, i, j, row = 0
        cdef const double* block
        cdef double factor
        with nogil:
            for index in range(self.sizes.shape[0]):
                size, block = self.sizes[index], &self.entries[self.starts[index]]
                for i in range(size):
                    factor = (&sums[0, 0])[self.functions[row + i]]
                    for j in range(size):
                        out[row + j] += factor * block[i * size + j]
                row += size

    def to_weights(self, const double[::1] coordinates, double[:, ::1] out):
        """Write B·coordinates, and return whether it is finite."""
        cdef i64 index, size, i, row = 0
        cdef double weight, poison = 0
        with nogil:
            for index in range(self.sizes.shape[0]):
                size = self.sizes[index]
                for i in range(size):
                    weight = dot(&self.entries[self.starts[index] + i * size], &coordinates[row], size)
                    (&out[0, 0])[self.functions[row + i]] = weight
                    poison += 0 * weight
                row += size
        return poison == 0

    def write_system(
        self, const double[:, ::1] products, double gamma, i64 first, i64 stop, double[:, ::1] out
    ):
        """Write the rows of I − γ·Bᵀ·products·B that belong to these blocks."""
        cdef int n = products.shape[0], size, height
        cdef i64 index, i, column, row = 0
        cdef double zero = 0, one = 1, factor = -gamma
        cdef double* block
        cdef Scratch scratch
        open_scratch(&scratch)
        cdef double* band = <double*>reserve(&scratch, min(n, BAND_ROWS + self.largest) * n, sizeof(double))
        if scratch.failed:
            raise MemoryError
        with nogil:
            for index in range(first):
                row += self.sizes[index]
            while first < stop:
                height = 0
                while first < stop and height < BAND_ROWS:
                    size, block = self.sizes[first], &self.entries[self.starts[first]]
                    dgemm(
                        "N", "T", &n, &size, &size, &one, <double*>&products[row + height, 0], &n,
                        block, &size, &zero, band + <i64>height * n, &n,
                    )
                    height += size
                    first += 1
                column = 0
                for index in range(self.sizes.shape[0]):
                    size, block = self.sizes[index], &self.entries[self.starts[index]]
                    if size == 1:
                        for i in range(height):
                            out[row + i, column] = band[i * n + column] * block[0] * factor
                    else:
                        dgemm(
                            "N", "N", &size, &height, &size, &factor, block, &size,
                            band + column, &n, &zero, &out[row, column], &n,
                        )
                    column += size
                for i in range(row, row + height):
                    out[i, i] += 1
                row += height
        free_scratch(&scratch)
