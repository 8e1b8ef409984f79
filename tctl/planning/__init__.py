"""From counts to MDPs, and from MDPs to values and policies."""
