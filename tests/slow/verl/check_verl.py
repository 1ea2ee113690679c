"""verl's own trainer, on Ray and TransferQueue, with the tiny model: `make check-verl`.

Its configuration, data set, agent loop, reward loop, replay buffer, advantages and loss are verl's.
Its engines need a GPU, so `cpu_engines.py` stands in for them.
"""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import verl.trainer
from datasets import Dataset
from hydra import compose, initialize_config_dir

from docs.manual import ROOT, steps
from nashduel_service.client import InputError
from nashduel_service.integrations.verl.__main__ import run
from servers import serving
from slow import drinks, llama
from slow.deployment.programs import require_loopback_alone

PACKAGE, ENGINES = "nashduel_service.integrations.verl", "slow.verl.cpu_engines"
ROLLOUT, ACTOR = "actor_rollout_ref.rollout", "actor_rollout_ref.actor"
REQUIRED = ["algorithm.adv_estimator=grpo", "algorithm.norm_adv_by_std_in_grpo=False"]
JUDGE = "+nashduel.judges={_target_:hydra.utils.get_object,path:slow.drinks.SIXTY_FORTY}"
(COMMAND,) = (
    step.code for step in steps(ROOT / "docs/reference/trainers.md") if PACKAGE in step.code
)
IN_THE_MANUAL = re.findall(r"\S+=\S+", COMMAND)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    require_loopback_alone()
    folder = tmp_path_factory.mktemp("verl")
    llama.build(folder)
    rows = [
        {
            "prompt": [{"role": "user", "content": prompt}],
            "data_source": "drinks",
            "reward_model": {"ground_truth": "tea"},
            "extra_info": {"index": index, "rubric": "hot", "baseline_texts": ["black coffee"]},
        }
        for index, prompt in enumerate(drinks.PROMPTS)
    ]
    Dataset.from_list(rows).to_parquet(data := folder / "prompts.parquet")
    return f"""
        data.train_files={data} data.val_files={data} data.train_batch_size=2
        data.max_prompt_length=8 data.max_response_length=4 data.dataloader_num_workers=0
        actor_rollout_ref.model.path={folder} {ROLLOUT}.name=vllm {ROLLOUT}.n=16
        {ROLLOUT}.agent.num_workers=1 {ROLLOUT}.val_kwargs.n=2 reward.num_workers=1
        {ACTOR}.ppo_mini_batch_size=2 {ACTOR}.use_dynamic_bsz=True
        transfer_queue.backend.SimpleStorage.num_data_storage_units=1
        trainer.total_epochs=1000 trainer.n_gpus_per_node=1 trainer.logger=[file]
        ray_kwargs.ray_init.num_cpus=8 +ray_kwargs.ray_init.include_dashboard=False
    """.split()


@pytest.fixture(scope="module")
def url():
    with serving(idle_warm_responses=0) as server:
        yield str(server.client.base_url)


@pytest.fixture
def train(small, url, tmp_path):
    """Runs the command, and gives verl's log by metric."""

    def train(*overrides):
        file, log = tmp_path / "log.jsonl", defaultdict(list)
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "VERL_FILE_LOGGER_PATH": str(file)}
        environment["VERL_USE_EXTERNAL_MODULES"] = ENGINES
        command = [sys.executable, "-m", PACKAGE, *small, *overrides, f"++nashduel.url={url}"]
        ran = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )
        assert not ran.returncode, ran.stderr[-8000:]
        for line in file.read_text().splitlines():
            for name, value in json.loads(line)["data"].items():
                log[name].append(value)
        return log

    return train


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([*REQUIRED, "+nashduel.objective=preference_matching"], drinks.SPLIT),
        (IN_THE_MANUAL, drinks.NASH),
    ],
    ids=["matching", "self-play"],
)
def test_each_objective_ends_at_its_own_policy(train, overrides, expected):
    log = train(*overrides, JUDGE, "trainer.total_training_steps=60", "trainer.test_freq=60")
    policy = np.reshape([log[f"actor/p{place}"][-1] for place in range(4)], (2, 2))
    print(f"tea {policy[:, 0].round(3)}, coffee {policy[:, 1].round(3)}")
    np.testing.assert_allclose(policy, [[expected, 1 - expected]] * 2, atol=0.02)
    rates = log["nashduel/baseline_win_rate"]
    assert np.mean(rates[-20:]) == pytest.approx(0.5 + 0.1 * expected, abs=0.01)
    assert len(log["val-core/nashduel/baseline_win_rate"]) == 2
    assert set(log["nashduel/failed_groups"]) == {0}
    assert len(log["nashduel/vendi"]) == 60


def test_asynchronously_with_padding_columns_and_a_reward_of_verls_own(train):
    own = "reward.custom_reward_function"
    log = train(
        *("algorithm.adv_estimator=grpo", "+nashduel.objective=win_rate"),
        JUDGE.replace("slow.drinks.SIXTY_FORTY", f"{ENGINES}.needs_its_columns"),
        *(f"{own}.path=pkg://{ENGINES}", f"{own}.name=bonus"),
        *(f"{ROLLOUT}.top_p=0.95", f"{ACTOR}.ppo_mini_batch_size=3"),
        *("trainer.v1.trainer_mode=colocate_async", "trainer.total_training_steps=3"),
    )
    assert log["critic/score/mean"] == pytest.approx([10.5] * 3)
    assert min(log["critic/advantages/max"]) > 0


@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("algorithm.adv_estimator=gae", "\n  algorithm.adv_estimator"),
        ("algorithm.norm_adv_by_std_in_grpo=True", "\n  algorithm.norm_adv"),
        ("algorithm.filter_groups.enable=True", "\n  algorithm.filter_groups"),
        ("algorithm.use_kl_in_reward=True", "\n  algorithm.kl_ctrl"),
        ("algorithm.rollout_correction.rollout_rs=token_k1", "\n  algorithm.rollout_correction"),
        ("trainer.use_v1=False", "legacy trainer"),
        (f"{ACTOR}.loss_agg_mode=seq-mean-token-mean", f"\n  {ACTOR}.loss_agg_mode"),
        (f"{ACTOR}.policy_loss.loss_mode=gspo", f"\n  {ACTOR}.policy_loss"),
        (f"{ACTOR}.entropy_coeff=0.01", f"\n  {ACTOR}.entropy_coeff"),
        (f"{ACTOR}.use_kl_loss=True", f"\n  {ACTOR}.use_kl_loss"),
        (f"{ROLLOUT}.top_p=0.9", f"\n  {ROLLOUT}.top_p"),
        (f"{ROLLOUT}.top_k=20", f"\n  {ROLLOUT}.top_k"),
        (f"{ROLLOUT}.ignore_eos=True", f"\n  {ROLLOUT}.ignore_eos"),
        (f"{ROLLOUT}.n=1", "at least 2"),
        ("+nashduel.tua=1", "no option 'tua'"),
    ],
    ids=lambda value: value.strip().rpartition(".")[2],
)
def test_a_wrong_setting_is_refused_before_any_worker_starts(small, override, complaint):
    with initialize_config_dir(str(Path(verl.trainer.__path__[0], "config")), version_base=None):
        config = compose(
            "ppo_trainer", [*small, *IN_THE_MANUAL, "nashduel.objective=nash_rs", override]
        )
    with pytest.raises(InputError, match=complaint):
        run(config)
