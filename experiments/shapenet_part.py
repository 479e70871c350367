"""PointMTL Table 4 and MFNet Table 5: part segmentation of ShapeNetPart.

python experiments/shapenet_part.py --model=pointmtl
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

TABLES = (
    Table(
        "PointMTL Table 4",
        "ShapeNetPart",
        "shapenet_part",
        {"mIoU": "miou"},
        rows=(Row("PointMTL", recipes.POINTMTL_SHAPENET),),
        notes=("mIoU is the mean over shapes. PointMTL's categories imply a class mIoU of 83.26.",),
    ),
    Table(
        "MFNet Table 5",
        "ShapeNetPart",
        "shapenet_part",
        {"mAcc": "class_miou", "mIoU": "miou"},
        rows=(
            Row("MFNet", recipes.MFNET_SHAPENET),
            Row("GAPNet", recipes.gapnet(recipes.MFNET_SHAPENET)),
        ),
        notes=("The column headed mAcc holds class mIoU, so ours is class mIoU too.",),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
