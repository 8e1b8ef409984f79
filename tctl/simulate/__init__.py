"""Simulated users, for logs whose truth is known."""

from tctl.simulate._annotation import ACT_COLUMNS
from tctl.simulate._difficulty import Difficulty
from tctl.simulate._fit_user import FittedUser, fit_user
from tctl.simulate._restaurant import restaurant
from tctl.simulate._truth import best_policy, true_score
from tctl.simulate._tutor import right_feedback, tutor
from tctl.simulate._user import RestaurantUser

__all__ = [
    "ACT_COLUMNS",
    "Difficulty",
    "FittedUser",
    "RestaurantUser",
    "best_policy",
    "fit_user",
    "restaurant",
    "right_feedback",
    "true_score",
    "tutor",
]
