"""Large batches on JAX's default device beside the CPU. It needs JAX and NumPy alone."""

from dataclasses import replace

import jax
import numpy as np

import nashduel as nd
from harness import Row, measure_kernel, shares

BATCHES = {8: 1_000_000, 32: 100_000}
GOAL = 20


def on_each_device():
    device, cpu = jax.devices()[0], jax.devices("cpu")[0]
    for n, prompts in BATCHES.items():
        p = shares(n, 5, prompts)
        # Shares serve as wins, since a fit does not depend on their scale.
        for kernel in (nd.nash, nd.bradley_terry, nd.tournament):
            work = f"`{kernel.__name__}`, {prompts:,} prompts of {n}, on {device.device_kind}"
            with jax.enable_x64(True), nd.layout("cache"):
                expected, *costs = measure_kernel(kernel, jax.device_put([p], cpu))
            row = Row(work, "the CPU", costs[0], costs[0], None, *costs[1:])
            if device != cpu:
                with jax.enable_x64(device.platform != "tpu"):
                    found, time, compile_time, memory = measure_kernel(kernel, jax.device_put([p]))
                np.testing.assert_allclose(found[0], expected[0], atol=1e-3)
                row = replace(row, time=time, goal=GOAL, compile_time=compile_time, memory=memory)
            yield row


SUITES = [on_each_device]
