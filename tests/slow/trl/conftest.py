import json
import subprocess
from itertools import product

import pytest

from nashduel_service.client import Client
from servers import COMMAND, serving
from slow.trl import tiny


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny.build(folder)
    return folder


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """Of a service whose judge was trained on votes that split 60 to 40."""
    folder = tmp_path_factory.mktemp("judge")
    prompts = [*tiny.PROMPTS, *(f"drink {number} ?" for number in range(30))]
    votes = [
        {"prompt": prompt, "chosen": chosen, "rejected": rejected}
        for prompt in prompts
        for chosen, rejected in [tiny.ANSWERS] * 6 + [tiny.ANSWERS[::-1]] * 4
    ]
    # Without votes against other strings, a policy collapses onto any that the judge overrates.
    words = " ".join(tiny.ANSWERS).split()
    strings = {" ".join(some) for length in (1, 2, 3) for some in product(words, repeat=length)}
    votes += [
        {"prompt": prompt, "chosen": tiny.ANSWERS[1], "rejected": other}
        for prompt in prompts[:5]
        for other in sorted(strings - set(tiny.ANSWERS))
    ]
    (folder / "votes.jsonl").write_text("\n".join(map(json.dumps, votes)))
    command = [COMMAND, "train", "votes.jsonl", "-o", "judge", "--kind", "reward"]
    subprocess.run(command, cwd=folder, check=True)
    with serving(model=folder / "judge") as server, Client(str(server.client.base_url)) as client:
        yield client
