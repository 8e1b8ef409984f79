"""The restaurant user's Bayesian network, summed out into a table of transition probabilities.

This is the only statement of how a turn goes: sampling and exact evaluation both read the table. A turn has
three stages: the user acts (`act_chance`), the channel distorts (`add_hearings`) and the system takes note
(`take_note`). The goal is summed out too, since all that matters of a value is whether it is the goal's.
"""

import numpy as np

from .types cimport i32, i64, u8


cpdef enum SystemAct:
    GREET
    ASK
    CONFIRM
    IMPLICIT
    CLOSE


cpdef enum Belief:
    EMPTY
    FILLED_RIGHT
    FILLED_WRONG
    CONFIRMED_RIGHT
    CONFIRMED_WRONG


cdef enum:
    N_SLOTS = 3
    ALL_SLOTS = 7  # a set of slots has one bit for each
    NO_SLOT = -1
    MOST_TIMES = 2  # a slot counts as given never, once, or more often
    MAX_STATES = 15 * 15 * 15
    MAX_OUTCOMES = 1 + 6 * 4 * 4  # the end, and what one turn can do to the checked slot and the other two


cdef struct User:
    double hang_up[3]
    double silence
    double open_answer[3]
    double answer
    double volunteer
    double slip
    double notice
    double correct
    double reject
    double confuse
    double flip


cdef struct Slots:
    u8 belief[3]
    u8 times_given[3]


cdef struct Prompt:
    int act
    int asked  # the slot whose value the system wants
    int checked  # the slot whose value it reads back


cdef struct Table:
    Slots* states
    i32* number  # by the slots, packed; -1 until a state is reached
    i64* last_entry  # by state; where it last stood in `successor`
    i32* successor
    double* probability
    i64 n_states
    i64 n_entries
    i64 row_start


cdef inline double either(bint happens, double chance) noexcept nogil:
    return chance if happens else 1 - chance


cdef Prompt prompt_of(const Slots* slots, int act, int slot) noexcept nogil:
    cdef Prompt prompt = Prompt(act, NO_SLOT, NO_SLOT)
    cdef int other
    if act == ASK:
        prompt.asked = slot
    elif act == CONFIRM:
        prompt.checked = slot
    elif act == IMPLICIT:
        if slots.belief[slot] != EMPTY:
            prompt.checked = slot
        for other in range(N_SLOTS):
            if other != slot and slots.belief[other] == EMPTY:
                prompt.asked = other
                break
    return prompt


cdef double end_chance(const User* user, const Slots* slots, int act, int slot) noexcept nogil:
    if act == CLOSE:
        return 1
    if act == GREET:
        return user.hang_up[max(slots.times_given[0], slots.times_given[1], slots.times_given[2])]
    return user.hang_up[slots.times_given[slot]]


cdef double act_chance(
    const User* user, const Slots* slots, Prompt prompt, bint denies, int given
) noexcept nogil:
    """The chance that a user who responds denies the value read back, or not, and gives these slots."""
    cdef double chance, gives
    cdef int slot
    if prompt.checked == NO_SLOT:
        chance = 0
    elif slots.belief[prompt.checked] in (FILLED_RIGHT, CONFIRMED_RIGHT):
        chance = user.slip
    else:
        chance = 1 - user.slip if prompt.act == CONFIRM else user.notice
    chance = either(denies, chance)

    for slot in range(N_SLOTS):
        if prompt.act == GREET:
            gives = user.open_answer[slots.times_given[slot]]
        elif slot == prompt.checked:
            gives = user.correct if denies else 0
        elif slot == prompt.asked and not denies:
            gives = user.answer
        else:
            gives = user.volunteer if slots.times_given[slot] == 0 else 0
        chance *= either(given >> slot & 1, gives)
    return chance


cdef Slots take_note(Slots slots, Prompt prompt, bint denial, int given, int confused) noexcept nogil:
    """The slots once the system has heard a denial, or none, and some values."""
    cdef int slot = prompt.checked
    if slot != NO_SLOT:
        if denial:
            slots.belief[slot] = EMPTY
        elif slots.belief[slot] in (FILLED_RIGHT, FILLED_WRONG):
            slots.belief[slot] += CONFIRMED_RIGHT - FILLED_RIGHT
    for slot in range(N_SLOTS):
        if given >> slot & 1:
            slots.belief[slot] = FILLED_WRONG if confused >> slot & 1 else FILLED_RIGHT
    return slots


cdef void add_hearings(
    Table* table, const User* user, Slots slots, Prompt prompt, bint denies, int given, double chance
) noexcept nogil:
    """Add every way in which one act of the user can be heard."""
    cdef int slot, confused
    cdef double heard
    # A yes can be misheard as a no, but an objection that was never made cannot be heard.
    cdef double flip = user.flip if denies or prompt.act == CONFIRM else 0
    for slot in range(N_SLOTS):
        slots.times_given[slot] = min(slots.times_given[slot] + (given >> slot & 1), MOST_TIMES)
    add(table, slots, chance * user.reject)
    for confused in range(ALL_SLOTS + 1):
        if confused & ~given:
            continue
        heard = chance * (1 - user.reject)
        for slot in range(N_SLOTS):
            if given >> slot & 1:
                heard *= either(confused >> slot & 1, user.confuse)
        add(table, take_note(slots, prompt, denies, given, confused), heard * (1 - flip))
        add(table, take_note(slots, prompt, not denies, given, confused), heard * flip)


cdef void add_turn(Table* table, const User* user, Slots slots, int act, int slot) noexcept nogil:
    cdef Prompt prompt = prompt_of(&slots, act, slot)
    cdef double chance, ends = end_chance(user, &slots, act, slot)
    cdef int denies, given
    table.row_start = table.n_entries
    table.successor[table.n_entries] = -1
    table.probability[table.n_entries] = ends
    table.n_entries += 1
    add(table, slots, (1 - ends) * user.silence)
    for denies in range(2):
        for given in range(ALL_SLOTS + 1):
            chance = (1 - ends) * (1 - user.silence) * act_chance(user, &slots, prompt, denies, given)
            if chance > 0:
                add_hearings(table, user, slots, prompt, denies, given, chance)


cdef inline i32 number_of(Table* table, Slots slots) noexcept nogil:
    cdef int slot, key = 0
    for slot in range(N_SLOTS):
        key = 15 * key + 3 * slots.belief[slot] + slots.times_given[slot]
    if table.number[key] < 0:
        table.number[key] = table.n_states
        table.states[table.n_states] = slots
        table.n_states += 1
    return table.number[key]


cdef inline void add(Table* table, Slots slots, double chance) noexcept nogil:
    if chance <= 0:
        return
    cdef i32 state = number_of(table, slots)
    if table.last_entry[state] < table.row_start:
        table.last_entry[state] = table.n_entries
        table.successor[table.n_entries] = state
        table.probability[table.n_entries] = 0
        table.n_entries += 1
    table.probability[table.last_entry[state]] += chance


def tabulate(User user, const i32[:, ::1] actions):
    """The hidden states that a user can reach from the start, and the outcomes of each action in each.

    An action is a row (system act, slot). Returns the states, each as a row of beliefs and a row of times
    given, then `first`, `successor` and `probability` as episodes.pyx describes them.
    """
    cdef i64 action, state = 0, n_actions = actions.shape[0]
    cdef u8[:, ::1] states = np.zeros((MAX_STATES, sizeof(Slots)), np.uint8)
    cdef i32[::1] number = np.full(MAX_STATES, -1, np.int32)
    cdef i64[::1] last_entry = np.full(MAX_STATES, -1, np.int64)
    cdef i64[::1] first = np.zeros(MAX_STATES * n_actions + 1, np.int64)
    cdef i32[::1] successor = np.empty(MAX_STATES * n_actions * MAX_OUTCOMES, np.int32)
    cdef double[::1] probability = np.empty(successor.shape[0])
    cdef Table table = Table(
        <Slots*>&states[0, 0], &number[0], &last_entry[0], &successor[0], &probability[0], 0, 0, 0
    )
    with nogil:
        number_of(&table, table.states[0])
        while state < table.n_states:
            for action in range(n_actions):
                add_turn(&table, &user, table.states[state], actions[action, 0], actions[action, 1])
                first[state * n_actions + action + 1] = table.n_entries
            state += 1
    return (
        np.array(states[:state]).reshape(state, 2, N_SLOTS),
        np.array(first[:state * n_actions + 1]),
        np.array(successor[:table.n_entries]),
        np.array(probability[:table.n_entries]),
    )
