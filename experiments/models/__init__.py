"""The database models."""

from experiments.models.accounts import IdempotencyKey, LoginAttempts, Token
from experiments.models.disk import DiskStatus
from experiments.models.environments import SavedEnvironment, StoredEnvironment
from experiments.models.experiments import ACTIVE_STATUSES, Experiment, Status
from experiments.models.queue import Batch, Job, Worker
from experiments.models.search import Facet, SearchText
from experiments.models.studies import Study
from experiments.models.trials import PrecomputedCurve, Trial, TrialSet

__all__ = [
    "ACTIVE_STATUSES",
    "Batch",
    "DiskStatus",
    "Experiment",
    "Facet",
    "IdempotencyKey",
    "Job",
    "LoginAttempts",
    "PrecomputedCurve",
    "SavedEnvironment",
    "SearchText",
    "Status",
    "StoredEnvironment",
    "Study",
    "Token",
    "Trial",
    "TrialSet",
    "Worker",
]
