"""`verl.trainer.main_ppo` with a group reward, whose options are the `nashduel` section."""

from pathlib import Path
from typing import Any

import hydra
import ray
import verl
from verl.trainer import main_ppo
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import validate_config
from verl.utils.device import auto_set_device

from nashduel_service.integrations.groups.settings import check_version
from nashduel_service.integrations.verl.reward import prepare_config, reward_from

_VERSION = "0.9.1"


def run(config: Any) -> None:
    # The judges are built only where they run, since they may load models.
    reward = reward_from({**config.get("nashduel", {}), "judges": ()})
    check_version("verl", verl.__version__, _VERSION, reward.allow)
    prepare_config(reward, config)
    auto_set_device(config)
    validate_config(config, need_reference_policy(config), need_critic(config))

    from nashduel_service.integrations.verl.trainer import TaskRunner

    main_ppo.run_ppo(config, ray.remote(TaskRunner))


if __name__ == "__main__":
    defaults = str(Path(main_ppo.__file__).with_name("config"))
    hydra.main(defaults, "ppo_trainer", version_base=None)(run)()
