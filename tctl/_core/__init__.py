"""The compiled kernels. They trust their arguments: the Python layer validates before it calls them."""

from importlib.util import find_spec

if find_spec(f"{__name__}.rows") is None:
    raise ImportError(
        "tctl's compiled kernels are missing, so this is a source checkout that has not been built. "
        "Run `pip install -e .` in it, or start Python from another folder to use an installed copy."
    )
