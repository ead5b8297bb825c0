"""The direct renderer: it draws the teapot scene with direct light only, using Numba.

docs/reference/direct-renderer.md describes the method.

Importing this package does not import Numba; importing `renderer` does.
"""

# This is part of a run's fingerprint. Raise it whenever pixels change.
VERSION = "4"

COMPILING_NOTICE = "The direct renderer is compiling, which takes about ten seconds on its first use."
