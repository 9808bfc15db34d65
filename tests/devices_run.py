"""Trains and stages on whatever devices and hosts it is given. Usage: MANIFEST IMAGES OUT [PORT PROCESS]"""

import sys
from pathlib import Path

import jax

if __name__ == "__main__":
    clouds, images, out, *cluster = sys.argv[1:]
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address, 2, int(cluster[1]), coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    import zfjax

    zfjax.train(
        clouds, "pointnet", folds=2, steps=10, width=4, points=32, samples=2, upright=False, out=Path(out, "clouds")
    )
    training = zfjax.train(
        images, "vgg-simple", folds=2, steps=3, batch=8, samples=1, learning_rate=1e-4, out=Path(out, "images")
    )
    zfjax.stage(images, training.model, out=Path(out, "staged"))
