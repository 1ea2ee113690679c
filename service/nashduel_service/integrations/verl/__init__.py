"""Group rewards in verl: run this package in place of `verl.trainer.main_ppo`.

`reward` needs no verl. `trainer` and `__main__` import it.
"""
