"""Reading logs. pyarrow is imported only when one is read."""

from tctl.io.log import read

__all__ = ["read"]
