"""MFNet Table 3: heads, neighbours and widths on ShapeNetPart.

python experiments/mfnet_part_sensitivity.py
"""

from pointmtl_tf import recipes, script
from pointmtl_tf.tables import Row, Table


def row(number: int, heads: int, k: int, c1: tuple[int, int], c2: tuple[int, int]) -> Row:
    """`c1` and `c2` hold the widths of the first and the second MFEL."""
    recipe = recipes.MFNET_SHAPENET.replace(
        num_heads=heads, num_neighbors=k, edge_widths=c1, coordinate_widths=c2
    )
    return Row(str(number), recipe, f"({number}) h={heads}, k={k}, C1={c1}, C2={c2}")


TABLES = (
    Table(
        "MFNet Table 3",
        "heads, neighbours and widths, on ShapeNetPart",
        "shapenet_part",
        {"mAcc": "point_accuracy", "mIoU": "miou"},
        rows=(
            row(1, 1, 30, (64, 256), (16, 128)),
            row(2, 2, 40, (32, 128), (16, 128)),
            row(3, 2, 30, (32, 128), (16, 128)),
            row(4, 2, 30, (16, 128), (16, 32)),
            row(5, 2, 10, (32, 128), (16, 128)),
            row(6, 4, 30, (16, 128), (16, 32)),
        ),
        ablation=True,
        notes=(
            "The column headed mAcc fits the mean point accuracy of shapes, so ours is that.",
            "The method section sets k = 30, but the headline 85.4 is row (2), with k = 40.",
        ),
    ),
)

if __name__ == "__main__":
    script.run_tables(TABLES, __doc__)
