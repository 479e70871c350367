"""PointMTL Table 5 and MFNet Table 4: classification of ModelNet40.

python experiments/modelnet40.py --model=pointmtl
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

COLUMNS = {"mAcc": "macc", "OA": "oa"}
TABLES = (
    Table(
        "PointMTL Table 5",
        "ModelNet40",
        "modelnet40",
        COLUMNS,
        rows=(Row("PointMTL", recipes.POINTMTL_MODELNET40),),
        notes=("PointMTL, PointNet++, PointWeb, PointConv and PointASNL are given normals.",),
    ),
    Table(
        "MFNet Table 4",
        "ModelNet40",
        "modelnet40",
        COLUMNS,
        rows=(
            Row("MFNet", recipes.MFNET_MODELNET40),
            Row("GAPNet", recipes.gapnet(recipes.MFNET_MODELNET40)),
        ),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
