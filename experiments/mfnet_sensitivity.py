"""MFNet Table 2: how neighbours (k) and RBF centres (t) affect ModelNet40 accuracy.

python experiments/mfnet_sensitivity.py
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table

BASE = recipes.MFNET_MODELNET40
TABLES = (
    Table(
        "MFNet Table 2",
        "neighbours and RBF centres, on ModelNet40",
        "modelnet40",
        {"mAcc": "macc", "OA": "oa"},
        rows=(
            *(Row(f"k={k}", BASE.replace(num_neighbors=k)) for k in (10, 20, 40)),
            *(Row(f"t={t}", BASE.replace(num_centers=t)) for t in (20, 40, 80)),
        ),
        ablation=True,
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
