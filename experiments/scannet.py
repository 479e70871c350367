"""PointMTL Table 3: ScanNet v2. Scores the validation split and writes a test submission.

python experiments/scannet.py
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import HIDDEN_TEST, Row, Table

TABLES = (
    Table(
        "PointMTL Table 3",
        "ScanNet v2",
        "scannet",
        {"mIoU": "miou"},
        rows=(Row("PointMTL", recipes.POINTMTL_SCANNET),),
        notes=(HIDDEN_TEST,),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
