"""PointMTL Table 2: S3DIS with each area held out in turn, and the six confusions pooled.

python experiments/s3dis_6fold.py
python experiments/s3dis_6fold.py --rows=Area_1,Area_2
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

TABLES = (
    Table(
        "PointMTL Table 2",
        "S3DIS, six-fold",
        "s3dis",
        {"OA": "oa", "mAcc": "macc", "mIoU": "miou"},
        rows=(Row("PointMTL", recipes.POINTMTL_S3DIS, folds=recipes.AREAS),),
        notes=("RSNet, SPG and Point2Node seem to list the furniture classes in another order.",),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
