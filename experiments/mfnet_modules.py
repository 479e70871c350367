"""MFNet Table 1: adding each module to GAPNet in turn, on ModelNet40.

python experiments/mfnet_modules.py
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

BASE = recipes.MFNET_MODELNET40
TABLES = (
    Table(
        "MFNet Table 1",
        "modules, on ModelNet40",
        "modelnet40",
        {"mAcc": "macc", "OA": "oa"},
        rows=(
            Row("Base Model", recipes.gapnet(BASE), "GAPNet"),
            Row(
                "Step 1", BASE.replace(rbf=False, spp=False, senet=False), "With coordinate channel"
            ),
            Row("Step 2", BASE.replace(spp=False, senet=False), "With RBFLayer"),
            Row("Step 3", BASE.replace(senet=False), "With SPP"),
            Row("Step 4", BASE, "With SENet"),
        ),
        ablation=True,
        notes=(
            "The paper's text credits SENet with the 0.4 OA that its table gives to SPP.",
            "Step 1 swaps in the paper's whole layer, whose two scores are not rectified.",
        ),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
