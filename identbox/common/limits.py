"""Limits on input, far above real use. The manual lists them too."""

FILE_BYTES = 1_000_000
NESTING = 32
# Keys and values of a config, after aliases and name ranges are expanded.
NODES = 200_000
EXTENDS_DEPTH = 32
EXPRESSION_CHARACTERS = 10_000
EXPRESSION_DEPTH = 150
VARIABLES = 2_000
# The values in all parameters together, and in any one array.
PARAMETER_VALUES = 1_000_000
AXES = 4
# The scalar operations that a config's vector expressions expand to.
VECTOR_TERMS = 3_000_000
# The size of a covariance matrix that differs from row to row.
VARYING_COVARIANCE = 32
RANDOM_EDGES = 25_000
BURN_IN = 10_000
CHOICES = 1_000_000
VIEWS = 1_000
ENVIRONMENTS = 1_000
SPLITS = 1_000
OFFSETS = 10_000
ROWS = 10**12
# Latent values that `sample` and a stream's `latents` hold in memory: 2 GB.
VALUES_IN_MEMORY = 250_000_000
BYTES_IN_MEMORY = 8 * VALUES_IN_MEMORY
RESOLUTION = (32, 1024)
# The observations of one view, and of all views of a row, uncompressed.
VIEW_BYTES = 64_000_000
ROW_BYTES = 4_000_000_000
# The weights of a scene's mixing networks, over all views: 400 MB.
WEIGHTS = 50_000_000
# The matrices of square mixing networks, over all views. Searching for them takes a few minutes on one core.
SEARCHED_MATRICES = 2_000
VECTOR_LENGTH = 10_000
# The size of a file that holds a table of latents.
TABLE_BYTES = 2_000_000_000
MODALITIES = 32
CAPTION_BYTES = 10_000
OBJECTS = 16
SHAPES = 1_000
MESH_BYTES = 200_000_000
MESH_TRIANGLES = 500_000
FACE_CORNERS = 20_000
WORKERS = 1_024
