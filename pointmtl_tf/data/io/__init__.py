"""Users' point-cloud files in, and labelled copies out. `docs/files.md` lists the formats.

Wherever `columns` appears, it names the columns of a text or NumPy table, such as
`["x", "y", "z", "r", "g", "b", "label"]`; formats that name their own fields ignore it.
"""

from pointmtl_tf.data.io import formats
from pointmtl_tf.data.io.clouds import (
    SHAPE_POINTS,
    inspect,
    read,
    read_labelled,
    read_shape,
    sample_shape,
    scan,
    scan_arrays,
)
from pointmtl_tf.data.io.copies import check_output, labelled_suffix, write_labelled
from pointmtl_tf.data.io.ids import CONFIDENCE_NAMES
from pointmtl_tf.data.io.reading import CHUNK_POINTS, NO_LABEL, UNITS, Chunk, Reading, Summary

__all__ = [
    "CHUNK_POINTS",
    "CONFIDENCE_NAMES",
    "NO_LABEL",
    "SHAPE_POINTS",
    "SUFFIXES",
    "UNITS",
    "Chunk",
    "Reading",
    "Summary",
    "check_output",
    "inspect",
    "labelled_suffix",
    "read",
    "read_labelled",
    "read_shape",
    "sample_shape",
    "scan",
    "scan_arrays",
    "write_labelled",
]

SUFFIXES = tuple(formats.BY_SUFFIX)
