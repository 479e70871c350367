"""PointMTL Table 9: the numbers of transforms and of neighbours, on S3DIS Area 5.

python experiments/pointmtl_sizes.py --rows=transforms=2,transforms=3
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

BASE = recipes.POINTMTL_S3DIS
TABLES = (
    Table(
        "PointMTL Table 9",
        "transforms and neighbours, on S3DIS Area 5",
        "s3dis",
        {"OA": "oa", "mIoU": "miou"},
        rows=(
            *(Row(f"transforms={m}", BASE.replace(num_transforms=m)) for m in (2, 3, 4, 5, 6)),
            *(Row(f"neighbors={k}", BASE.replace(num_neighbors=k)) for k in (12, 18, 21, 32, 40)),
        ),
        ablation=True,
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
