"""Finds where CSV text can be cut between rows, so that threads can parse the pieces."""

from libc.string cimport memchr

from tctl._core.runtime.types cimport i64, u8, u64


cdef inline bint is_break(u8 byte) noexcept nogil:
    return byte == c"\n" or byte == c"\r"


cdef inline i64 next_quote(const u8* text, i64 start, i64 n) noexcept nogil:
    cdef const u8* found = <const u8*>memchr(text + start, c'"', n - start)
    return n if found == NULL else found - text


cdef inline i64 after_last_break(const u8* text, i64 start, i64 stop, i64 otherwise) noexcept nogil:
    while stop > start and not is_break(text[stop - 1]):
        stop -= 1
    return stop if stop > start else otherwise


cdef bint holds_rows(
    const u8* text, i64 n, i64 cell, i64 close, u8 separator, i64 width, bint final
) noexcept nogil:
    """Whether a quoted cell spans lines that would be whole rows without the quotes, with numbers in some
    columns, and in the same ones."""
    if close - cell <= width or not (
        memchr(text + cell, c"\n", close - cell) or memchr(text + cell, c"\r", close - cell)
    ):
        return False
    cdef i64 at, n_cells = 1, line = after_last_break(text, 0, cell, 0)
    cdef u64 column, numeric = 0, first_numeric = 0, quoted = 0
    cdef bint starts = True
    for at in range(line, n + final):
        column = 1ULL << (n_cells - 1 & 63)
        if at == n or is_break(text[at]):
            if at > line:
                numeric &= ~quoted
                first_numeric = first_numeric or numeric
                if n_cells != width or not numeric or numeric != first_numeric:
                    return False
            if at > close:
                return True
            line, n_cells, numeric, starts = at + 1, 1, 0, True
        elif text[at] == separator:
            n_cells, starts = n_cells + 1, True
        elif starts and text[at] != c" " and text[at] != c"-":
            quoted |= column if at == cell else 0
            numeric |= column if c"0" <= text[at] <= c"9" else 0
            starts = False
    return False


cdef (i64, bint) scan(u8* text, i64 n, u8 separator, i64 width, bint final) noexcept nogil:
    cdef i64 quote, cell, at = 0, end = 0
    while (quote := next_quote(text, at, n)) < n:
        end = after_last_break(text, at, quote, end)
        cell, at = quote, quote + 1
        while cell > 0 and text[cell - 1] == c" ":
            cell -= 1
        if cell > 0 and text[cell - 1] != separator and not is_break(text[cell - 1]):
            continue
        text[quote] = c" "
        text[cell] = c'"'
        while (quote := next_quote(text, at, n)) + 1 < n and text[quote + 1] == c'"':
            at = quote + 2
        if quote == n:
            return end, final
        # Only a writer that quotes on purpose doubles the marks inside.
        if text[at - 1] != c'"' or at == cell + 1:
            if holds_rows(text, n, cell, quote, separator, width, final):
                return end, True
        at = quote + 1
        while at < n and text[at] == c" ":
            at += 1
        if at < n and text[at] != separator and not is_break(text[at]):
            if after_last_break(text, cell, quote, 0):
                return end, True
    # A carriage return at the very end may be half of a line end.
    return (n if final else after_last_break(text, at, n - (text[n - 1] == c"\r"), end)), False


def whole_rows(u8[::1] text, u8 separator, i64 width, bint final):
    """How many bytes are whole rows, and whether the next row has a quotation mark that swallows lines.

    `text` starts with a row of `width` cells, and is `final` if the file ends with it. Spaces before an
    opening quotation mark are moved behind it, because only a cell's first byte can open it.
    """
    cdef (i64, bint) found = (0, False)
    if len(text):
        with nogil:
            found = scan(&text[0], text.shape[0], separator, width, final)
    return found
