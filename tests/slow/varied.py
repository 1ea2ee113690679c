"""Valid requests that draw on every operation, form of prompt and option."""

from nashduel_service.schemas.analysis import MirrorMethod
from nashduel_service.schemas.simulations import MEASURES

TABLE = {"knots": [0, 0.5, 1], "values": [0, 0.25, 1]}


class Varied:
    def __init__(self, random):
        self.random = random

    def request(self):
        """An operation's name, and a body."""
        kinds = {
            "analyze": self.analyze,
            "tournaments": dict,
            "nash": lambda: self.game() | self.estimate(),
            "bradley-terry": self.estimate,
            "preferences": self.estimate,
            "targets": self.objective,
            "samples": lambda: self.objective() | {"count": self.size(2000)},
            "diversity": self.objective,
            "rewards": self.rewards,
        }
        whole = {
            "leaderboard": self.leaderboard,
            "simulations": self.simulation,
            "labellers": self.labellers,
            "plans": self.plan,
        }
        if self.random.random() < 0.15:
            return self.pick(self.samples, self.samples, self.panel, self.without_flagged)()
        name = self.pick(*kinds, *whole, "leaderboard", "simulations", "payoff-checks")
        if name in kinds:
            most = self.pick(8, 8, 16, 40, 128)
            prompts = [self.prompt(self.size(most)) for _ in range(self.size(4000 // most))]
            return name, {"prompts": prompts, **kinds[name]()}
        return name, whole[name]() if name in whole else {"psi": self.pick("logit", "sign", TABLE)}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, most, least=1):
        """Every order of magnitude is as likely."""
        return int(least * ((most + 1) / least) ** self.random.random())

    def votes(self, n, count):
        a = self.random.integers(n, size=count)
        b = (a + self.random.integers(1, max(n, 2), count)) % n
        sides = zip(a.tolist(), b.tolist(), strict=True)
        return [{"a": a, "b": b, "winner": self.pick("a", "a", "b", "tie")} for a, b in sides]

    def rankings(self, n, count):
        return self.random.random((count, n)).argsort()[:, : self.size(n, min(n, 2))].tolist()

    def prompt(self, n):
        form = self.pick(
            lambda: {"rankings": self.rankings(n, self.size(6))},
            lambda: {"comparisons": self.votes(n, self.size(3 * n))},
            lambda: {"wins": self.random.integers(4, size=(n, n)).tolist()},
            lambda: {"probabilities": self.random.random((n, n)).round(2).tolist()},
            lambda: {"scores": self.random.integers(5, size=(3, n)).tolist()},
        )
        vectors = {
            name: (-10 * self.random.random(n)).round(2).tolist()
            for name in ("policy_logprobs", "reference_logprobs", "rewards")[: self.pick(2, 3)]
        }
        return {"responses": list(range(n)), **form(), **vectors}

    def estimate(self):
        spread = {"spread": self.random.uniform(0.5, 2), "means": {"0": 1}}
        return self.pick({}, {}, {}, {"estimate": "observed"}, spread, {"learn_prior": True})

    def game(self):
        descent = {"method": self.pick(*MirrorMethod.__args__), "tau": 0.1, "max_steps": 50}
        payoff = {"psi": self.pick("logit", "sign", TABLE)}
        return self.pick({}, {"tau": self.random.random()}, {"missing": "tie"}, descent, payoff)

    def analyze(self):
        extra = self.pick({}, {"uncertainty": True}, {"unranked": "last"}, {"misfit": True})
        return extra | ({} if "misfit" in extra else self.game()) | self.estimate()

    def objective(self):
        return self.estimate() | self.pick(
            {},
            {"objective": "conditional", "log_alpha": -5},
            {"objective": "pmo", "alpha": self.random.random()},
            {"objective": "rlhf", "beta": self.random.random()},
            {"objective": "psi_po", "psi": self.pick("identity", "logit", TABLE)},
            {"objective": "nash", "tau": self.pick(0, 0.1)},
        )

    def rewards(self):
        return self.estimate() | {
            "objective": self.pick("win_rate", "nash_rs", "preference_matching")
        }

    def leaderboard(self):
        n = self.size(60, 3)
        options = self.pick(
            {}, {"intervals": "model"}, {"intervals": "bootstrap", "resamples": 100}
        )
        options |= {"misfit": self.pick(True, False)}
        if self.pick(True, False, False):
            model = self.pick("bradley-terry", "plackett-luce")
            return {
                "prompts": [{"rankings": self.rankings(n, self.size(300, 5))}],
                "model": model,
                **options,
            }
        count = self.size(3000, 20)
        covariates = {
            f"x{i}": self.random.normal(size=count).round(2).tolist()
            for i in range(min(self.size(33) - 1, 9000 // count))
        }
        options |= {"ties": self.pick("half", "davidson"), "position": self.pick(True, False)}
        return {
            "prompts": [{"comparisons": self.votes(n, count)}],
            "covariates": covariates,
            **options,
        }

    def simulation(self):
        measures = self.random.choice(MEASURES, self.size(len(MEASURES)), replace=False).tolist()
        people = self.pick(
            {}, {"independent": True}, {"spread": 1.0, "groups": [1] * self.size(16)}
        )
        sizes = {
            "responses": self.size(40, 2),
            "labellers": self.size(50),
            "trials": self.size(500, 2),
        }
        return {"measures": measures, **people, **sizes}

    def crowd(self):
        n, people = self.size(20, 3), self.size(200, 3)
        return [
            {"comparisons": [x | {"labeller": int(self.random.integers(people))} for x in votes]}
            for votes in (self.votes(n, self.size(200, 10)) for _ in range(self.size(30)))
        ]

    def labellers(self):
        options = self.pick({}, {"max_groups": 2}, {"judge_labellers": ["0"]})
        return {"prompts": self.crowd(), **options}

    def without_flagged(self):
        name = self.pick("analyze", "targets", "leaderboard")
        return name, {"prompts": self.crowd(), "drop_flagged": True}

    def plan(self):
        sizes = [self.size(40, 2) for _ in range(self.size(40))]
        prompts = [{"responses": list(range(n)), "comparisons": self.votes(n, n)} for n in sizes]
        options = {"budget": self.size(1000), "goal": self.pick("winner", "target")}
        return {"prompts": prompts, **options, **self.pick({}, {"labellers": list("abcde")})}

    def texts(self, count):
        words = (self.random.integers(50, size=self.size(300)) for _ in range(count))
        return [" ".join(f"w{word}" for word in text) for text in words]

    def samples(self):
        fields, most = self.pick(["texts"], ["texts", "baseline_texts"]), self.pick(8, 16, 100)
        count = self.size(400 // most)
        prompts = [{name: self.texts(self.size(most)) for name in fields} for _ in range(count)]
        return "diversity", {"prompts": prompts}

    def panel(self):
        judges = [{"name": f"judge {number}"} for number in range(self.size(5))]
        shapes = [(len(judges), self.size(128, 2)) for _ in range(self.size(8))]
        prompts = [{"judge_scores": self.random.normal(size=shape).tolist()} for shape in shapes]
        return "rewards", {"prompts": prompts, "panel": judges, "objective": "win_rate"}
