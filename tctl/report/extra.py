"""The libraries of the `report` extra, which are imported on first use."""

import importlib
from typing import Any

from tctl.errors import InputError


def require_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"Figures and reports need {module.partition('.')[0]}. Run `pip install matplotlib Jinja2`."
        ) from None


def require_page_libraries() -> None:
    require_extra("jinja2")
    require_extra("matplotlib.figure")
