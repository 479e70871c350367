"""MFNet Table 7: Semantic3D. Scores two validation scans and writes a reduced-8 submission.

python experiments/semantic3d.py
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import HIDDEN_TEST, Row, Table

TABLES = (
    Table(
        "MFNet Table 7",
        "Semantic3D, reduced-8",
        "semantic3d",
        {"OA": "oa", "mIoU": "miou"},
        rows=(
            Row("MFNet-S", recipes.MFNET_SEMANTIC3D),
            Row("GAPNet*", recipes.gapnet(recipes.MFNET_SEMANTIC3D)),
        ),
        notes=(
            HIDDEN_TEST,
            "The printed PointNet row repeats S3DIS figures from Table 6, so we leave it out.",
            "RandLA-Net, whose frame MFNet-S uses, has 77.4 mIoU here and is not in the table.",
        ),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
