"""PointMTL Table 7: what MTE, GSF and SIC each add on S3DIS Area 5.

python experiments/pointmtl_modules.py --num_seeds=3
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

BASE = recipes.POINTMTL_S3DIS
TABLES = (
    Table(
        "PointMTL Table 7",
        "modules, on S3DIS Area 5",
        "s3dis",
        {"mIoU": "miou"},
        rows=(
            Row("a", BASE.replace(num_transforms=0, gsf=False, sic="none"), "(a) Baseline"),
            Row("b", BASE.replace(gsf=False, sic="none"), "(b) MTE"),
            Row("c", BASE.replace(sic="none"), "(c) MTE, GSF"),
            Row("d", BASE.replace(sic="euclidean"), "(d) MTE, GSF, Euclidean SIC"),
            Row("e", BASE.replace(sic="cosine"), "(e) MTE, GSF, cosine SIC"),
            Row("f", BASE, "(f) MTE, GSF, HSIC"),
            Row("g", BASE.replace(gsf=False), "(g) MTE, HSIC"),
        ),
        ablation=True,
        notes=("The paper defines neither its baseline nor its Euclidean and cosine losses.",),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
