"""A small set network over the anchor features of `zfjax.ops.invariants`."""

import flax.linen as nn
from jaxtyping import Array, Float


class AnchorNet(nn.Module):
    """Each anchor is read alone, then again in the light of all the others, and the readings are averaged."""

    width: int = 64

    @nn.compact
    def __call__(self, features: Float[Array, "clouds anchors features"]) -> Float[Array, " clouds"]:
        def dense(name: str, x: Array, width: int = self.width) -> Array:
            layer = nn.Dense(width, kernel_init=nn.initializers.lecun_uniform(), name=name)
            return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], width)

        alone = nn.relu(dense("anchor", features))
        informed = nn.relu(dense("own", alone) + dense("context", alone.mean(1))[:, None])
        pooled = nn.relu(dense("reading", informed)).mean(1)
        return dense("output", nn.gelu(dense("cloud", pooled, 2 * self.width)), 1)[:, 0]
