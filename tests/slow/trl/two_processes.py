"""One of two processes that train on groups split between them. It writes down what it saw."""

import json
import os
import sys
from pathlib import Path

import httpx
import torch

from nashduel_service.client import Client, UnavailableError
from nashduel_service.integrations.trl import GroupReward
from slow.trl import tiny

os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
model, url, folder = sys.argv[1:]
groups = []


def note(request):
    if request.url.path == "/v1/rewards":
        groups.append([len(prompt["texts"]) for prompt in json.loads(request.content)["prompts"]])


client = Client(url, http={"event_hooks": {"request": [note]}})
reward = GroupReward(client, objective="preference_matching")
data = tiny.dataset().select([0, 1, 0, 1, 0, 1])
settings = {"num_generations": 8, "per_device_train_batch_size": 12, "ddp_backend": "gloo"}
trainer = tiny.trainer_for("grpo", model, reward, data, **settings)
trainer.train()
rank, steps = trainer.accelerator.process_index, trainer.state.global_step
seen = {"groups": groups.copy(), "steps": steps, "tea": tiny.policy_of(trainer)[:, 0].tolist()}

# The service fails for one process alone, and neither may be left waiting.
if rank == 1:
    down = httpx.MockTransport(lambda _: httpx.Response(503))
    reward.client = Client(url, retries=0, http={"transport": down})
try:
    tiny.trainer_for("grpo", model, reward, data, **settings).train()
except UnavailableError as error:
    seen["error"] = str(error)

Path(folder, f"{rank}.json").write_text(json.dumps(seen))
# Neither may hang up while the other is still reading.
torch.distributed.barrier()
torch.distributed.destroy_process_group()
