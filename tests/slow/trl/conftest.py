import json
import subprocess
from itertools import product

import pytest

from nashduel_service.client import Client
from servers import COMMAND, serving
from slow import drinks, llama


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    llama.build(folder)
    return folder


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Of a service whose judge was trained on votes that split 60 to 40."""
    folder = tmp_path_factory.mktemp("judge")
    prompts = [*drinks.PROMPTS, *(f"drink {number} ?" for number in range(30))]
    votes = [
        {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        for prompt in prompts
        for chosen, rejected in [drinks.ANSWERS] * 6 + [drinks.ANSWERS[::-1]] * 4
    ]
    # Without votes against other strings, a policy collapses onto any that the judge overrates.
    words = " ".join(drinks.ANSWERS).split()
    strings = {" ".join(some) for length in (1, 2, 3) for some in product(words, repeat=length)}
    votes += [
        {"prompt": prompt, "chosen": drinks.ANSWERS[1], "rejected": other}
        for prompt in prompts[:5]
        for other in sorted(strings - set(drinks.ANSWERS))
    ]
    (folder / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    command = [COMMAND, "train", "votes.jsonl", "-o", "judge", "--kind", "reward"]
    subprocess.run(command, cwd=folder, check=True)
    with serving(model=folder / "judge") as server, Client(str(server.client.base_url)) as client:
        yield client
