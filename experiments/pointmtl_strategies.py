"""PointMTL Table 8: ways to sample centres and to merge branches, on S3DIS Area 5.

python experiments/pointmtl_strategies.py --rows=random,fps
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

BASE = recipes.POINTMTL_S3DIS
TABLES = (
    Table(
        "PointMTL Table 8",
        "sampling and aggregation, on S3DIS Area 5",
        "s3dis",
        {"OA": "oa", "mIoU": "miou"},
        rows=(
            Row("random", BASE.replace(sampler="random"), "Random sampling"),
            Row("fps", BASE, "Farthest point sampling"),
            Row("sum", BASE.replace(aggregation="sum"), "Direct summation"),
            Row("concat", BASE.replace(aggregation="concat"), "Concatenation and MLP"),
            Row("gated", BASE.replace(aggregation="gated"), "General gated strategy"),
            Row("gff", BASE, "The paper's gates (Eq. 7)"),
        ),
        ablation=True,
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
