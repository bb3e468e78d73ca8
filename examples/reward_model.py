"""A reward model from ranked lists of answers. It also learns which kinds of answer people disagree about."""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from rankjax import neural
from rankjax.distributions import NormalRanking


class Reward(eqx.Module):
    """From one answer's embedding to its reward and, if asked, how much opinions of it vary."""

    mlp: eqx.nn.MLP

    def __call__(self, embedding: jax.Array) -> jax.Array | tuple[jax.Array, jax.Array]:
        output = self.mlp(embedding)
        return output[0] if len(output) == 1 else (output[0], jnp.exp(output[1]))


keys = jax.random.split(jax.random.key(0), 4)
embeddings = jax.random.normal(keys[0], (3000, 5, 8))  # prompt, answer, feature
reward, disagreement = embeddings[..., 0] + jnp.abs(embeddings[..., 1]), jnp.exp(embeddings[..., 2])
lists = neural.Lists(embeddings, NormalRanking(reward, disagreement).sample(keys[1]))
training, validation, test = lists[:2000], lists[2000:2400], lists[2400:]

held_out = {}
for likelihood, outputs in (("normal", 2), ("plackett-luce", 1)):
    network = Reward(eqx.nn.MLP(8, outputs, 32, 1, key=keys[2]))
    found = neural.train(network, training, optax.adam(0.01), key=keys[3], likelihood=likelihood, validation=validation)
    held_out[likelihood] = float(eqx.filter_jit(neural.log_prob)(found.network, test, likelihood).mean())
    print(f"{likelihood}: held-out log-probability {held_out[likelihood]:.3f} for each list")
