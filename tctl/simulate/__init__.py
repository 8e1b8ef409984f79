"""Simulated users, for logs whose truth is known."""

from tctl.simulate._restaurant import restaurant
from tctl.simulate._truth import best_policy, true_score
from tctl.simulate._user import RestaurantUser

__all__ = ["RestaurantUser", "best_policy", "restaurant", "true_score"]
