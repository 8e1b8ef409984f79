"""The compiled kernels. They trust their arguments: the Python layer validates before it calls them."""

import os

_FILES = os.listdir(os.path.dirname(__file__))
_BUILT = {name.partition(".")[0] for name in _FILES if name.endswith((".so", ".pyd"))}

if any(name.endswith(".pyx") and name.removesuffix(".pyx") not in _BUILT for name in _FILES):
    raise ImportError(
        "Some of tctl's compiled kernels are missing, so this is a source checkout that needs building. "
        "Run `pip install -e .` in it, or start Python from another folder to use an installed copy."
    )
