from tctl._core.runtime.types cimport u64


cdef extern from *:
    """
    #ifdef _MSC_VER
    #include <intrin.h>
    static inline int tctl_lowest_bit(unsigned __int64 bits) {
        unsigned long place;
        _BitScanForward64(&place, bits);
        return (int)place;
    }
    #else
    #define tctl_lowest_bit __builtin_ctzll
    #endif
    """
    # The place of the lowest bit that is set. Some bit must be.
    int lowest_bit "tctl_lowest_bit"(u64 bits) noexcept nogil
