"""PointMTL Table 1 and MFNet Table 6: semantic segmentation of S3DIS, tested on Area 5.

python experiments/s3dis_area5.py --lambda_sic=0.6
python experiments/s3dis_area5.py --model=mfnet
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

TABLES = (
    Table(
        "PointMTL Table 1",
        "S3DIS, Area 5",
        "s3dis",
        {"OA": "oa", "mAcc": "macc", "mIoU": "miou"},
        rows=(Row("PointMTL", recipes.POINTMTL_S3DIS),),
        notes=("GACNet's table and chair, and its sofa and bookcase, look swapped.",),
    ),
    Table(
        "MFNet Table 6",
        "S3DIS, Area 5",
        "s3dis",
        {"OA": "oa", "mIoU": "miou"},
        rows=(
            Row("MFNet-S", recipes.MFNET_S3DIS),
            Row("GAPNet*", recipes.gapnet(recipes.MFNET_S3DIS)),
        ),
        notes=(
            "The printed header has chair before table and bookcase before sofa, but most rows "
            "follow label order. We swapped both pairs in all rows but PointNet and TGNet.",
            "DGCNN's OA is too low for its IoUs, and is probably its mAcc.",
            "The class IoUs of Grid-GCN and TGNet average 56.2 and 60.1, not the printed 57.8.",
        ),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
