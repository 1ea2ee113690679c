"""TRL's trainers around the tiny model."""

import torch
from datasets import Dataset
from transformers.trainer_callback import PrinterCallback
from trl import GRPOConfig, GRPOTrainer, RLOOConfig, RLOOTrainer

from slow.drinks import ANSWERS, PROMPTS
from slow.llama import answer_logprobs

TRAINERS = {"grpo": (GRPOTrainer, GRPOConfig), "rloo": (RLOOTrainer, RLOOConfig)}


def policy_of(trainer, answers=ANSWERS):
    """The exact probability of each answer to each prompt, not renormalised."""
    with torch.no_grad():
        return (
            answer_logprobs(trainer.model.eval(), trainer.processing_class, answers).exp().numpy()
        )


def dataset(chat=False, **columns):
    prompts = [[{"role": "user", "content": prompt}] if chat else prompt for prompt in PROMPTS]
    return Dataset.from_dict({"prompt": prompts} | columns)


def trainer_for(kind, model, reward, data=None, peft_config=None, **settings):
    trainer_class, config = TRAINERS[kind]
    small = {
        "output_dir": f"{model}/output",
        "max_steps": 150,
        "learning_rate": 5e-4,
        "num_generations": 16,
        "per_device_train_batch_size": 32,
        "max_completion_length": 4,
        "use_cpu": True,
        "bf16": False,
        "activation_checkpointing": False,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    kept = reward.settings(config) if hasattr(reward, "settings") else {}
    data = data or dataset()
    trainer = trainer_class(
        str(model), reward, config(**small | kept | settings), data, data, peft_config=peft_config
    )
    trainer.remove_callback(PrinterCallback)
    return trainer
