"""The papers' batch learning step, run through LSPI."""

import numpy as np

from tctl._types import Floats
from tctl.planning.graph import Graph


def lspi_q(
    graph: Graph,
    edge_count: Floats,
    gamma: float,
    value: Floats,
    total_ending_value: Floats,
    max_iter: int,
    n_threads: int | None,
) -> Floats:
    """Each pair's Q under the reward γ·P̂(s') − P̂(s), on a one-hot basis. Each edge is one weighted sample."""
    from scipy import sparse

    from tctl.planning.lspi import lspi

    state, action = graph.pair_state[graph.edge_pair], graph.pair_action[graph.edge_pair]
    done = np.arange(graph.n_edges) >= graph.n_inner
    next_state = np.concatenate([graph.successor, state[done]])
    after = np.concatenate([value[graph.successor], total_ending_value / edge_count[done]])
    logged = np.zeros((graph.n_states, graph.n_actions), np.bool_)
    logged[graph.pair_state, graph.pair_action] = True
    basis = sparse.eye_array(graph.n_states, format="csr")
    weights = lspi(
        basis[state],
        action,
        gamma * after - value[state],
        basis[next_state],
        done,
        gamma,
        sample_weight=edge_count,
        next_allowed=logged[next_state],
        max_iter=max_iter,
        n_threads=n_threads,
    ).weights
    return weights[graph.pair_action, graph.pair_state]
