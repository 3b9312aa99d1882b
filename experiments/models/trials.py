from django.contrib.postgres.fields import ArrayField
from django.db import models

from experiments.models.environments import StoredEnvironment

# Increment it when the objective, a summary or a precomputed curve changes for the same trials.
# The next upgrade then recomputes them: see `experiments.upgrades.derived_data`.
DERIVATION_REVISION = 1


class TrialSet(models.Model):
    """Trials 0, 1, 2, … of one set of inputs. Experiments with the same inputs share one.

    Every index below `dispatched_count` is either stored or in exactly one batch.
    """

    # The hash of the inputs; null where the trials are not to be reused.
    key = models.CharField(max_length=64, unique=True, null=True)  # noqa: DJ001

    environment = models.ForeignKey(StoredEnvironment, models.PROTECT)
    agent = models.JSONField()
    episodes = models.PositiveIntegerField()
    max_steps = models.PositiveIntegerField()
    seed = models.BigIntegerField()
    evaluation = models.JSONField(null=True)
    # "algorithm@revision". Only a worker that has this revision claims the work.
    learner = models.TextField()

    source = models.TextField()  # The distribution and version that the learner came in.
    # The names of the learner's custom metrics. This field, and `own`, `final_own` and `endings`
    # of Trial, are named as in the archive format and the API.
    own_columns = ArrayField(models.TextField())
    discount = models.FloatField(default=1.0, db_default=1.0)  # The environment's; 1 is none.

    # Derived from the environment's objective by `trial_sets.get_objective_fields`.
    primary_metric = models.TextField(default="return", db_default="return")
    has_goal = models.BooleanField()  # Whether `primary_metric` is "steps".
    optimal_steps = models.FloatField(null=True)
    target_steps = models.FloatField(null=True)  # With `has_goal`, the least attainable mean steps.
    min_reward = models.FloatField(default=0.0, db_default=0.0)  # Of one step.
    max_reward = models.FloatField(default=0.0, db_default=0.0)
    reward_bounds = models.JSONField(default=dict, db_default={})  # Of `get_reward_bounds`.
    # The DERIVATION_REVISION of these fields, and of its success flags, curves and summaries.
    derivation_revision = models.PositiveSmallIntegerField(default=0, db_default=0)

    dispatched_count = models.PositiveIntegerField(default=0)
    trial_seconds = models.FloatField()  # A running estimate, which sizes the batches.

    def __str__(self) -> str:
        return f"{self.learner} on {self.environment_id[:12]}"

    @property
    def is_discounted(self) -> bool:
        return self.discount < 1

    @property
    def algorithm(self) -> str:
        return self.learner.partition("@")[0]

    @property
    def revision(self) -> str:
        return self.learner.partition("@")[2]


class Trial(models.Model):
    """One row per trial, written and read by `experiments.results.storage`."""

    pk = models.CompositePrimaryKey("trial_set", "index")
    # Checking the key would cost more than storing a small trial. Writer and purge lock the set.
    trial_set = models.ForeignKey(TrialSet, models.CASCADE, db_index=False, db_constraint=False)
    index = models.IntegerField()

    total_steps = models.BigIntegerField()
    total_return = models.FloatField()
    truncated_episodes = models.IntegerField()
    # Means over the last ⌈episodes/10⌉.
    final_steps = models.FloatField()
    final_return = models.FloatField()
    final_reward_per_step = models.FloatField()
    final_success_rate = models.FloatField()
    # One per series of `own`; with a discount, then the total of the discounted returns.
    final_own = ArrayField(models.FloatField())
    final_evaluation = ArrayField(models.FloatField())  # Over the last tenth of the evaluations.

    # Series, in the form of `experiments.results.storage.codec`.
    steps = models.BinaryField()
    returns = models.BinaryField()
    endings = models.BinaryField()  # Termination reasons.
    # One per custom metric; with a discount, then the discounted returns.
    # A nullable column for those would add a null bitmap to every undiscounted trial.
    own = ArrayField(models.BinaryField())
    # Steps, return, success rate and, with a discount, discounted return; or none.
    evaluation = ArrayField(models.BinaryField())

    def __str__(self) -> str:
        return f"trial {self.index}"


class PrecomputedCurve(models.Model):
    """The default curve of the first `trials` trials of a large set."""

    pk = models.CompositePrimaryKey("trial_set", "trials")
    trial_set = models.ForeignKey(TrialSet, models.CASCADE, db_index=False)
    trials = models.IntegerField()
    # Little-endian floats, as [mean | low | high | median, episode].
    content = models.BinaryField()

    def __str__(self) -> str:
        return f"curve of {self.trials} trials"
